"""A build of the user's own, on an idle machine and while three worktrees keep guessing."""

import shlex
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import cycle
from pathlib import Path
from threading import Event

from contenders import Daemon, Place, fixture, scratch_place, toolahead, wait_until, write_files
from figures import OURS, WITHOUT, Row, alternate, paired_ratio, seconds
from loops import LEAD
from suites import CARGO

WORKTREES = 3
# Seconds. Guesses that gave way come back only once the machine has been idle for a moment.
CALM = 1.5
MANIFEST = """[package]
name = "own"
edition = "2021"
[dependencies]
regex = "=1.11.1"
serde_json = "=1.0.133"
[workspace]
"""


def fetch_own(root: Path) -> None:
    write_files(root, {"Cargo.toml": MANIFEST, "src/main.rs": "fn main() {}\n"})
    vendored = subprocess.run(["cargo", "vendor"], cwd=root, check=True, capture_output=True)
    write_files(root, {".cargo/config.toml": vendored.stdout.decode()})


def prepare(quick: bool) -> None:
    CARGO.folder()
    fixture("own-build", fetch_own)


def clean(place: Place) -> None:
    place.run("cargo", "clean")
    time.sleep(CALM)


def alone(place: Place) -> float:
    clean(place)
    return build(place)


def build(place: Place) -> float:
    return seconds(lambda: place.run("cargo", "build"))


def keep_editing(daemons: list[Daemon], done: Event) -> None:
    """Each agent edits once in every `LEAD` seconds, and they take turns."""
    for daemon in cycle(daemons):
        CARGO.edit(daemon.place)
        if done.wait(LEAD / len(daemons)):
            return


def check(daemon: Daemon) -> None:
    daemon.place.run(daemon.program, "run", "--", *shlex.split(CARGO.command))


def beside_guesses(daemons: list[Daemon], own: Place) -> float:
    done = Event()
    clean(own)
    with ThreadPoolExecutor() as pool:
        editing = pool.submit(keep_editing, daemons, done)
        try:
            # The worst moment to begin a build, so each sample has a guess that must give way.
            wait_until("a guess", lambda: any(it.status()["inflight"] for it in daemons), 0.2)
            took = build(own)
        finally:
            done.set()
        editing.result()
    # The calls keep the check worth guessing, and leave the machine idle for the next sample.
    for daemon in daemons:
        check(daemon)
    for daemon in daemons:
        daemon.wait_idle()
    return took


def measure(quick: bool) -> Iterator[Row]:
    copy = partial(scratch_place, copy_of=CARGO.folder())
    with ExitStack() as stack:
        own = stack.enter_context(scratch_place(copy_of=fixture("own-build", fetch_own)))
        state = {"TOOLAHEAD_HOME": f"{own.env['HOME']}/.toolahead"}
        daemons = []
        for _ in range(WORKTREES):
            place = stack.enter_context(copy())
            daemon = stack.enter_context(toolahead(Place(place.workspace, {**place.env, **state})))
            check(daemon)
            daemons.append(daemon)
        build(own)
        contenders = {OURS: partial(beside_guesses, daemons, own), WITHOUT: partial(alone, own)}
        times = alternate(1 if quick else 9, contenders)
        guesses = sum(daemon.status()["stats"]["sandbox_runs"] for daemon in daemons)
    ratio = paired_ratio(times[OURS], times[WITHOUT])
    name = f"A cold `cargo build` of regex and serde_json, with {WORKTREES} worktrees guessing"
    yield Row(name, "s", times, "1.1x or less", ratio <= 1.1, f"{ratio:.2f}x; {guesses} guesses")
