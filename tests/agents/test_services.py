"""A command that needs a declared service waits for it in the hook."""

import socket

from .driver import Agent, Desk
from .script import Shell

FETCH = """#!/bin/sh
exec python3 -c 'from urllib.request import urlopen; print(urlopen("{url}").status)'
"""


def declare(desk: Desk, command: str) -> None:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    config = f"""
        [services.web]
        command = "{command.format(port=port)}"
        ready.port = {port}
        prewarm = "manual"
        [commands.e2e]
        match = "./e2e.sh"
        requires = ["web"]
    """
    desk.write(
        {
            "toolahead.toml": config,
            "e2e.sh": FETCH.format(url=f"http://127.0.0.1:{port}"),
        }
    )
    desk.toolahead("init")


def test_the_command_starts_once_its_service_is_ready(agent: Agent, desk: Desk) -> None:
    declare(desk, "sleep 0.5; exec python3 -m http.server --bind 127.0.0.1 {port}")
    untrusted = agent.play([Shell("./e2e.sh")]).outcomes[0]
    assert "Connection refused" in untrusted.output
    desk.toolahead("trust")
    assert agent.play([Shell("cd . && sh e2e.sh")]).outcomes[0].output.strip() == "200"


def test_a_service_that_stays_down_is_named_with_its_log(agent: Agent, desk: Desk) -> None:
    declare(desk, "exit 1")
    desk.toolahead("trust")
    refused = agent.play([Shell("./e2e.sh")]).outcomes[0]
    assert refused.is_error and "not ready: web=" in refused.output and "web.log" in refused.output
    desk.env["TOOLAHEAD_ENSURE_WAIT"] = "0"
    assert "Connection refused" in agent.play([Shell("./e2e.sh")]).outcomes[0].output
