"""Rows from the benchmarks that are also programs of their own."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial

import services
from contenders import BINARY, FIXTURES, REPOSITORY
from figures import OURS, WITHOUT, Row, alternate, paired_ratio

NEXT_APP = FIXTURES / "next"


def next_app(quick: bool) -> None:
    services.install(NEXT_APP)


def dev_server(quick: bool) -> Iterator[Row]:
    def wait(variant: Callable[[services.Trial], float]) -> float:
        with tempfile.TemporaryDirectory() as home:
            return variant(services.Trial(NEXT_APP, home, think=4))

    cold = partial(wait, services.Trial.cold)
    # The first start reads Next.js from disk, which would make the cold wait look longer.
    cold()
    modes = {
        "start": "the server started with the session",
        "mutation": "the edit starts the server",
    }
    variants = {mode: partial(wait, partial(services.Trial.ahead, prewarm=mode)) for mode in modes}
    samples = alternate(1 if quick else 5, {**variants, WITHOUT: cold})
    for mode, meaning in modes.items():
        share = paired_ratio(samples[mode], samples[WITHOUT])
        name = f"Wait for a Next.js page 4 s after its edit; {meaning}"
        waits = {OURS: samples[mode], WITHOUT: samples[WITHOUT]}
        yield Row(name, "s", waits, "12% of the cold wait", share <= 0.12, f"{share:.0%}", True)


def slow_fs(quick: bool) -> None:
    if not (BINARY.parent / "examples/slow_fs").exists():
        profile = ["--release"] if BINARY.parent.name == "release" else []
        subprocess.check_call(["cargo", "build", *profile, "--example", "slow_fs"], cwd=REPOSITORY)


def reads(quick: bool) -> Iterator[Row]:
    turns, rounds = (2, 20) if quick else (5, 100)
    argv = [
        sys.executable,
        str(REPOSITORY / "benches/reads.py"),
        f"--turns={turns}",
        f"--rounds={rounds}",
    ]
    for found in map(json.loads, subprocess.check_output(argv, text=True).splitlines()):
        samples = {OURS: [found["p50_with_ms"]], WITHOUT: [found["p50_without_ms"]]}
        if "added_ms" in found:
            added = found["added_ms"]
            note = f"medians of many calls; {added:+.2f} ms"
            yield Row(found["name"].capitalize(), "ms", samples, "adds under 1 ms", added < 1, note)
        else:
            fall = found["fall_percent"]
            name, note = (
                f"A turn on a slow disk: {found['name']}",
                f"medians of {turns}; {fall:.0f}% less",
            )
            # The usual gate is meant to stay shut for this turn, so it has no target.
            if found["name"] == "three reads, usual gate":
                yield Row(name, "ms", samples, note=note)
            else:
                yield Row(name, "ms", samples, "20% less", fall >= 20, note)
