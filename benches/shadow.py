"""The view for hosts without namespaces."""

from collections.abc import Iterator
from statistics import median

import scale
import tracing
from figures import OURS, WITHOUT, Row, bounded_ratio
from suites import Suite


def prepare(quick: bool) -> None:
    scale.tree(scale.large(quick))
    tracing.prepare(quick)


def measure(quick: bool) -> Iterator[Row]:
    files = scale.large(quick)
    with scale.loop(files, "--view", "shadow") as loop:
        played = [loop.round() for _ in range(3 if quick else 7)]
    starts = [it.start_ms for it in played]
    met = all(it.hit for it in played) and median(starts) <= 150
    name = f"Shadow view: edit to start of run, {files:,} files"
    yield Row(name, "ms", {OURS: starts}, "150 ms or less", met)

    for suite in tracing.SUITES:
        yield cpu_of(suite, 1 if quick else 9)


def cpu_of(suite: Suite, rounds: int) -> Row:
    costs = tracing.costs(suite, rounds, "shadow")
    cpus = {contender: [cost.cpu for cost in each] for contender, each in costs.items()}
    if min(cpus[OURS]) < min(cpus[WITHOUT]) / 2:
        raise RuntimeError(f"the run's CPU time was not all counted: {cpus}")
    return bounded_ratio(f"Shadow view: CPU of {suite}", cpus, 1.5)
