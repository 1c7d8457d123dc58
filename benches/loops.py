"""Edit, think, test: through the MCP tools of each ToolAhead, and with plain files and processes."""

import json
import shlex
import statistics
import time
from collections.abc import Iterator, Sequence
from functools import partial

from contenders import Answer, Daemon, McpClient, Place, python_toolahead, scratch_place, toolahead
from figures import OURS, PYTHON, WITHOUT, Row, alternate, bounded_ratio, seconds
from suites import CARGO, NPM, PYTEST, Suite

SUITES = [PYTEST, CARGO, NPM]

# The median time from an agent's last edit to its next check, in public traces.
LEAD = 4.5


def prepare(quick: bool) -> None:
    for suite in SUITES:
        suite.folder()


def measure(quick: bool) -> Iterator[Row]:
    for suite in SUITES:
        yield from loop(suite, quick)


def plainly(suite: Suite, place: Place) -> Answer:
    suite.edit(place)
    return Answer("", False, 0, seconds(lambda: place.run(*shlex.split(suite.command))))


def through(suite: Suite, daemon: Daemon, client: McpClient, lead: float) -> Answer:
    edited = time.monotonic()
    client.call("write_file", file_path=suite.source, content=suite.edited())
    # Once the run ahead has ended, thinking on changes no figure.
    time.sleep(min(lead, 1))
    while time.monotonic() - edited < lead and daemon.status()["inflight"]:
        time.sleep(max(0, min(0.4, edited + lead - time.monotonic())))
    answer = client.call("run", command=suite.command)
    if answer.exit_code != 0 and daemon.address == ():
        raise RuntimeError(f"{suite.name} failed:\n{answer.text}")
    return answer


def simulated_saving(suite: Suite, plain: Sequence[float]) -> float:
    """What `toolahead simulate` makes of the rounds without ToolAhead, for each round."""
    edit = {"tool": "edit", "path": f"/w/{suite.source}", "ok": True, "tool_ms": 0}
    run = {"tool": "run", "command": suite.command, "ok": True, "think_ms": 1000 * LEAD}
    calls = [call for took in plain for call in (edit, {**run, "tool_ms": 1000 * took})]
    with scratch_place() as place:
        place.write({"trace.jsonl": "".join(f"{json.dumps(call)}\n" for call in calls)})
        report = json.loads(place.run("toolahead", "simulate", "trace.jsonl", "--json"))
    # The first round only teaches it the check.
    return float(report["saved_compressed_s"]) / (len(plain) - 1)


def loop(suite: Suite, quick: bool) -> Iterator[Row]:
    # Ten rounds of a short suite vary by more than the 3% that is judged.
    rounds = 2 if quick else 30
    copy = partial(scratch_place, copy_of=suite.folder())
    with copy() as plain, copy() as place, toolahead(place) as daemon, daemon.mcp() as client:
        daemon.allow(suite.command)
        without, ours = partial(plainly, suite, plain), partial(through, suite, daemon, client)
        without()
        ours(0)
        led = alternate(
            rounds, {OURS: partial(ours, LEAD), WITHOUT: without, "no lead": partial(ours, 0)}
        )
        unled = led.pop("no lead")
    # Apart from the rest, since its idle daemon takes CPU from whatever runs beside it.
    with copy() as place, python_toolahead(place) as daemon, daemon.mcp() as client:
        daemon.allow(suite.command)
        through(suite, daemon, client, 0)
        led[PYTHON] = [through(suite, daemon, client, LEAD) for _ in range(1 if quick else 3)]

    hits = {name: sum(it.hit and it.exit_code == 0 for it in each) for name, each in led.items()}
    note = f"hits {hits[OURS]}/{rounds}, Python's {hits[PYTHON]}/{len(led[PYTHON])}"
    waits = {name: [it.seconds for it in each] for name, each in led.items()}
    met = hits[OURS] >= 0.9 * rounds
    yield Row(
        f"Wait for {suite}, {LEAD} s after an edit", "s", waits, "9 hits in 10", met, note, True
    )

    live = statistics.mean(waits[WITHOUT]) - statistics.mean(waits[OURS])
    simulated = simulated_saving(suite, waits[WITHOUT])
    note = f"simulated {simulated:.2f} s, an error of {simulated - live:+.2f} s"
    yield Row(f"Saving a round of {suite}", "s", {OURS: [live]}, note=note)

    waits = {OURS: [it.seconds for it in unled], WITHOUT: waits[WITHOUT]}
    yield bounded_ratio(f"Wait for {suite}, with no lead", waits, 1.03)
