"""The first check in a cold worktree, when it comes after as long as the cold build takes."""

import json
import shlex
import time
from collections.abc import Iterator

from contenders import BINARY, Place, scratch_place, toolahead
from figures import OURS, WITHOUT, Row, paired_ratio, seconds
from suites import RIPGREP

WARM_UP = "cargo test --no-run --bins"


def prepare(quick: bool) -> None:
    RIPGREP.folder()


def hook(place: Place, event: str) -> None:
    payload = {
        "hook_event_name": event,
        "session_id": "bench",
        "cwd": str(place.workspace),
        "tool_name": "Bash",
        "tool_input": {"command": RIPGREP.command},
    }
    place.run(BINARY, "hook", "claude", stdin=json.dumps(payload))


def cold() -> tuple[float, float]:
    """The seconds of the build alone, and of the whole check."""
    with scratch_place(copy_of=RIPGREP.folder()) as place:
        build = seconds(lambda: place.run(*shlex.split(WARM_UP)))
        return build, build + seconds(lambda: place.run(*shlex.split(RIPGREP.command)))


def warmed(lead: float) -> tuple[float, str]:
    """The agent edits half way through its lead. Also says what was left to build."""
    with scratch_place(copy_of=RIPGREP.folder()) as place, toolahead(place) as daemon:
        place.run(BINARY, "warm", WARM_UP)
        hook(place, "SessionStart")
        time.sleep(lead / 2)
        RIPGREP.edit(place)
        time.sleep(lead / 2)

        started = time.perf_counter()
        hook(place, "PreToolUse")
        output = place.run(BINARY, "run", "--", *shlex.split(RIPGREP.command))
        wait = time.perf_counter() - started
        last = daemon.status()["warm"]["commands"][0]["last"]
        return wait, f"{output.count('Compiling ')} crates left, {last}"


def measure(quick: bool) -> Iterator[Row]:
    times: dict[str, list[float]] = {OURS: [], WITHOUT: []}
    outcomes = set()
    for _ in range(1 if quick else 3):
        build, check = cold()
        wait, outcome = warmed(build)
        times[WITHOUT].append(check)
        times[OURS].append(wait)
        outcomes.add(outcome)
    fall = 1 - paired_ratio(times[OURS], times[WITHOUT])
    note = f"{fall:.0%} less; {'; '.join(sorted(outcomes))}"
    name = f"The first {RIPGREP} in a cold worktree, after an edit"
    yield Row(name, "s", times, "70% less", fall >= 0.7, note)
