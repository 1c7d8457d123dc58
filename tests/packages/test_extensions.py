"""OpenCode and Pi, which load a script of ours."""

import json
import re
import shutil

import pytest
from agents import calculator
from agents.calculator import once_prepared
from agents.driver import Desk
from agents.script import Shell, Step, Tool
from agents.test_hits import mend
from agents.test_services import declare

from .clis import OpenCode, Pi, write

Cli = OpenCode | Pi


@pytest.fixture(params=[OpenCode, Pi], ids=["opencode", "pi"])
def cli(request: pytest.FixtureRequest, desk: Desk) -> Cli:
    chosen: Cli = request.param(desk)
    return chosen


def use_shell(desk: Desk, name: str) -> None:
    desk.env["SHELL"] = str(shutil.which(name))
    write(desk.home / ".pi/agent/settings.json", json.dumps({"shellPath": desk.env["SHELL"]}))


@pytest.mark.parametrize("shell", ["bash", "zsh"])
def test_a_check_after_its_own_edit_hits_once_with_both_set_ups(
    cli: Cli, desk: Desk, shell: str
) -> None:
    use_shell(desk, shell)
    calculator.create(desk)
    desk.toolahead("init", "--agent", cli.name)
    desk.toolahead("init", "--agent", cli.name, "--global")
    desk.run("sh", "-c", calculator.FIX_MUL.command)
    read = Tool("read", {"filePath" if isinstance(cli, OpenCode) else "path": "calc.py"})
    edit = cli.edit("a - b  # add", "a + b")
    mend(cli, ([read, calculator.FIRST_CHECK, edit], calculator.SECOND_CHECK))
    assert len(desk.status()["latency"]["recent_tools"]) == 4


def test_the_first_shell_call_of_a_later_session_hits(cli: Cli, desk: Desk) -> None:
    calculator.create(desk)
    desk.toolahead("init", "--agent", cli.name)
    cli.play([calculator.FIX_MUL, Shell(calculator.CHECK)])
    desk.toolahead("stop")
    read = Tool("read", {"filePath" if isinstance(cli, OpenCode) else "path": "calc.py"})
    edit = cli.edit("a - b  # add", "a + b")
    cli.play([read, edit, once_prepared(desk, Shell(calculator.CHECK))])
    assert desk.hits() == 1, desk.explain()


@pytest.mark.parametrize("shell", ["bash", "zsh"])
def test_a_command_sees_the_variables_and_start_up_files_that_it_would(
    cli: Cli, desk: Desk, shell: str
) -> None:
    use_shell(desk, shell)
    write(desk.home / "start/.zshenv", "MINE=read")
    desk.env.update(BASH_ENV="$HOME/start/.zshenv", ZDOTDIR=str(desk.home / "start"))
    desk.env["TOOLAHEAD_HOME"] = str(desk.home / 'a $(touch ran) `touch ran` "b"')
    look = Shell(
        "echo $MINE ${ZSH_VERSION:+zsh}${BASH_VERSION:+bash}; printenv | grep -v PID= | sort"
    )
    without = cli.play([look]).outcomes[0].output
    assert without.startswith(f"read {shell}\n")
    desk.toolahead("init", "--agent", cli.name)
    assert [seen.output for seen in cli.play([look, look]).outcomes] == [without] * 2
    assert len(desk.status()["latency"]["recent_tools"]) == 2
    assert not (desk.project / "ran").exists()


def test_rules_give_the_same_outcomes(cli: Cli, desk: Desk) -> None:
    cli.forbid("make lint")
    desk.write({"Makefile": "test lint check:\n\t@sleep 0.5; cat source; echo $@ >>log\n"})
    edit, test, lint = Shell("touch source"), Shell("make test"), Shell("make lint")

    def observe(last: Shell | Step) -> tuple[list[tuple[str, bool]], list[str]]:
        (log := desk.project / "log").write_text("")
        seen = cli.play([edit, lint, edit, lint, edit, test, edit, test, edit, last]).outcomes
        return [(one.output, one.is_error) for one in seen], log.read_text().split()

    without = observe(test)
    assert without[1] == ["test"] * 3
    desk.toolahead("init", "--agent", cli.name)
    assert observe(once_prepared(desk, test)) == without
    assert desk.hits() >= 1, desk.explain()
    assert not re.search("make.{1,4}lint", json.dumps(desk.status()))


def test_opencode_still_asks(desk: Desk) -> None:
    desk.write({"Makefile": "test:\n\ttouch ran\n"})
    desk.toolahead("init", "--agent", "opencode")
    desk.toolahead("allow", "make test")
    cli = OpenCode(desk)
    cli.rules["make test*"] = "ask"
    # `opencode run` has nobody to ask, so it refuses and ends the session.
    with pytest.raises(RuntimeError, match="permission requested: bash"):
        cli.play([Shell("make test"), Shell("true")])
    assert not (desk.project / "ran").exists()


def test_a_service_that_stays_down_refuses_the_command(cli: Cli, desk: Desk) -> None:
    declare(desk, "exit 1")
    desk.toolahead("init", "--agent", cli.name)
    desk.toolahead("trust")
    refused = cli.play([Shell("./e2e.sh")]).outcomes[0]
    assert refused.is_error and "not ready: web=" in refused.output


def test_without_the_program_the_agent_works_as_before(cli: Cli, desk: Desk) -> None:
    desk.toolahead("init", "--agent", cli.name)
    (desk.bin / "toolahead").unlink()
    assert cli.play([Shell("echo fine")]).outcomes[0].output.strip() == "fine"
