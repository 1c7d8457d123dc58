"""Published projects through the real agent CLIs: an edit breaks each, and another mends it."""

import json
import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice
from pathlib import Path

from agents.driver import Agent, Claude, Codex, Desk
from agents.script import Script, Shell, Step
from contenders import TOOLS, fixture
from figures import OURS, Row
from loops import LEAD
from suites import CARGO, NPM, PYTEST
from task import User


@dataclass(frozen=True)
class Project:
    name: str
    folder: Callable[[], Path]
    checks: tuple[str, ...]
    """The agent joins them with `&&`."""
    source: str
    line: str
    """A whole line of the source, in which the edit puts `wrong` for `right`."""
    right: str
    wrong: str
    set_up: str = ""


def fetch_debian(package: str, root: Path) -> None:
    """Unpacks the upstream archive of a source package, with lists of its own to find it."""
    wanted = ["--format", "deb-src $(REPO_URI) $(RELEASE) main", "Created-By: Packages"]
    known = subprocess.check_output(["apt-get", "indextargets", *wanted], text=True).splitlines()
    with tempfile.TemporaryDirectory() as name:
        Path(name, "lists/partial").mkdir(parents=True)
        Path(name, "sources.list").write_text("\n".join({it for it in known if "debian" in it}))
        folders = {"Etc::SourceList": "sources.list", "Etc::SourceParts": "lists/partial"}
        folders |= {"State::Lists": "lists", "Cache": ""}
        apt = ["apt-get", "-qq", *(f"-oDir::{key}={name}/{it}" for key, it in folders.items())]
        for words in (["update"], ["source", "--download-only", package]):
            subprocess.run([*apt, *words], cwd=name, check=True)
        (archive,) = Path(name).glob("*.orig.tar.*z")
        subprocess.run(["tar", "-xf", archive, "--strip-components=1"], cwd=root, check=True)


def debian(package: str) -> Callable[[], Path]:
    return partial(fixture, package.partition("=")[0], partial(fetch_debian, package))


PROJECTS = [
    Project(
        PYTEST.name,
        PYTEST.folder,
        ("python3 -m pytest -q",),
        "sqlparse/utils.py",
        "        val = val[1:-1]",
        "1:-1",
        "1:",
    ),
    Project(
        NPM.name,
        NPM.folder,
        ("npm test",),
        "index.js",
        "\tif ((/^0x[0-9a-f]+$/i).test(x)) { return true; }",
        "true",
        "false",
    ),
    Project(
        CARGO.name,
        CARGO.folder,
        ("cargo test",),
        "src/eval.rs",
        "        Op::Tilde => matches_tilde(cmp, ver),",
        "matches_tilde",
        "!matches_tilde",
        "cargo test",
    ),
    Project(
        "pflag 1.0.6",
        debian("golang-github-spf13-pflag=1.0.6~git20210604-d5e0c0615ace-1"),
        ("go test -vet=off ./...",),
        "bool.go",
        "\t*b = boolValue(v)",
        "(v)",
        "(!v)",
        "go test -vet=off ./...",
    ),
    Project(
        "cJSON 1.7.15",
        debian("cjson=1.7.15-1+deb12u4"),
        ("cmake --build build", "ctest --test-dir build"),
        "cJSON.c",
        "    return (item->type & 0xFF) == cJSON_NULL;",
        "== cJSON_NULL",
        "!= cJSON_NULL + 0",
        "cmake -B build -G Ninja && cmake --build build",
    ),
    Project(
        "TinyXML-2 9.0.0",
        debian("tinyxml2=9.0.0+dfsg-3.1"),
        ("make test",),
        "tinyxml2.cpp",
        'const char* XMLUtil::writeBoolTrue  = "true";',
        "true",
        "yes",
        "mkdir -p resources/out && make xmltest",
    ),
    Project(
        "Mustache 1.1.1",
        debian("ruby-mustache=1.1.1-2"),
        ("ruby -Ilib test/mustache_test.rb",),
        "lib/mustache.rb",
        "    self.escapeHTML(value.to_s)",
        "self.escapeHTML",
        "String",
        # Its coverage report needs a gem that Ruby does not come with.
        "sed -i '/^require .simplecov/,/^end/d' test/helper.rb",
    ),
]

# How agents spell a check, in public traces.
SPELLINGS = ["{}", "{} 2>&1 | tail -20", "timeout 300 {}", "{} 2>&1"]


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


def prepare(quick: bool) -> None:
    for project in PROJECTS:
        project.folder()


def measure(quick: bool) -> Iterator[Row]:
    for sitting in SITTINGS[: 1 if quick else None]:
        for project in PROJECTS:
            yield play(project, sitting, edits=4 if quick else 8)


def move_in(desk: Desk, project: Project) -> None:
    shutil.copytree(project.folder(), desk.project, symlinks=True, dirs_exist_ok=True)
    found = [Path(it).parent for it in map(shutil.which, ("cargo", "go")) if it]
    desk.env["PATH"] += "".join(f":{it}" for it in [TOOLS / "conda/bin", *found])
    desk.env["RUSTUP_HOME"] = os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup"))
    # The agents' sandboxes let a command write only the workspace and temp.
    desk.env["GOCACHE"] = str(desk.project / ".cache/go")
    (desk.home / ".bash_profile").write_text(f"export PATH={shlex.quote(desk.env['PATH'])}\n")
    (desk.project / ".git/info/exclude").write_text("build\n.cache\n")
    desk.run("sh", "-c", project.set_up)


def script(user: User, project: Project, edits: int) -> Script:
    *earlier, last = project.checks
    lines = [project.line, project.line.replace(project.right, project.wrong)]
    steps: Script = [user.read(project.source), Shell(" && ".join(project.checks))]
    for spelling in islice(cycle(SPELLINGS), edits):
        check = Shell(" && ".join([*earlier, spelling.format(last)]))
        steps += [user.edit(project.source, *lines), Step(check, think=LEAD)]
        lines.reverse()
    return steps


def play(project: Project, sitting: Sitting, edits: int) -> Row:
    with Desk.temporary() as desk:
        move_in(desk, project)
        if sitting.verifies:
            desk.env["TOOLAHEAD_VERIFY"] = "1"
        user = User(OURS, sitting.agent(desk, sandbox=sitting.sandbox))
        outcomes = user.agent.play(script(user, project, edits)).outcomes
        stats = desk.status()["stats"]
        records = json.loads(desk.toolahead("why", "--json"))
    first, _, red = outcomes[1:4]
    if first.is_error or not red.is_error:
        raise RuntimeError(f"{project.name} must pass, then fail:\n{first.output}\n{red.output}")
    for record in records:
        print(f"{project.name}: {shlex.join(record['argv'])}: {record['reason']}", flush=True)

    what, repeats = f"{project.name}, {sitting.name}", edits * len(project.checks)
    if sitting.verifies:
        verified, differed = stats["verified"], stats["verify_differences"]
        note = f"{verified} of {repeats} repeated checks compared"
        met = verified > 0 and differed == 0
        return Row(f"Calls that differ: {what}", "", {OURS: [differed]}, "0", met, note)
    hits, saved = stats["hits"], stats["net_saved_s"]
    note = f"{hits} of {repeats}; saved {saved:.1f} s; unused runs took {stats['wasted_s']:.1f} s"
    met = hits >= 0.9 * repeats and saved >= 0
    share = {OURS: [100 * hits / repeats]}
    return Row(f"Repeated checks that hit: {what}", "%", share, "90%, and no net loss", met, note)
