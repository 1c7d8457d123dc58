#!/usr/bin/env python3
"""The wait for an edited page of a real Next.js dev server, some seconds after the edit.

    cargo build --release && benches/services.py

Linux, with npm, curl, ip and unshare. Next.js is installed from npm once; the measuring happens in
a network namespace with only loopback. Each measurement has a new server and no build cache, and
counts only if the page shows the edit. The variants take turns, so that they see the same load.
"""

import argparse
import json
import os
import shutil
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

REPOSITORY = Path(__file__).resolve().parents[1]
BINARY = Path(os.environ.get("TOOLAHEAD_BIN", REPOSITORY / "target/release/toolahead")).resolve()
PACKAGES = {"next": "16.5.3", "react": "19.3.1", "react-dom": "19.3.1"}
PORT = 3000
SERVER = f"node_modules/.bin/next dev --hostname 127.0.0.1 --port {PORT}"
PAGE = "app/cart/page.js"
FETCH = f"curl -fsS http://127.0.0.1:{PORT}/cart"
LAYOUT = "export default ({ children }) => <html><body>{children}</body></html>;\n"
# Four reads of 4.4 s each, the median in recorded sessions, before a session's first edit.
BEFORE_EDIT = 17.6
CONFIG = """\
[services.web]
command = "{server}"
ready.port = {port}
timeout = 120
prewarm = "{prewarm}"
warm_routes = ["auto"]

[commands.page]
match = "curl"
requires = ["web"]
"""

Json = dict[str, Any]


def page(text: str) -> str:
    return f"export default function Cart() {{ return <h1>{text}</h1>; }}\n"


def install(app: Path) -> None:
    manifest = json.dumps({"private": True, "dependencies": PACKAGES})
    done = app / "node_modules/.installed"
    if not done.exists() or done.read_text() != manifest:
        app.mkdir(parents=True, exist_ok=True)
        (app / "package.json").write_text(manifest)
        npm = ["npm", "install", "--no-audit", "--no-fund", "--ignore-scripts"]
        subprocess.run(npm, cwd=app, check=True, stdout=sys.stderr)
        done.write_text(manifest)


def wait_for(what: str, holds: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 120
    while not holds():
        if time.monotonic() > deadline:
            sys.exit(f"gave up waiting for {what}")
        time.sleep(0.01)


def listening() -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", PORT)) == 0


class Trial:
    """One edit and one fetch, in a fresh copy of the app's sources."""

    def __init__(self, app: Path, home: str, think: float) -> None:
        self.app, self.think, self.marker = app, think, uuid.uuid4().hex
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": home,
            "NEXT_TELEMETRY_DISABLED": "1",
        }
        wait_for("the last server to end", lambda: not listening())
        shutil.rmtree(app / ".next", ignore_errors=True)
        (app / PAGE).parent.mkdir(parents=True, exist_ok=True)
        (app / "app/layout.js").write_text(LAYOUT)
        (app / "app/page.js").write_text(page("front"))
        (app / PAGE).write_text(page("before"))

    @contextmanager
    def running(
        self, *argv: str, output: int = subprocess.DEVNULL
    ) -> Iterator["subprocess.Popen[str]"]:
        process = subprocess.Popen(
            argv,
            cwd=self.app,
            env=self.env,
            text=True,
            start_new_session=True,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=subprocess.DEVNULL,
        )
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)
            process.wait()

    def run(self, *argv: str) -> "subprocess.CompletedProcess[str]":
        return subprocess.run(
            argv,
            cwd=self.app,
            env=self.env,
            text=True,
            capture_output=True,
            check=False,
        )

    def wait_since(self, begun: float, body: str) -> float:
        if self.marker not in body:
            sys.exit(f"the page does not show the edit:\n{body[:2000]}")
        return time.perf_counter() - begun

    def settle(self) -> None:
        """The agent looks around, while a server that started with its session is up."""
        wait_for("the server", listening)
        time.sleep(BEFORE_EDIT)

    def cold(self) -> float:
        (self.app / PAGE).write_text(page(self.marker))
        time.sleep(self.think)
        begun = time.perf_counter()
        with self.running(*SERVER.split()):
            wait_for("the server", listening)
            return self.wait_since(begun, self.run(*FETCH.split()).stdout)

    def unwarmed(self) -> float:
        with self.running(*SERVER.split()):
            self.settle()
            (self.app / PAGE).write_text(page(self.marker))
            time.sleep(self.think)
            begun = time.perf_counter()
            return self.wait_since(begun, self.run(*FETCH.split()).stdout)

    def ahead(self, prewarm: str) -> float:
        (self.app / "toolahead.toml").write_text(
            CONFIG.format(server=SERVER, port=PORT, prewarm=prewarm)
        )
        self.run(str(BINARY), "trust").check_returncode()
        with self.running(str(BINARY), "serve"):
            wait_for("the daemon", lambda: self.run(str(BINARY), "status").returncode == 0)
            with self.running(str(BINARY), "mcp", output=subprocess.PIPE) as mcp:
                client = {"name": "bench", "version": "1"}
                hello = {
                    "protocolVersion": "2025-06-18",
                    "capabilities": {},
                    "clientInfo": client,
                }
                ask(mcp, "initialize", hello)
                send(mcp, {"method": "notifications/initialized"})
                if prewarm == "start":
                    self.settle()
                call(mcp, "write_file", {"file_path": PAGE, "content": page(self.marker)})
                time.sleep(self.think)
                begun = time.perf_counter()
                return self.wait_since(begun, call(mcp, "run", {"command": FETCH}))


def send(mcp: "subprocess.Popen[str]", message: Json) -> None:
    print(json.dumps({"jsonrpc": "2.0", **message}), file=mcp.stdin, flush=True)


def ask(mcp: "subprocess.Popen[str]", method: str, params: Json) -> Json:
    number = uuid.uuid4().hex
    send(mcp, {"id": number, "method": method, "params": params})
    replies = map(json.loads, mcp.stdout or [])
    result: Json = next(reply for reply in replies if reply.get("id") == number)["result"]
    return result


def call(mcp: "subprocess.Popen[str]", tool: str, arguments: Json) -> str:
    return str(ask(mcp, "tools/call", {"name": tool, "arguments": arguments})["content"][0]["text"])


VARIANTS: dict[str, Callable[[Trial], float]] = {
    "cold: started when the page is wanted": Trial.cold,
    "already running, not warmed": Trial.unwarmed,
    'ToolAhead, prewarm = "mutation"': lambda trial: trial.ahead("mutation"),
    'ToolAhead, prewarm = "start"': lambda trial: trial.ahead("start"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--think", type=float, default=4.0, help="seconds from edit to fetch")
    parser.add_argument("--app", type=Path, default=Path("/var/tmp/toolahead-bench-next"))
    parser.add_argument("--offline", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    app = options.app.resolve()
    if not options.offline:
        install(app)
        unshare = [
            "unshare",
            "--net",
            *([] if os.geteuid() == 0 else ["--map-root-user"]),
        ]
        os.execvp("unshare", [*unshare, sys.executable, *sys.argv, "--offline"])
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)

    waits: dict[str, list[float]] = {name: [] for name in VARIANTS}
    # The first start reads Next.js from disk, which would make the cold wait look longer.
    for name in [next(iter(VARIANTS)), *list(VARIANTS) * options.rounds]:
        with tempfile.TemporaryDirectory() as home:
            waits[name].append(VARIANTS[name](Trial(app, home, options.think)))
    cold_waits = next(iter(waits.values()))
    del cold_waits[0]
    cold = statistics.median(cold_waits)
    print(
        f"Next.js {PACKAGES['next']}, {options.think:g} s after the edit, {options.rounds} rounds\n"
    )
    print("| server | median wait | range | of cold |\n|---|---|---|---|")
    for name, values in waits.items():
        median = statistics.median(values)
        spread = f"{min(values):.2f} to {max(values):.2f} s"
        print(f"| {name} | {median:.2f} s | {spread} | {median / cold:.1%} |")


if __name__ == "__main__":
    main()
