"""With ToolAhead dead, hung or gone, the agent works as it does without it."""

import os
import re
import shutil
import signal

import pytest

from . import calculator
from .calculator import FIRST_CHECK, FIX_ADD, FIX_MUL, SECOND_CHECK
from .driver import BINARY, Agent, Desk
from .script import Script, Shell, Step


def daemon_pid(desk: Desk) -> int:
    found = re.search(r"process (\d+)", desk.run("toolahead", "doctor", check=False).stdout)
    assert found
    return int(found[1])


@pytest.mark.parametrize("sandbox", [False, True], ids=["open", "sandboxed"])
@pytest.mark.parametrize("fault", ["killed", "hung", "removed"])
def test_commands_run_normally(agent: Agent, desk: Desk, fault: str, sandbox: bool) -> None:
    agent.sandbox = sandbox
    calculator.create(desk, seconds=0)
    binary = desk.bin / "toolahead"
    if fault == "removed":
        binary.unlink()
        shutil.copy(BINARY, binary)
    desk.toolahead("init")
    if fault == "killed":
        # The next hook would replace the daemon before any command could miss it.
        desk.toolahead("run", "--setting")
        desk.env["TOOLAHEAD_AUTOSTART"] = "0"
    stopped = []

    def strike() -> None:
        pid = daemon_pid(desk)
        if fault == "removed":
            binary.unlink()
        elif fault == "hung":
            os.kill(pid, signal.SIGSTOP)
            stopped.append(pid)
        else:
            os.kill(pid, signal.SIGKILL)

    failing = Shell("python3 -c 'print(\"out\"); raise SystemExit(3)'")
    script: Script = [
        FIX_MUL,
        FIRST_CHECK,
        Step(FIX_ADD, before=strike),
        SECOND_CHECK,
        failing,
    ]
    try:
        outcomes = agent.play(script).outcomes
    finally:
        for pid in stopped:
            os.kill(pid, signal.SIGKILL)
    assert re.fullmatch(r"again\n\.\. +\[100%\]\n2 passed in \S+\s*", outcomes[3].output), outcomes
    assert outcomes[4].is_error and outcomes[4].output.split()[-1] == "out"


def test_a_clone_without_toolahead_works(agent: Agent, desk: Desk) -> None:
    calculator.create(desk, seconds=0)
    desk.toolahead("init")
    shutil.rmtree(desk.home / ".toolahead")
    # In its place a program that rejects the hook's arguments with the status that blocks a tool.
    (desk.bin / "toolahead").unlink()
    (desk.bin / "toolahead").write_text("#!/bin/sh\necho usage >&2\nexit 2\n")
    (desk.bin / "toolahead").chmod(0o755)
    outcomes = agent.play([FIX_MUL, FIX_ADD, SECOND_CHECK]).outcomes
    assert re.fullmatch(r"again\n\.\. +\[100%\]\n2 passed in \S+\s*", outcomes[2].output)
