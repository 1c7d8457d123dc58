"""The real agents through the API proxy and the relay, and the proxy behind a company's own."""

import json
import re
import socket
import ssl
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPConnection

import pytest

from . import calculator
from .driver import BINARY, PATIENCE, Agent, Codex, Desk, wait_until
from .model import Model
from .script import Script, Step


@contextmanager
def serving(desk: Desk, upstream: str, *flags: str) -> Iterator[str]:
    """Runs `toolahead serve`, and gives what it printed."""
    log = desk.home / "serve.log"
    argv = [str(BINARY), "serve", "--isolation", "off", "--upstream", upstream, *flags]
    with (
        log.open("w") as output,
        subprocess.Popen(
            argv, cwd=desk.project, env=desk.env, stdout=output, stderr=output
        ) as serve,
    ):
        try:
            wait_until(lambda: "proxy" in log.read_text().lower(), log.read_text)
            wait_until(
                lambda: desk.run(str(BINARY), "status", check=False).returncode == 0, log.read_text
            )
            yield log.read_text()
        finally:
            serve.terminate()


def proxy_in(printed: str) -> str:
    return str(re.findall(r"(127\.0\.0\.1:\d+) ->", printed)[0])


def after_commentary(agent: Agent, path: str) -> Step:
    """Names a file, and reads it once the daemon has done so."""

    def wait() -> None:
        wait_until(lambda: agent.desk.status()["reads"]["ready"], agent.desk.explain)

    return Step(agent.mcp("read_file", file_path=path), text=f"I will open `{path}`.", before=wait)


def test_a_task_through_the_proxy(agent: Agent, desk: Desk) -> None:
    calculator.create(desk)
    script: Script = [
        after_commentary(agent, "test_calc.py"),
        agent.mcp("search", pattern="a - b"),
        agent.mcp("edit_file", file_path="calc.py", old_string="a - b", new_string="b + a"),
        agent.mcp("read_file", file_path="calc.py"),
    ]
    with (
        Model(script) as model,
        serving(desk, model.url, "--port=0", "--stream-prefetch") as printed,
    ):
        desk.toolahead("init", "--replay-tools")
        outcomes = agent.converse(model, f"http://{proxy_in(printed)}").outcomes
        wait_until(lambda: desk.status()["reads"]["turn.latency"], desk.explain)
        reads = desk.status()["reads"]
    assert "def test_add" in outcomes[0].output and "calc.py:2:" in outcomes[1].output, outcomes
    assert "return b + a" in outcomes[3].output, outcomes
    assert reads["hits"] >= 1 and reads["from_stream"] >= 1, reads
    [turn] = reads["turn.latency"]
    assert turn["tool_count"] == 4 and 0 < turn["tool_ms"] < turn["turn_ms"], turn


def test_commentary_through_the_relay(desk: Desk) -> None:
    calculator.create(desk)
    desk.toolahead("init", "--replay-tools")
    (desk.bin / "codex").symlink_to(Codex.program())
    agent = Codex(desk)
    # The driver puts `exec` first, which the relay adds itself.
    launcher = ["sh", "-c", 'shift; exec toolahead codex -- "$@"', "sh"]
    with Model([after_commentary(agent, "calc.py")]) as model:
        session = agent.converse(model, model.url, launcher)
    assert json.loads(session.stdout.splitlines()[-1])["type"] == "turn.completed"
    assert "def add" in session.outcomes[0].output
    assert desk.status()["reads"]["hits"] == 1


def test_serve_carries_on_if_the_usual_port_is_taken(desk: Desk) -> None:
    with (
        socket.create_server(("127.0.0.1", 4242)),
        Model([]) as model,
        serving(desk, model.url) as printed,
    ):
        assert "port 4242: it is taken" in printed


@pytest.mark.parametrize("trusted", [True, False], ids=["trusted", "untrusted"])
def test_tls_through_https_proxy(desk: Desk, trusted: bool) -> None:
    for name in ("model", "other"):
        request = "openssl req -x509 -newkey ed25519 -nodes -addext basicConstraints=CA:FALSE"
        names = f"-subj /CN={name} -addext subjectAltName=DNS:model.invalid"
        desk.run(*f"{request} {names} -keyout {name}.key -out {name}.pem".split())
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(desk.project / "model.pem", desk.project / "model.key")
    with socket.create_server(("127.0.0.1", 0)) as gateway:
        gateway.settimeout(PATIENCE)
        desk.env["HTTPS_PROXY"] = f"http://127.0.0.1:{gateway.getsockname()[1]}"
        desk.env["SSL_CERT_FILE"] = str(desk.project / ("model.pem" if trusted else "other.pem"))
        with serving(desk, "https://model.invalid/base", "--port=0") as printed:
            client = HTTPConnection(proxy_in(printed), timeout=PATIENCE)
            client.request("GET", "/v1/models")
            with gateway.accept()[0] as tunnel:
                assert tunnel.recv(4096).startswith(b"CONNECT model.invalid:443 ")
                tunnel.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                if trusted:
                    with tls.wrap_socket(tunnel, server_side=True) as upstream:
                        assert upstream.recv(4096).startswith(b"GET /base/v1/models ")
                        upstream.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok")
                else:
                    with pytest.raises(OSError):
                        tls.wrap_socket(tunnel, server_side=True)
            response = client.getresponse()
            status, body = (200, b"ok") if trusted else (502, b"certificate")
            assert response.status == status and body in response.read()
