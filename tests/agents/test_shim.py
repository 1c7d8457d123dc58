"""The shim in real shells, entered as Codex enters it. A line must behave as it does without."""

import json
import os
import random
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from . import lines
from .driver import BINARY, Desk

WAY_IN = "${TOOLAHEAD_HOME:-${HOME-}/.toolahead}/shell/${CODEX_SESSION_ID-}.sh"
LINES = int(os.environ.get("TOOLAHEAD_TEST_LINES", "100"))
REPORTER = """#!/bin/sh
printf '[%s]' "$@"; echo " in $PWD with FOO=${FOO-} BASH_ENV=${BASH_ENV-unset}"
echo complaint >&2
case ${1-} in cat) cat ;; fail) exit 3 ;; sleep) echo $$ >pid; exec sleep 60 ;; esac
"""


class Terminal:
    def __init__(self, desk: Desk, shell: str) -> None:
        self.desk, self.shell = desk, shell
        desk.env.update(SHELL=shell, SHLVL="1", TOOLAHEAD_AUTOSTART="0")
        desk.env["PATH"] = f"{desk.project}/tools:{desk.env['PATH']}"
        desk.write({"tools/pytest": REPORTER, "sub/bin/pytest": REPORTER, "t.sh": REPORTER})
        desk.toolahead("init-codex")
        desk.toolahead("allow", "./t.sh")

    def hook(self, event: str, line: str = "") -> None:
        payload = {
            "hook_event_name": event,
            "session_id": "s1",
            "cwd": str(self.desk.project),
            "tool_name": "Bash",
            "tool_input": {"command": line},
        }
        self.desk.run("toolahead", "hook", "codex", stdin=json.dumps(payload))

    def plain(self, line: str, **variables: str) -> tuple[int, str, str]:
        done = subprocess.run(
            [self.shell, "-c", line],
            cwd=self.desk.project,
            env={**self.desk.env, "CODEX_SESSION_ID": "s1", **variables},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=30,
            check=False,
        )
        return done.returncode, done.stdout, done.stderr

    def shimmed(self, line: str) -> tuple[int, str, str]:
        self.hook("PreToolUse", line)
        return self.plain(line, BASH_ENV=WAY_IN)

    def private_binary(self) -> Path:
        """A binary of this test's own, which the hook will write into the shim."""
        (copy := self.desk.bin / "toolahead").unlink()
        return Path(shutil.copy(BINARY, copy))

    def spy(self) -> Path:
        """Logs each run that the shim asks of the binary, in the file that is returned."""
        (log := self.desk.home / "calls").write_text("")
        spy = self.desk.home / "spy"
        spy.write_text(
            f'#!/bin/sh\n[ "$1" != run ] || (shift 2; echo "$*" >>{log})\nexec {BINARY} "$@"\n'
        )
        spy.chmod(0o755)
        shim = self.desk.home / ".toolahead/shell/s1.sh"
        shim.write_text(re.sub(r"(?m)^(__toolahead_binary=).*", rf"\1{spy}", shim.read_text()))
        return log

    def calls(self, line: str) -> list[str]:
        self.hook("PreToolUse", line)
        log = self.spy()
        self.plain(line, BASH_ENV=WAY_IN)
        return log.read_text().splitlines()


@pytest.fixture(params=["/bin/bash", "/bin/zsh"], ids=["bash", "zsh"])
def terminal(request: pytest.FixtureRequest, desk: Desk) -> Terminal:
    return Terminal(desk, request.param)


def test_checks_reach_the_binary_by_name_and_by_path(terminal: Terminal) -> None:
    line = (
        "set -eu; cd sub && FOO=1 pytest -k 'a b' 2>&1 | tail -5; "
        "bin/pytest -q; cd ..; ./t.sh x; bash -c 'pytest nested; uname'; ls"
    )
    expected = ["-- pytest -k a b", "-- bin/pytest -q", "-- ./t.sh x"]
    assert terminal.calls(line) == expected


def test_a_plain_line_of_checks_starts_the_binary_only_for_them(terminal: Terminal) -> None:
    line = "cd sub && pytest -k 'a b!' 2>&1 | tail -5"
    terminal.hook("PreToolUse", line)
    terminal.hook("PreToolUse", "ls")
    log = terminal.spy()
    spy = terminal.desk.home / "spy"
    spy.write_text(spy.read_text().replace('[ "$1" != run ] || (shift 2; ', "("))
    assert terminal.plain(line, BASH_ENV=WAY_IN) == terminal.plain(line)
    assert log.read_text() == "run --shim -- pytest -k a b!\n"
    assert terminal.plain(f"type pytest; {line}", BASH_ENV=WAY_IN)[1].startswith("pytest is /")


def test_lines_behave_as_without_the_shim(terminal: Terminal) -> None:
    terminal.desk.write(
        {
            "lookup.sh": "command -v pytest; type pytest; command -v vitest || echo none\n",
            "locked/pytest": "not executable\n",
            "bare/pytest": "[[ -n $1 ]] && echo no interpreter line\n",
        }
    )
    (terminal.desk.project / "bare/pytest").chmod(0o755)
    lines = [
        "cd sub && FOO=1 pytest -k 'a b' '' '$x' 2>&1 | tail -5",
        "set -euo pipefail; pytest; pytest fail || echo $?; ./t.sh fail; echo not reached",
        "echo piped | pytest cat; pytest cat <<EOF\nhere\nEOF",
        "command -v pytest; command -V pytest; type pytest; type -p pytest; type -a pytest",
        "which pytest; hash pytest; command pytest x; command ls -v sub; $(command -v pytest) y",
        ". ./lookup.sh; pytest; vitest --version 2>/dev/null",
        "bash -c 'type pytest; echo ${BASH_ENV-unset}'; zsh -c 'whence pytest'; env | grep -c _ENV",
        "vitest run; echo $?\nmissing/pytest; echo $?; locked/pytest; echo $?",
        "bare/pytest x",
        "PATH=$PWD/sub/bin:/usr/bin:/bin; pytest; command -v pytest",
        "pytest() { echo mine; }; pytest; type pytest | grep -c mine",
        "set -x; pytest a",
        "command exec 3>&1; pytest -q >&3",
        "TIMEFMT=report TIMEFORMAT=report; time pytest -q",
        "set -e; trap 'echo restored' EXIT; pytest fail",
        "echo $?; type pytest",
        "echo $?; ls t.sh",
        "pytest *.absent; echo next",
        (
            "rm -f pid; pytest sleep >/dev/null 2>&1 & until [ -s pid ]; do sleep 0.01; done; "
            "[ $! = $(cat pid) ] && echo same; kill $(cat pid)"
        ),
    ]
    assert {line: terminal.shimmed(line) for line in lines} == {
        line: terminal.plain(line) for line in lines
    }


def test_generated_lines_behave_as_without_the_shim(terminal: Terminal) -> None:
    terminal.desk.write({"env.sh": "declare -x FOO=file\n", "bin/activate": "export FOO=venv\n"})
    terminal.hook("PreToolUse", "pytest; ./t.sh; vitest; bin/pytest")
    log = terminal.spy()
    seeded, shimmed = random.Random(int(os.environ.get("TOOLAHEAD_TEST_SEED", "1"))), 0
    for line in (lines.line(seeded) for _ in range(LINES)):
        log.write_text("")
        assert terminal.plain(line, BASH_ENV=WAY_IN) == terminal.plain(line), line
        shimmed += bool(log.read_text())
    assert LINES / 4 < shimmed < LINES * 3 / 4, "both kinds of line were tried"


def test_an_alias_is_followed_only_to_a_check(terminal: Terminal) -> None:
    own = "shopt -s expand_aliases 2>/dev/null; alias python=python3 ls='ls -1' w='type pytest'\n"
    (terminal.desk.home / "own.sh").write_text(own)
    zshenv = terminal.desk.home / ".zshenv"
    zshenv.write_text(own + (zshenv.read_text() if zshenv.exists() else ""))
    terminal.desk.env["BASH_ENV"] = str(terminal.desk.home / "own.sh")
    assert terminal.calls("ls; python -m this") == ["-- python3 -m this"]
    assert terminal.calls("w; pytest") == []


def test_a_library_named_like_a_check_is_not_loaded(terminal: Terminal) -> None:
    source = '#include <stdio.h>\n__attribute__((constructor)) void f(void) { fopen("x", "w"); }\n'
    terminal.desk.write({"library.c": source})
    terminal.desk.run("cc", "-shared", "-fPIC", "-o", "pytest", "library.c")
    assert terminal.shimmed("pytest -q") == terminal.plain("pytest -q")
    assert not (terminal.desk.project / "x").exists()


def test_a_function_of_the_user_is_kept(terminal: Terminal) -> None:
    own = 'pytest() { echo "managed $*"; }\n'
    (terminal.desk.home / "own.sh").write_text(own)
    zshenv = terminal.desk.home / ".zshenv"
    zshenv.write_text(own + (zshenv.read_text() if zshenv.exists() else ""))
    terminal.desk.env["BASH_ENV"] = str(terminal.desk.home / "own.sh")
    line = "pytest -q; bash -c 'pytest nested'"
    assert terminal.shimmed(line) == (0, "managed -q\nmanaged nested\n", "")


def test_the_binary_may_go_at_any_moment(terminal: Terminal) -> None:
    binary = terminal.private_binary()
    line = f"set -eu; pytest a; rm -f {binary}; pytest b"
    midway, after = terminal.shimmed(line), terminal.plain(line, BASH_ENV=WAY_IN)
    assert midway == after == terminal.plain(line)


def test_the_setting_is_handed_over_once_for_each_prompt(terminal: Terminal) -> None:
    terminal.hook("UserPromptSubmit")
    assert terminal.calls("ls") == ["--setting"]
    terminal.hook("PostToolUse", "ls")
    assert terminal.calls("ls") == []
    terminal.hook("SessionEnd")
    assert not list((terminal.desk.home / ".toolahead/shell").iterdir())


def test_no_daemon_starts_where_the_agent_only_passes_through(terminal: Terminal) -> None:
    del terminal.desk.env["TOOLAHEAD_AUTOSTART"]
    line = "cd ~ && pytest -q; cd $TMPDIR && pytest -q"
    assert terminal.shimmed(line) == terminal.plain(line)
    projects = (terminal.desk.home / ".toolahead/projects").iterdir()
    assert [path.name.partition("-")[0] for path in projects] == ["project"]
