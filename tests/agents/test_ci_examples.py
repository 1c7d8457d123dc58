"""The examples of docs/ci.md, started as their runners start them."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from . import calculator
from .calculator import CHECK, FIX_MUL, once_prepared
from .driver import PATIENCE, REPOSITORY, TOOLS, Claude, Desk
from .model import MAIN, Model, prompt_for
from .script import Script, Shell, Tool

# Ubuntu's runners allow no user namespaces either.
WITHOUT_NAMESPACES = [sys.executable, str(REPOSITORY / "tests/hosts/container.py"), "--"]

# `lint` lasts until `test` has been run ahead, however loaded the machine is.
MAKEFILE = """test:
\t@sleep 0.5; echo passed
lint:
\t@until toolahead status --json | tr -d ' \\n' | grep -q '"cache":."'; do sleep 0.1; done
"""


def example(heading: str) -> str:
    section = (REPOSITORY / "docs/ci.md").read_text().split(f"\n## {heading}")[1]
    return str(re.findall(r"```\w+\n(.*?)```", section, re.DOTALL)[0])


def parse(desk: Desk, text: str) -> Any:
    to_json = TOOLS.parent / "node/node_modules/.bin/js-yaml"
    return json.loads(desk.run(str(to_json), stdin=text).stdout)


def step(desk: Desk, shell: list[str], variables: Mapping[str, str]) -> None:
    """Runners give a step three pipes, and close the first."""
    done = subprocess.run(
        [*WITHOUT_NAMESPACES, *shell],
        cwd=desk.project,
        env={**desk.env, "CI": "true", **variables},
        input="",
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr + desk.explain()


def github(desk: Desk, heading: str, cache: Path | None = None) -> None:
    (job,) = parse(desk, example(heading))["jobs"].values()
    cached = None
    for number, entry in enumerate(job["steps"]):
        if "run" in entry:
            (script := desk.home / f"step{number}.sh").write_text(entry["run"])
            own = {"GITHUB_OUTPUT": f"{script}.output"}
            step(desk, ["bash", "-e", str(script)], {**job["env"], **own})
        elif cache and entry["uses"].startswith("actions/cache"):
            cached = desk.home / entry["with"]["path"].removeprefix("~/")
            if cache.exists():
                shutil.copytree(cache, cached)
    if cache and cached:
        shutil.copytree(cached, cache, dirs_exist_ok=True)


def replays(desk: Desk) -> int:
    logs = desk.home.glob(".toolahead/projects/*/audit.jsonl")
    lines = (line for log in logs for line in log.read_text().splitlines())
    return sum(json.loads(line).get("fate") == "replayed" for line in lines)


@contextmanager
def claude_on_path(desk: Desk, script: Script) -> Iterator[None]:
    with Model(script) as model:
        argv, variables = Claude(desk).prepare(model.url)
        (desk.bin / "claude").symlink_to(argv[0])
        desk.env.update(variables)
        # The example has a prompt of its own, so the model's cue goes into Claude's notes.
        (desk.home / ".claude/CLAUDE.md").write_text(prompt_for(MAIN))
        yield
    assert not model.failures and len(model.outcomes[MAIN]) == len(script), model.outcomes


def test_github_actions(desk: Desk) -> None:
    desk.write({"Makefile": MAKEFILE})
    github(desk, "GitHub Actions")
    assert replays(desk) == 1, desk.explain()


def test_gitlab(desk: Desk) -> None:
    desk.write({"Makefile": MAKEFILE})
    job = parse(desk, example("GitLab CI"))["check"]
    for lines in (job["script"], job["after_script"]):
        step(desk, ["bash", "-eo", "pipefail", "-c", "\n".join(lines)], job["variables"])
    desk.toolahead("stop")
    assert replays(desk) == 1, desk.explain()


def test_a_cached_history_makes_the_next_jobs_first_check_hit(desk: Desk, tmp_path: Path) -> None:
    calculator.create(desk)
    with claude_on_path(desk, [FIX_MUL, Shell(CHECK)]):
        github(desk, "An agent", tmp_path / "cache")
    with Desk.temporary() as later:
        calculator.create(later)
        # So that the check passes: a failure on a busy machine is not replayed.
        later.run("sh", "-c", FIX_MUL.command)
        path = {"file_path": str(later.project / "calc.py")}
        edit = Tool("Edit", {**path, "old_string": "a - b  # add", "new_string": "a + b"})
        with claude_on_path(later, [Tool("Read", path), edit, once_prepared(later, Shell(CHECK))]):
            github(later, "An agent", tmp_path / "cache")
        assert (replays(desk), replays(later)) == (0, 1), later.explain()


def test_docker(desk: Desk) -> None:
    calculator.create(desk)
    words = shlex.split(example("Docker"))
    name, value = words[words.index("-e") + 1].split("=")
    before, check = calculator.in_shell()
    with claude_on_path(desk, [*before, once_prepared(desk, check)]):
        step(desk, words[words.index("IMAGE") + 1 :], {name: value})
    assert desk.hits() == 1, desk.explain()
