#!/usr/bin/env python3
"""What reads ahead gain on a slow file system, and what they cost on a local disk.

    cargo build --release --bins --example slow_fs && benches/reads.py

Linux with /dev/fuse. Only the model and the agent are scripted. The variants of each figure take
turns within one run, so that they see the same load.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from http.client import HTTPConnection, HTTPResponse
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

REPOSITORY = Path(__file__).resolve().parents[1]
BINARY = Path(os.environ.get("TOOLAHEAD_BIN", REPOSITORY / "target/release/toolahead")).resolve()
SLOW_FS = BINARY.parent / "examples/slow_fs"

FIRST_RESPONSE_S, LAST_RESPONSE_S = 0.8, 0.6
THREE_READS_MS = (150, 200, 120)
FIVE_READS_MS = (150, 200, 120, 150, 200)

Json = dict[str, Any]

SEQUENCE: dict[str, Json] = {
    "write_file": {"file_path": "notes.txt", "content": "a\n"},
    "list_files": {"pattern": "part1/*.py"},
    "search": {"pattern": "value_3_7_1 "},
    "read_file": {"file_path": "part3/file7.py"},
}


def blocks(paths: Sequence[str]) -> Iterator[list[Json]]:
    """The events of a text block, and of a call of read_file for each path."""

    def block(index: int, start: Json, deltas: list[Json]) -> list[Json]:
        return [
            {"type": "content_block_start", "index": index, "content_block": start},
            *({"type": "content_block_delta", "index": index, "delta": d} for d in deltas),
            {"type": "content_block_stop", "index": index},
        ]

    words = [{"type": "text_delta", "text": word} for word in ("Let ", "me ", "look.")]
    yield block(0, {"type": "text", "text": ""}, words)
    for index, path in enumerate(paths, 1):
        call = {"type": "tool_use", "id": path, "name": "mcp__toolahead__read_file", "input": {}}
        pieces = ['{"file_path": "', path, '"}']
        yield block(index, call, [{"type": "input_json_delta", "partial_json": p} for p in pieces])


class Model(BaseHTTPRequestHandler):
    """Spreads its events evenly over `seconds`, so the last call ends only with the stream."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        began = time.perf_counter()
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        self.event({"type": "message_start", "message": {"model": "scripted"}})
        events = [event for block in blocks(request["paths"]) for event in block]
        for number, event in enumerate(events, 1):
            due = began + request["seconds"] * number / len(events)
            time.sleep(max(0.0, due - time.perf_counter()))
            self.event(event)
        self.event({"type": "message_stop"})
        self.wfile.write(b"0\r\n\r\n")

    def event(self, event: Json) -> None:
        data = f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode()
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def log_message(self, format: str, *args: object) -> None:
        pass


@contextmanager
def running(argv: Sequence[str | Path], **options: Any) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen(argv, text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def wait_until(what: str, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 30
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.02)


class Agent:
    """Talks to a model and to `toolahead mcp`. With `flags`, through a daemon that is given them."""

    def __init__(
        self, stack: ExitStack, workspace: Path, port: int, flags: Sequence[str] | None
    ) -> None:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        env = {"HOME": str(home), "PATH": os.environ["PATH"], "TOOLAHEAD_AUTOSTART": "0"}
        where = ["--workspace", str(workspace)]
        if flags is not None:
            upstream = f"http://127.0.0.1:{port}"
            serve = ["serve", *where, "--isolation", "off", "--port", "0", "--upstream", upstream]
            log = home / "serve.log"
            output = stack.enter_context(log.open("w"))
            stack.enter_context(
                running([BINARY, *serve, *flags], env=env, stdout=output, stderr=output)
            )
            wait_until("the proxy", lambda: upstream in log.read_text())
            port = int(re.findall(r"127\.0\.0\.1:(\d+) ->", log.read_text())[0])
        self.http = HTTPConnection("127.0.0.1", port)
        stack.callback(self.http.close)
        pipe = subprocess.PIPE
        self.mcp = stack.enter_context(
            running([BINARY, "mcp", *where], env=env, stdin=pipe, stdout=pipe)
        )
        about = {"name": "bench", "version": "1"}
        hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": about}
        self.send({"id": 0, "method": "initialize", "params": hello})
        self.receive()
        self.send({"method": "notifications/initialized"})
        self.calls = 0

    def send(self, message: Json) -> None:
        print(json.dumps({"jsonrpc": "2.0", **message}), file=self.mcp.stdin, flush=True)

    def receive(self) -> Json:
        assert self.mcp.stdout
        result: Json = json.loads(self.mcp.stdout.readline())["result"]
        return result

    def call(self, tool: str, arguments: Json) -> str:
        self.calls += 1
        params = {"name": tool, "arguments": arguments}
        self.send({"id": self.calls, "method": "tools/call", "params": params})
        result = self.receive()
        assert not result["isError"], result
        return str(result["content"][0]["text"])

    def ask(self, seconds: float, paths: Sequence[str] = ()) -> HTTPResponse:
        body = json.dumps({"seconds": seconds, "paths": paths}).encode()
        self.http.request("POST", "/v1/messages", body)
        return self.http.getresponse()

    def turn(self, paths: Sequence[str]) -> None:
        """The reads run one after another, once the stream has ended."""
        self.ask(FIRST_RESPONSE_S, paths).read()
        for path in paths:
            assert self.call("read_file", {"file_path": path}) == f"     1\t{path}\n"
        self.ask(LAST_RESPONSE_S).read()

    def first_byte_ms(self) -> float:
        began = time.perf_counter()
        response = self.ask(0.002)
        response.read(1)
        took = time.perf_counter() - began
        response.read()
        return took * 1000

    def counters(self) -> Json:
        self.http.request("GET", "/__prefetch/stats")
        reads: Json = json.load(self.http.getresponse())["reads"]
        return reads


def timed(action: Callable[..., object], *arguments: object) -> float:
    began = time.perf_counter()
    action(*arguments)
    return (time.perf_counter() - began) * 1000


def medians(
    agents: Mapping[str, Agent], rounds: int, measure: Callable[[Agent], float]
) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in agents}
    for number in range(rounds):
        for name in sorted(agents, reverse=number % 2 == 1):
            times[name].append(measure(agents[name]))
    return {name: statistics.median(values) for name, values in times.items()}


def slow_turns(port: int, turns: int, delays_ms: Sequence[int], gate: Sequence[str]) -> Json:
    with ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        source, workspace, log = root / "source", root / "workspace", root / "reads.log"
        source.mkdir()
        workspace.mkdir()
        # New files for each turn, so that no learned sequence shares in the gain.
        batches = [
            [f"turn{turn}-{place}.{ms}ms.txt" for place, ms in enumerate(delays_ms)]
            for turn in range(2 * turns)
        ]
        for name in (name for batch in batches for name in batch):
            (source / name).write_text(name + "\n")
        stack.enter_context(
            running([SLOW_FS, source, workspace], stdout=stack.enter_context(log.open("w")))
        )
        wait_until("the slow file system", workspace.is_mount)
        stack.callback(subprocess.check_call, ["umount", "--lazy", str(workspace)])
        agents = {
            "without": Agent(stack, workspace, port, None),
            "with": Agent(stack, workspace, port, ["--stream-prefetch", *gate]),
        }
        p50 = medians(agents, turns, lambda agent: timed(agent.turn, batches.pop()))
        counters = agents["with"].counters()
        reads = log.read_text().split()
        return {
            "p50_without_ms": p50["without"],
            "p50_with_ms": p50["with"],
            "fall_percent": 100 * (1 - p50["with"] / p50["without"]),
            "tool_share": counters["gate"]["ratio"],
            "gate_open": counters["gate"]["open"],
            "hits": counters["hits"],
            "files_read_twice": len(reads) - len(set(reads)),
        }


def local_agents(stack: ExitStack, port: int, folders: int) -> dict[str, Agent]:
    """One agent without a daemon and one with, each in a tree of 50 files to the folder."""
    agents = {}
    for name, flags in {"without": None, "with": ["--stream-prefetch"]}.items():
        workspace = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for part in range(folders):
            (workspace / f"part{part}").mkdir()
            for number in range(50):
                text = "".join(f"value_{part}_{number}_{n} = {n}\n" for n in range(200))
                (workspace / f"part{part}/file{number}.py").write_text(text)
        agents[name] = Agent(stack, workspace, port, flags)
    return agents


def compared(p50: Mapping[str, float]) -> Json:
    added = p50["with"] - p50["without"]
    return {"p50_without_ms": p50["without"], "p50_with_ms": p50["with"], "added_ms": added}


def after_others(tool: str, pause_s: float) -> Callable[[Agent], float]:
    """Times `tool` within a fixed sequence of calls, which the daemon is free to learn."""

    def measure(agent: Agent) -> float:
        times = {}
        for name, arguments in SEQUENCE.items():
            time.sleep(pause_s if name == tool else 0)
            times[name] = timed(agent.call, name, arguments)
        return times[tool]

    return measure


def first_byte(agent: Agent) -> float:
    time.sleep(0.005)
    return agent.first_byte_ms()


def local_disk(port: int, turns: int, rounds: int) -> Iterator[tuple[str, Json]]:
    with ExitStack() as stack:
        agents = local_agents(stack, port, folders=4)
        # With no pause a read ahead has no lead, and can only be in the way.
        for tool in SEQUENCE:
            yield f"local disk: {tool}", compared(medians(agents, rounds, after_others(tool, 0)))
        yield "first byte", compared(medians(agents, rounds, first_byte))
    with ExitStack() as stack:
        agents = local_agents(stack, port, folders=200)
        p50 = medians(agents, turns, after_others("search", 1.5))
        yield "learned search of 10,000 files, 1.5 s of lead", compared(p50)


def measure(port: int, turns: int, rounds: int) -> Iterator[tuple[str, Json]]:
    lowered = ["--stream-threshold", "0.2"]
    yield "three reads, gate at 0.2", slow_turns(port, turns, THREE_READS_MS, lowered)
    yield "three reads, usual gate", slow_turns(port, turns, THREE_READS_MS, [])
    yield "five reads, usual gate", slow_turns(port, turns, FIVE_READS_MS, [])
    yield from local_disk(port, turns, rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--turns", type=int, default=9, help="for each variant on the slow disk")
    parser.add_argument("--rounds", type=int, default=200, help="for each variant on a local disk")
    parser.add_argument("--unshared", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not SLOW_FS.exists():
        parser.error(f"{SLOW_FS} is missing: cargo build --release --bins --example slow_fs")
    if not options.unshared:
        # A mount namespace of its own, so that no mount outlives the run.
        user = [] if os.geteuid() == 0 else ["--map-root-user"]
        os.execvp("unshare", ["unshare", "--mount", *user, sys.executable, *sys.argv, "--unshared"])

    with ThreadingHTTPServer(("127.0.0.1", 0), Model) as model:
        threading.Thread(target=model.serve_forever, daemon=True).start()
        for name, figures in measure(model.server_port, options.turns, options.rounds):
            figures["load"] = os.getloadavg()[0]
            rounded = {k: round(v, 3) if isinstance(v, float) else v for k, v in figures.items()}
            print(json.dumps({"name": name, **rounded}), flush=True)
        model.shutdown()


if __name__ == "__main__":
    main()
