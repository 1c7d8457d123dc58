"""The fenced clone, which macOS uses: here under Landlock."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from statistics import median

import scale
from contenders import BINARY, Daemon, scratch_place, serving
from figures import OURS, WITHOUT, Row, alternate, milliseconds, paired_ratio

# As a suite of a second that uses 2,000 of the workspace's files.
SUITE = "#!/bin/sh\ncat src/0/?/*.py src/0/1?/*.py | wc -c; sleep 1\n"


def prepare(quick: bool) -> None:
    scale.tree(scale.large(quick))


def measure(quick: bool) -> Iterator[Row]:
    files, rounds = scale.large(quick), 3 if quick else 9
    with ExitStack() as stack:
        place = stack.enter_context(scratch_place(at=scale.tree(files)))
        place = replace(place, env={**place.env, "TOOLAHEAD_VERIFY_FIRST": "0"})
        daemon = stack.enter_context(serving(place, BINARY, ["--view", "clone"]))
        loop = scale.Loop(daemon, stack)
        played = [loop.round() for _ in range(rounds)]
        starts = [it.start_ms for it in played]
        met = all(it.hit for it in played) and median(starts) <= 150
        name = f"Clone view: edit to start of run, {files:,} files"
        yield Row(name, "ms", {OURS: starts}, "150 ms or less", met)
        yield claim(daemon, files, rounds)


def claim(daemon: Daemon, files: int, rounds: int) -> Row:
    place = daemon.place
    place.write({"suite.sh": SUITE})
    daemon.allow("./suite.sh")

    def replayed() -> float:
        place.run(BINARY, "ahead", "--wait", "--", "./suite.sh")
        return milliseconds(lambda: place.run(BINARY, "run", "--", "./suite.sh"))

    def real() -> float:
        return milliseconds(lambda: place.run("./suite.sh"))

    first = milliseconds(lambda: place.run(BINARY, "ahead", "--wait", "--", "./suite.sh"))
    misses = daemon.status()["stats"]["misses"]
    times = alternate(rounds, {OURS: replayed, WITHOUT: real})
    ratio = paired_ratio(times[OURS], times[WITHOUT])
    all_hit = daemon.status()["stats"]["misses"] == misses
    note = f"{ratio:.3f}x; its first run ahead took {first / 1000:.1f} s"
    name = f"Clone view: a claim of 2,000 inputs, {files:,} files"
    met = all_hit and ratio <= 0.1
    return Row(name, "ms", times, "a tenth of the run", met, note if all_hit else "some missed")
