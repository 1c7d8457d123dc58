"""The projects whose tests are run: three from the registries, and generated ones."""

import json
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from contenders import TOOLS, Place, fixture, write_files


@dataclass(frozen=True)
class Suite:
    name: str
    command: str
    source: str
    """The file that is edited."""
    statement: str
    """A line that may end it, with `{}` for a number. A comment would leave Go's binary as it was."""
    build: Callable[[Path], object]

    def __str__(self) -> str:
        return f"`{self.command}` on {self.name}"

    def folder(self) -> Path:
        return fixture(self.name.replace(" ", "-"), self.build)

    def edited(self) -> str:
        """The source, changed in a way that it never was before."""
        original = (self.folder() / self.source).read_text()
        return f"{original}\n{self.statement.format(time.time_ns())}\n"

    def edit(self, place: Place) -> None:
        place.write({self.source: self.edited()})


def unpack(root: Path, *download: str | Path) -> None:
    """Runs a command that leaves one archive in its folder, and unpacks that as `root`."""
    with tempfile.TemporaryDirectory() as name:
        subprocess.run(download, cwd=name, check=True, stdout=subprocess.DEVNULL)
        (archive,) = Path(name).iterdir()
        subprocess.run(["tar", "-xf", archive, "--strip-components=1"], cwd=root, check=True)


def fetch_from_pypi(package: str, version: str, root: Path) -> None:
    pip = TOOLS / "python/bin/pip"
    unpack(root, pip, "download", "--no-deps", "--no-binary", package, f"{package}=={version}")


def fetch_crate(crate: str, version: str, root: Path) -> None:
    with tempfile.TemporaryDirectory() as name:
        manifest = (
            f'[package]\nname = "fetch"\n[dependencies]\n{crate} = "={version}"\n[workspace]\n'
        )
        write_files(Path(name), {"Cargo.toml": manifest, "src/lib.rs": ""})
        subprocess.run(["cargo", "vendor", "--quiet"], cwd=name, check=True, capture_output=True)
        shutil.copytree(Path(name, "vendor", crate), root, dirs_exist_ok=True)
    with (root / "Cargo.toml").open("a") as manifest_file:
        manifest_file.write("\n[workspace]\n")
    # Its optional dependencies must resolve with no network.
    vendored = subprocess.run(["cargo", "vendor"], cwd=root, check=True, capture_output=True)
    write_files(root, {".cargo/config.toml": vendored.stdout.decode(), ".gitignore": "target\n"})


def fetch_with_tape(release: str, root: Path) -> None:
    unpack(root, "npm", "pack", "--silent", release)
    # Its own `npm test` also lints, and audits over the network.
    package = json.loads((root / "package.json").read_text())
    package.update(scripts={"test": "tape 'test/**/*.js'"}, devDependencies={"tape": "5.9.0"})
    write_files(root, {"package.json": json.dumps(package), ".gitignore": "node_modules\n"})
    subprocess.run(["npm", "install", "--silent", "--ignore-scripts"], cwd=root, check=True)


VITEST_CASE = """import { expect, test } from "vitest";
import { steps } from "./steps";

test("every number reaches 1", () => {
  for (let n = 1; n < 25000; n++) expect(steps(n)).toBeLessThan(400);
});
"""

VITEST = {
    "package.json": '{"type": "module"}\n',
    "steps.ts": """export function steps(n: number): number {
  return n === 1 ? 0 : 1 + steps(n % 2 ? 3 * n + 1 : n / 2);
}
""",
    **{f"case{number}.test.ts": VITEST_CASE for number in range(6)},
}


def generate_vitest(root: Path) -> None:
    write_files(root, VITEST)
    (root / "node_modules").mkdir()
    (root / "node_modules/vitest").symlink_to(TOOLS / "node/node_modules/vitest")


GO_CASE = """package case{number}

import ("testing"; "bench/steps")

func TestEveryNumberReachesOne(t *testing.T) {{
    for n := 1; n < 1000000; n++ {{
        if steps.Steps(n) > 600 {{ t.Fatal(n) }}
    }}
}}
"""

GO = {
    "go.mod": "module bench\ngo 1.19\n",
    "steps/steps.go": """package steps

var Edit int

func Steps(n int) (count int) {
    for ; n != 1; count++ {
        if n%2 == 0 { n /= 2 } else { n = 3*n + 1 }
    }
    return
}
""",
    **{f"case{number}/case_test.go": GO_CASE.format(number=number) for number in range(6)},
}

PYTEST = Suite(
    "sqlparse 0.5.3",
    "python3 -m pytest -q",
    "sqlparse/utils.py",
    "EDIT = {}",
    partial(fetch_from_pypi, "sqlparse", "0.5.3"),
)
CARGO = Suite(
    "semver 1.0.23",
    "cargo test",
    "src/lib.rs",
    "const _: u64 = {};",
    partial(fetch_crate, "semver", "1.0.23"),
)
NPM = Suite(
    "minimist 1.2.8", "npm test", "index.js", "void {};", partial(fetch_with_tape, "minimist@1.2.8")
)
VITEST_SUITE = Suite("generated vitest", "vitest run", "steps.ts", "void {};", generate_vitest)
GO_SUITE = Suite(
    "generated go",
    "go test ./...",
    "steps/steps.go",
    "func init() {{ Edit = {} }}",
    partial(write_files, files=GO),
)
