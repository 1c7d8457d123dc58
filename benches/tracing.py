"""What the sandbox and its tracer cost a suite, and that the agent does not pay for it."""

import resource
import shlex
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial

from contenders import BINARY, Daemon, Place, scratch_place, toolahead
from figures import OURS, WITHOUT, Row, alternate, paired_ratio, seconds
from suites import CARGO, GO_SUITE, PYTEST, VITEST_SUITE, Suite

# Three times over, so that it lasts 2 s or more like the others.
LONGER_PYTEST = replace(PYTEST, command=f"{PYTEST.command} --keep-duplicates tests tests tests")
SUITES = [LONGER_PYTEST, VITEST_SUITE, GO_SUITE, CARGO]
SHADOW = "shadow"
SHORT_LEAD = 0.3

# Mostly computes, but also looks at enough files for tracing to slow it by more than the lead.
LONG_SUITE = """#!/usr/bin/env python3
import hashlib, os
open("edited").read()
for step in range({steps}):
    os.path.exists(f"absent{{step % 100}}")
    hashlib.sha512(bytes(50_000)).digest()
"""


def prepare(quick: bool) -> None:
    for suite in SUITES:
        suite.folder()


def measure(quick: bool) -> Iterator[Row]:
    for suite in SUITES:
        yield from traced_against_bare(suite, 1 if quick else 3)
    yield short_lead(10_000 if quick else 50_000, 2 if quick else 4)


@dataclass(frozen=True)
class Cost:
    wall: float
    cpu: float


def children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def bare(suite: Suite, place: Place) -> Cost:
    suite.edit(place)
    before = children_cpu()
    wall = seconds(lambda: place.run(*shlex.split(suite.command)))
    return Cost(wall, children_cpu() - before)


def traced(suite: Suite, daemon: Daemon) -> Cost:
    """From asking for a run ahead until its result is prepared."""
    place, argv = daemon.place, shlex.split(suite.command)
    daemon.wait_idle()
    hits, before = daemon.status()["stats"]["hits"], daemon.cpu_seconds()
    suite.edit(place)
    wall = seconds(lambda: place.run(BINARY, "ahead", "--wait", "--", *argv))
    cost = Cost(wall, daemon.cpu_seconds() - before)
    place.run(BINARY, "run", "--", *argv)
    if daemon.status()["stats"]["hits"] == hits:
        raise RuntimeError(f"{suite.name} was not replayed:\n{place.run(BINARY, 'why')}")
    return cost


def traced_against_bare(suite: Suite, rounds: int) -> Iterator[Row]:
    with ExitStack() as stack:
        plain, *others = [stack.enter_context(scratch_place(copy_of=suite.folder())) for _ in "abc"]
        for place in (plain, *others):
            bare(suite, place)
        contenders = {WITHOUT: partial(bare, suite, plain)}
        for name, place, flags in zip(
            (OURS, SHADOW), others, ([], ["--view", "shadow"]), strict=True
        ):
            daemon = stack.enter_context(toolahead(place, *flags))
            daemon.allow(suite.command)
            contenders[name] = partial(traced, suite, daemon)
        # The first run in the shadow view makes the copy.
        contenders[SHADOW]()
        costs = alternate(rounds, contenders)

    what = f"`{suite.command}` on {suite.name}"
    walls = {name: [cost.wall for cost in each] for name, each in costs.items()}
    ratio = paired_ratio(walls[OURS], walls[WITHOUT])
    yield Row(f"Traced {what}", "s", walls, "1.15x or less", ratio <= 1.15, f"{ratio:.2f}x")
    cpus = {OURS: [it.cpu for it in costs[SHADOW]], WITHOUT: [it.cpu for it in costs[WITHOUT]]}
    ratio = paired_ratio(cpus[OURS], cpus[WITHOUT])
    yield Row(
        f"CPU in the shadow view, {what}", "s", cpus, "1.5x or less", ratio <= 1.5, f"{ratio:.2f}x"
    )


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
    ratio = paired_ratio(samples[OURS], samples[WITHOUT])
    name = f"A long suite with a lead of {SHORT_LEAD} s"
    return Row(name, "s", samples, "1.03x or less", ratio <= 1.03, f"{ratio:.2f}x")
