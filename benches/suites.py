"""The published projects whose checks are timed."""

import json
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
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


def fetch_zod(root: Path) -> None:
    """Its package has the sources and their tests, but not the settings of its repository."""
    unpack(root, "npm", "pack", "--silent", "zod@3.25.76")
    options = {"strict": True, "noEmit": True, "module": "nodenext", "types": []}
    # All that it needs of Node's types.
    declared = "interface ErrorConstructor { captureStackTrace?(...all: unknown[]): void }\n"
    settings = {
        "compilerOptions": options,
        "include": ["src"],
        "exclude": ["**/tests", "**/bench*"],
    }
    sources = '{ alias: { "zod/v3": import.meta.dirname + "/src/v3/index.ts" } }'
    config = f"export default {{ test: {sources} }};\n"
    write_files(root, {"tsconfig.json": json.dumps(settings), "vitest.config.js": config})
    write_files(root, {"src/node.d.ts": declared})
    (root / "node_modules").mkdir()
    (root / "node_modules/vitest").symlink_to(TOOLS / "node/node_modules/vitest")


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
MYPY = replace(PYTEST, command="mypy --follow-imports=silent sqlparse/formatter.py")
MYPY_STRICT = Suite(
    "packaging 24.2",
    "mypy --no-warn-unused-ignores src/packaging",
    "src/packaging/version.py",
    "EDIT_{} = 0",
    partial(fetch_from_pypi, "packaging", "24.2"),
)
VITEST = Suite(
    "zod 3.25.76", "vitest run v3/tests/a v3/tests/s", "src/v3/types.ts", "void {};", fetch_zod
)
TSC = replace(VITEST, command="tsc")
GO = Suite(
    "pflag 1.0.6",
    "go test -vet=off ./...",
    "bool.go",
    "func init() {{ println({}) }}",
    partial(fetch_debian, "golang-github-spf13-pflag=1.0.6~git20210604-d5e0c0615ace-1"),
)
RIPGREP = Suite(
    "ripgrep 14.1.1",
    "cargo test --bins",
    "crates/core/main.rs",
    "const _: u64 = {};",
    partial(fetch_crate, "ripgrep", "14.1.1"),
)
