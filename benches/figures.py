"""What a benchmark yields, and the way to take samples fairly."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

OURS = "ToolAhead"
WITHOUT = "without"
PYTHON = "Python ToolAhead"
BUBBLEWRAP = "bubblewrap"

Sample = TypeVar("Sample")


@dataclass(frozen=True)
class Row:
    """One measure. `samples` holds the values of each contender, in the order of the rounds."""

    measure: str
    unit: str
    samples: Mapping[str, Sequence[float]]
    target: str = ""
    met: bool | None = None
    note: str = ""
    charted: bool = False


def alternate(
    rounds: int, contenders: Mapping[str, Callable[[], Sample]]
) -> dict[str, list[Sample]]:
    """Takes one sample of each contender a round, reversing the order so that drift cancels."""
    samples: dict[str, list[Sample]] = {name: [] for name in contenders}
    order = list(contenders)
    for _ in range(rounds):
        for name in order:
            samples[name].append(contenders[name]())
        order.reverse()
    return samples


def seconds(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def milliseconds(action: Callable[[], object]) -> float:
    return 1000 * seconds(action)


def paired_ratio(first: Sequence[float], second: Sequence[float]) -> float:
    return statistics.median(a / b for a, b in zip(first, second, strict=True))


def paired_difference(first: Sequence[float], second: Sequence[float]) -> float:
    return statistics.median(a - b for a, b in zip(first, second, strict=True))


def bounded_ratio(measure: str, times: Mapping[str, Sequence[float]], bound: float) -> Row:
    """A row of seconds whose target is ours over the time without ToolAhead."""
    ratio = paired_ratio(times[OURS], times[WITHOUT])
    return Row(measure, "s", times, f"{bound}x or less", ratio <= bound, f"{ratio:.2f}x")
