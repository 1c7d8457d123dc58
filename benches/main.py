"""Measures $TOOLAHEAD_BIN (default: the release build) beside its peers, with no network."""

import argparse
import json
import os
import platform
import re
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import clone
import effects
import loops
import overhead
import projects
import recheck
import report
import scale
import shadow
import standalone
import task
import tracing
import verify
import warm
import worktrees
from agents.driver import is_isolated, isolate
from contenders import BINARY, REPOSITORY, fixture, install_python_toolahead
from figures import Row


@dataclass(frozen=True)
class Part:
    """Both functions are told whether the run is a quick one. Only `prepare` has a network."""

    about: str
    measure: Callable[[bool], Iterator[Row]]
    prepare: Callable[[bool], None] | None = None


PARTS = {
    "overhead": Part("a hook call, a shimmed miss, the start of the sandbox", overhead.measure),
    "scale": Part(
        "edit to start, delivery, claims and idling, by size", scale.measure, scale.prepare
    ),
    "effects": Part("a claim that applies many files", effects.measure),
    "tracing": Part("traced against bare suites; a short lead", tracing.measure, tracing.prepare),
    "shadow": Part("the shadow view: edit to start, and CPU", shadow.measure, shadow.prepare),
    "clone": Part("the clone view: edit to start, and a claim", clone.measure, clone.prepare),
    "loops": Part("edit-test loops on three open-source projects", loops.measure, loops.prepare),
    "worktrees": Part(
        "a build beside three guessing worktrees", worktrees.measure, worktrees.prepare
    ),
    "warm": Part("the first check in a cold Rust worktree", warm.measure, warm.prepare),
    "task": Part("a 12-call task through the real Claude Code and Codex", task.measure),
    "services": Part("a pre-warmed Next.js page", standalone.dev_server, standalone.next_app),
    "reads": Part("reads ahead, on a slow and a local disk", standalone.reads, standalone.slow_fs),
    "verify": Part("1,000 calls in verify mode; only if named", verify.measure, verify.prepare),
    "projects": Part(
        "12 published projects through the agents; only if named",
        projects.measure,
        projects.prepare,
    ),
    "recheck": Part("a first session's second check; only if named", recheck.measure),
}
USUAL = [name for name in PARTS if name not in ("projects", "recheck", "verify")]


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="benches/run",
        description=__doc__,
        epilog="parts:\n" + "\n".join(f"  {name:10}{part.about}" for name, part in PARTS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help="default: all but three")
    parser.add_argument("--quick", action="store_true", help="few rounds and small sizes")
    parser.add_argument("--out", type=Path, default=REPOSITORY / "target/benches", metavar="DIR")
    parsed = parser.parse_args()
    if unknown := set(parsed.parts) - set(PARTS):
        parser.error(f"no part {', '.join(unknown)}; choose from {', '.join(PARTS)}")
    if not BINARY.is_file():
        parser.error(f"no {BINARY}: run `cargo build --release`, or set TOOLAHEAD_BIN")
    return parsed


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = model[1] if model else platform.machine()
    return f"{os.cpu_count()} cores of {processor}, Linux {platform.release()}"


def main() -> int:
    asked = arguments()
    # Ending by an exception stops the daemons and removes the scratch folders.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    parts = {name: PARTS[name] for name in asked.parts or USUAL}
    if not is_isolated():
        fixture("python-toolahead", install_python_toolahead)
        for part in parts.values():
            if part.prepare:
                part.prepare(asked.quick)
    isolate()

    rows: list[Row] = []
    failed = []
    run = {"machine": machine(), "load_before": os.getloadavg()[0], "quick": asked.quick}
    for name, part in parts.items():
        started = time.monotonic()
        try:
            for row in part.measure(asked.quick):
                rows.append(row)
                print(report.table([row]).splitlines()[2], flush=True)
        except Exception:  # noqa: BLE001 - the other parts are still worth their minutes
            traceback.print_exc()
            failed.append(name)
            rows.append(Row(name, "", {}, met=False, note="the benchmark failed"))
        print(f"{name} took {time.monotonic() - started:.0f} s", flush=True)

    asked.out.mkdir(parents=True, exist_ok=True)
    results = {"version": 1, **run, "rows": [asdict(row) for row in rows]}
    (asked.out / "results.json").write_text(json.dumps(results, indent=1) + "\n")
    (asked.out / "results.md").write_text(f"{report.table(rows)}Measured on {machine()}.\n")
    (asked.out / "chart.svg").write_text(report.chart(rows))
    print(f"wrote results.json, results.md and chart.svg to {asked.out}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
