"""Verify mode over the suites: each round edits, runs the check ahead, and then for real."""

import json
import shlex
from collections.abc import Iterator

from contenders import BINARY, Place, scratch_place, toolahead
from figures import OURS, Row
from suites import CARGO, GO, MYPY, NPM, PYTEST, TSC, VITEST, Suite

CALLS = {PYTEST: 60, MYPY: 200, CARGO: 40, GO: 60, NPM: 600, VITEST: 10, TSC: 30}


def prepare(quick: bool) -> None:
    for suite in CALLS:
        suite.folder()


def measure(quick: bool) -> Iterator[Row]:
    for suite, calls in CALLS.items():
        yield verify(suite, 3 if quick else calls)


def verify(suite: Suite, calls: int) -> Row:
    with scratch_place(copy_of=suite.folder()) as scratch:
        place = Place(scratch.workspace, {**scratch.env, "TOOLAHEAD_VERIFY": "1"})
        place.run(*shlex.split(suite.command))
        # The daemon's own guesses would only repeat the runs that are asked for here.
        with toolahead(Place(place.workspace, {**place.env, "PREFETCH_MAX_EXPENSIVE": "0"})) as it:
            for _ in range(calls):
                suite.edit(place)
                for verb in (["ahead", "--wait"], ["run"]):
                    place.run(BINARY, *verb, "--", *shlex.split(suite.command))
                place.run(BINARY, "verify", "--resume")
            stats = it.status()["stats"]
            records = json.loads(place.run(BINARY, "why", "--json"))
    for record in records:
        print(f"{suite}: {record['reason']}\n{record['excerpt'] or ''}".strip(), flush=True)
    verified, differed = stats["verified"], stats["verify_differences"]
    met = differed == 0 and verified >= 0.9 * calls
    note = f"{verified} of {calls} calls compared"
    return Row(f"Calls that differ in verify mode: {suite}", "", {OURS: [differed]}, "0", met, note)
