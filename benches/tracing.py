"""What the sandbox and its tracer cost a suite, and that the agent does not pay for it."""

import resource
import shlex
import shutil
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from contenders import BINARY, Daemon, Place, scratch_place, toolahead
from figures import OURS, WITHOUT, Row, alternate, bounded_ratio, seconds
from suites import CARGO, GO, MYPY, MYPY_STRICT, PYTEST, RIPGREP, TSC, VITEST, Suite

# The most that each may take traced, against bare.
SUITES = {PYTEST: 1.1, VITEST: 1.1, TSC: 1.1, MYPY: 1.3, MYPY_STRICT: 1.3, GO: 1.3, CARGO: 1.3}
# Optimised, so that it takes over 30 s.
COLD_BUILD = replace(RIPGREP, command="cargo build --release")
# A shared machine's speed moves by a fifth from one run to the next.
ROUNDS = 31
SHORT_LEAD = 0.3
# Time for what follows a hit, which an agent's thinking gives: clearing up, and setting up the spare.
PAUSE = 0.5

# Mostly computes, but also looks at enough files for tracing to slow it by more than the lead.
LONG_SUITE = """#!/usr/bin/env python3
import hashlib, os
open("edited").read()
for step in range({steps}):
    os.path.exists(f"absent{{step % 100}}")
    hashlib.sha512(bytes(50_000)).digest()
"""


def prepare(quick: bool) -> None:
    for suite in [*SUITES, RIPGREP]:
        suite.folder()


def measure(quick: bool) -> Iterator[Row]:
    for suite, target in SUITES.items():
        yield slowdown(suite, 1 if quick else ROUNDS, target)
    if not quick:
        yield slowdown(RIPGREP, ROUNDS, SUITES[CARGO])
        yield cold_build()
    yield short_lead(10_000 if quick else 50_000, 2 if quick else 9)


@dataclass(frozen=True)
class Cost:
    wall: float
    cpu: float


def children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def bare(suite: Suite, place: Place) -> Cost:
    time.sleep(PAUSE)
    suite.edit(place)
    before = children_cpu()
    wall = seconds(lambda: place.run(*shlex.split(suite.command)))
    return Cost(wall, children_cpu() - before)


def traced(suite: Suite, daemon: Daemon) -> Cost:
    """From asking for a run ahead until its result is prepared."""
    place, argv = daemon.place, shlex.split(suite.command)
    daemon.wait_idle()
    hits, before = daemon.status()["stats"]["hits"], daemon.cpu_seconds()
    time.sleep(PAUSE)
    suite.edit(place)
    wall = seconds(lambda: place.run(BINARY, "ahead", "--wait", "--", *argv))
    cost = Cost(wall, daemon.cpu_seconds() - before)
    place.run(BINARY, "run", "--", *argv)
    if daemon.status()["stats"]["hits"] == hits:
        raise RuntimeError(f"{suite.name} was not replayed:\n{place.run(BINARY, 'why')}")
    return cost


def costs(suite: Suite, rounds: int, view: str) -> dict[str, list[Cost]]:
    copy = partial(scratch_place, copy_of=suite.folder())
    with copy() as plain, copy() as place:
        # The first run of each fills the caches.
        bare(suite, plain)
        bare(suite, place)
        with toolahead(place, "--view", view) as daemon:
            daemon.allow(suite.command)
            ours = partial(traced, suite, daemon)
            return alternate(rounds, {OURS: ours, WITHOUT: partial(bare, suite, plain)})


def slowdown(suite: Suite, rounds: int, target: float) -> Row:
    played = costs(suite, rounds, "overlay")
    walls = {name: [cost.wall for cost in each] for name, each in played.items()}
    return bounded_ratio(f"A traced run of {suite}", walls, target)


def cold_build() -> Row:
    def from_cold(place: Place, run: Callable[[], Cost]) -> float:
        shutil.rmtree(place.workspace / "target", ignore_errors=True)
        return run().wall

    copy = partial(scratch_place, copy_of=COLD_BUILD.folder())
    with copy() as plain, copy() as place, toolahead(place) as daemon:
        daemon.allow(COLD_BUILD.command)
        ours = partial(from_cold, place, partial(traced, COLD_BUILD, daemon))
        without = partial(from_cold, plain, partial(bare, COLD_BUILD, plain))
        walls = alternate(5, {OURS: ours, WITHOUT: without})
    return bounded_ratio(f"A traced cold build, by {COLD_BUILD}", walls, 1.05)


def short_lead(steps: int, rounds: int) -> Row:
    def wait(place: Place, *prefix: str) -> float:
        place.write({"edited": str(time.time_ns())})
        time.sleep(SHORT_LEAD)
        return seconds(lambda: place.run(*prefix, "./suite.py"))

    with scratch_place() as plain, scratch_place() as place, toolahead(place) as daemon:
        for each in (plain, place):
            each.write({"suite.py": LONG_SUITE.format(steps=steps)})
        daemon.allow("./suite.py")
        ours = partial(wait, place, str(BINARY), "run", "--")
        ours()
        samples = alternate(rounds, {OURS: ours, WITHOUT: partial(wait, plain)})
    return bounded_ratio(f"A long suite with a lead of {SHORT_LEAD} s", samples, 1.03)
