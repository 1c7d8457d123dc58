"""Published projects through the real agent CLIs: an edit breaks each, and another mends it."""

import json
import os
import shlex
import shutil
import subprocess
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

from agents.driver import Agent, Claude, Codex, Desk
from agents.script import Script, Shell, Step
from contenders import FIXTURES, TOOLS, fixture
from figures import OURS, Row
from loops import LEAD
from published import DEBIAN_PACKAGES, PROJECTS, Project
from task import User

ORDINARY_USER = 54321

# How agents spell a check in public traces, where one call in nine has other streams than the last.
SPELLINGS = [
    "{}",
    "timeout 300 {}",
    "{}",
    "{} 2>&1 | tail -20",
    "timeout 120 {} 2>&1 | tail -40",
    "{} 2>&1 | grep -v '^$'",
    "{} 2>&1 | tail -20",
    "{} 2>&1",
]


@dataclass(frozen=True)
class Sitting:
    name: str
    agent: type[Agent]
    sandbox: bool
    verifies: bool = False


SITTINGS = [
    Sitting("Claude Code", Claude, sandbox=False),
    Sitting("Codex in its sandbox", Codex, sandbox=True),
    Sitting("Claude Code in its sandbox, in verify mode", Claude, sandbox=True, verifies=True),
]


@dataclass(frozen=True)
class Tally:
    """Of the checks that were seen before."""

    project: Project
    repeats: int
    hits: int
    saved: float


def link_rust(folder: Path) -> None:
    """Root's home, where rustup keeps it, is closed to an ordinary user."""
    sysroot = subprocess.check_output(["rustc", "--print", "sysroot"], text=True).strip()
    subprocess.run(["cp", "-al", f"{sysroot}/.", folder], check=True)


def prepare(quick: bool) -> None:
    if subprocess.run(
        ["dpkg", "--status", *DEBIAN_PACKAGES], capture_output=True, check=False
    ).returncode:
        install = ["apt-get", "install", "-y", "-qq", "--no-install-recommends", "--no-upgrade"]
        subprocess.run([*install, *DEBIAN_PACKAGES], check=True)
    fixture("rust", link_rust)
    for project in PROJECTS:
        project.folder()


def leave_root() -> None:
    if os.geteuid() == 0:
        os.setgroups([])
        os.setgid(ORDINARY_USER)
        os.setuid(ORDINARY_USER)


def measure(quick: bool) -> Iterator[Row]:
    hits: dict[str, list[Tally]] = {}
    with ProcessPoolExecutor(1, initializer=leave_root) as user:
        for sitting in SITTINGS[: 1 if quick else None]:
            for project in PROJECTS:
                edits = 2 if quick else 4 if sitting.verifies else 8
                row, tally = user.submit(play, project, sitting, edits).result()
                hits.setdefault(project.ecosystem, []).extend([tally] if tally else [])
                yield row
    for ecosystem, tallies in hits.items():
        yield share(f"Checks seen before that hit: {ecosystem}", tallies, 0, 90)
    everything = [tally for tallies in hits.values() for tally in tallies]
    firsts = sum(len(tally.project.checks) for tally in everything)
    yield share("All checks that hit", everything, firsts, 75)


def share(name: str, tallies: list[Tally], firsts: int, target: int) -> Row:
    hits, calls = sum(it.hits for it in tallies), firsts + sum(it.repeats for it in tallies)
    note = f"{hits} of {calls}; saved {sum(it.saved for it in tallies):.0f} s"
    percent = 100 * hits / calls
    return Row(name, "%", {OURS: [percent]}, f"{target}%", percent >= target, note)


def move_in(desk: Desk, project: Project) -> None:
    shutil.copytree(project.folder(), desk.project, symlinks=True, dirs_exist_ok=True)
    tools = [TOOLS / "python/bin", TOOLS / "node/node_modules/.bin", TOOLS / "conda/bin"]
    desk.env["PATH"] = ":".join(
        map(str, [desk.bin, *tools, FIXTURES / "rust/bin", "/usr/bin:/bin"])
    )
    # The agents' sandboxes let a command write only the workspace and temp.
    desk.env["GOCACHE"] = str(desk.project / ".cache/go")
    (desk.home / ".bash_profile").write_text(f"export PATH={shlex.quote(desk.env['PATH'])}\n")
    (desk.project / ".git/info/exclude").write_text("build\n.cache\n.m2\ntarget\n")
    desk.run("sh", "-ec", project.set_up)


def script(user: User, project: Project, edits: int) -> Script:
    *earlier, last = project.checks
    lines = [project.line, project.line.replace(project.right, project.wrong)]
    steps: Script = [user.read(project.source), Shell(" && ".join(project.checks))]
    for spelling in islice(cycle(SPELLINGS), edits):
        check = Shell(" && ".join([*earlier, spelling.format(last)]))
        steps += [user.edit(project.source, *lines), Step(check, think=LEAD)]
        lines.reverse()
    return steps


def play(project: Project, sitting: Sitting, edits: int) -> tuple[Row, Tally | None]:
    with Desk.temporary() as desk:
        move_in(desk, project)
        if sitting.verifies:
            desk.env["TOOLAHEAD_VERIFY"] = "1"
        else:
            del desk.env["TOOLAHEAD_GIVE_WAY"]
        user = User(OURS, sitting.agent(desk, sandbox=sitting.sandbox))
        outcomes = user.agent.play(script(user, project, edits)).outcomes
        stats = desk.status()["stats"]
        records = json.loads(desk.toolahead("why", "--json"))
    first, _, red = outcomes[1:4]
    if first.is_error or not red.is_error:
        raise RuntimeError(f"{project.name} must pass, then fail:\n{first.output}\n{red.output}")
    for record in records:
        print(f"{project.name}: {shlex.join(record['argv'])}: {record['reason']}", flush=True)
        print(record["excerpt"] or "", end="\n" * bool(record["excerpt"]))

    what, repeats = f"{project.name}, {sitting.name}", edits * len(project.checks)
    if sitting.verifies:
        verified, differed = stats["verified"], stats["verify_differences"]
        note = f"{verified} of {repeats} repeated checks compared"
        met = verified > 0 and differed == 0
        return Row(f"Calls that differ: {what}", "", {OURS: [differed]}, "0", met, note), None
    first_line_ended = records[0]["age_s"] - first.seconds - 2
    hits = repeats - sum(record["age_s"] < first_line_ended for record in records)
    saved = stats["net_saved_s"]
    if not hits <= stats["hits"] < hits + len(project.checks):
        raise RuntimeError(f"{what}: some calls never reached the daemon: {stats}")
    note = f"{hits} of {repeats} hit; unused runs took {stats['wasted_s']:.1f} s"
    row = Row(f"Saved: {what}", "s", {OURS: [saved]}, "no net loss", saved >= 0, note)
    return row, Tally(project, repeats, hits, saved)
