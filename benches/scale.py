"""Costs that must not grow with the workspace."""

import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

from contenders import (
    BINARY,
    Daemon,
    fixture,
    python_toolahead,
    scratch_place,
    toolahead,
    wait_until,
    write_files,
)
from figures import OURS, PYTHON, Row, alternate, milliseconds, paired_ratio

DEBOUNCE_MS = 50

# Beyond this, Python ToolAhead takes most of a minute to start a run, and never delivers it.
PYTHON_LIMIT = 10_000

# It first prints when it started, and lasts long enough to be worth running ahead.
CHECK = "#!/bin/bash\necho ${EPOCHREALTIME/./}000; cat edited; sleep 0.3\n"


def sizes(quick: bool) -> list[int]:
    return [1000, 10_000] if quick else [1000, 10_000, 100_000, 1_000_000]


def large(quick: bool) -> int:
    return 10_000 if quick else 100_000


def tree(files: int) -> Path:
    """100 files a folder, of 2 KB each; empty in the largest tree, which would take 4 GB."""

    def build(root: Path) -> None:
        content = b"" if files > 100_000 else b"value = 'generated'\n" * 100
        for folder in range(files // 100):
            path = root / f"src/{folder // 100}/{folder % 100}"
            path.mkdir(parents=True)
            for number in range(100):
                (path / f"{number}.py").write_bytes(content)

    return fixture(f"tree-{files}", build)


def prepare(quick: bool) -> None:
    for files in sizes(quick):
        tree(files)


def measure(quick: bool) -> Iterator[Row]:
    rounds = 3 if quick else 9
    for files in sizes(quick):
        yield from start_and_delivery(files, rounds)
    yield from claims([1000, large(quick)], 3 * rounds)
    yield from idle(large(quick), 2 if quick else 5)


@dataclass(frozen=True)
class Round:
    start_ms: float
    delivery_ms: float
    hit: bool


class Loop:
    """Edits through MCP, waits for the run ahead to end, and asks for it."""

    def __init__(self, daemon: Daemon, stack: ExitStack) -> None:
        daemon.place.write({"check.sh": CHECK, "Makefile": "test:\n\t@./check.sh\n", "edited": ""})
        # Python ToolAhead refuses a script.
        self.command = "./check.sh" if daemon.program == BINARY else "make test"
        daemon.allow(self.command)
        self.daemon, self.client = daemon, stack.enter_context(daemon.mcp())
        for _ in range(2):
            self.client.call("write_file", file_path="edited", content=str(time.time_ns()))
            self.client.call("run", command=self.command)
        self.round()

    def round(self) -> Round:
        self.daemon.wait_idle()
        runs = self.daemon.status()["stats"]["sandbox_runs"]
        edited = time.time_ns()
        self.client.call("write_file", file_path="edited", content=str(edited))
        # Polling starts late, so that it does not compete with the start.
        time.sleep(0.5)
        wait_until("a run ahead", lambda: self.daemon.status()["stats"]["sandbox_runs"] > runs)
        self.daemon.wait_idle()
        answer = self.client.call("run", command=self.command)
        started, seen = answer.text.split()
        if seen != str(edited):
            raise RuntimeError(f"a stale result: {answer}")
        return Round((int(started) - edited) / 1e6, 1000 * answer.seconds, answer.hit)


@contextmanager
def loop(files: int, *flags: str) -> Iterator[Loop]:
    with ExitStack() as stack:
        place = stack.enter_context(scratch_place(at=tree(files)))
        yield Loop(stack.enter_context(toolahead(place, *flags)), stack)


def start_and_delivery(files: int, rounds: int) -> Iterator[Row]:
    with ExitStack() as stack:
        contenders = {OURS: stack.enter_context(loop(files)).round}
        if files <= PYTHON_LIMIT:
            copy = stack.enter_context(scratch_place(copy_of=tree(files)))
            contenders[PYTHON] = Loop(stack.enter_context(python_toolahead(copy)), stack).round
        played = alternate(rounds, contenders)
    hits = ", ".join(f"{sum(it.hit for it in each)}/{rounds}" for each in played.values())
    all_hit, charted = all(it.hit for it in played[OURS]), files == PYTHON_LIMIT

    starts = {name: [it.start_ms for it in each] for name, each in played.items()}
    met = all_hit and median(starts[OURS]) <= DEBOUNCE_MS + 30
    target = f"the debounce ({DEBOUNCE_MS} ms) plus 30 ms"
    yield Row(f"Edit to start of run, {files:,} files", "ms", starts, target, met, "", charted)

    waits = {name: [it.delivery_ms for it in each] for name, each in played.items()}
    target, met, note = "15 ms or less", all_hit and median(waits[OURS]) <= 15, f"hits {hits}"
    if files == PYTHON_LIMIT:
        factor = paired_ratio(waits[PYTHON], waits[OURS])
        target, met, note = f"{target}; 20x faster", met and factor >= 20, f"{factor:.0f}x; {note}"
    name = f"Delivery of a ready result, {files:,} files"
    yield Row(name, "ms", waits, target, met, note, charted)


def claims(workspaces: list[int], rounds: int) -> Iterator[Row]:
    """`toolahead run` from start to exit. Half of the inputs lie outside, as libraries do."""
    library = fixture("library", partial(write_files, files={f"{n}.py": "" for n in range(1000)}))
    script = f"#!/bin/sh\ncat src/0/?/*.py '{library}'/*.py | wc -c\n"

    def claim(daemon: Daemon) -> float:
        daemon.place.run(BINARY, "ahead", "--wait", "--", "./inputs.sh")
        return milliseconds(lambda: daemon.place.run(BINARY, "run", "--", "./inputs.sh"))

    with ExitStack() as stack:
        daemons = {}
        for files in workspaces:
            place = stack.enter_context(scratch_place(at=tree(files)))
            place.write({"inputs.sh": script})
            daemons[f"{files:,}"] = daemon = stack.enter_context(toolahead(place))
            daemon.allow("./inputs.sh")
        samples = alternate(rounds, {size: partial(claim, it) for size, it in daemons.items()})
        all_hit = all(it.status()["stats"]["misses"] == 0 for it in daemons.values())
    for size, values in samples.items():
        growth = paired_ratio(values, samples["1,000"])
        met = all_hit and median(values) <= 15 and growth <= 1.5
        note = f"{growth:.2f}x" if all_hit else "some claims missed"
        name = f"A claim of 2,000 inputs, {size} files"
        yield Row(
            name, "ms", {OURS: values}, "15 ms or less; within 1.5x of the smallest", met, note
        )


def idle(files: int, window: float) -> Iterator[Row]:
    cpu, memory, watches = {}, {}, 0
    with loop(files) as ours, scratch_place(at=tree(files)) as place:
        ours.daemon.wait_idle()
        for entry in Path(f"/proc/{ours.daemon.pid}/fdinfo").iterdir():
            # The connection of the last status call may close meanwhile.
            with suppress(FileNotFoundError):
                watches += entry.read_text().count("inotify wd:")
        cpu[OURS], memory[OURS] = at_rest(ours.daemon, window)
        with python_toolahead(place) as theirs:
            cpu[PYTHON], memory[PYTHON] = at_rest(theirs, window)
    name = f"Idle daemon, {files:,} files"
    yield Row(f"{name}: CPU", "%", cpu, "none measurable", cpu[OURS] == [0], f"over {window} s")
    met = memory[OURS][0] <= 40
    yield Row(f"{name}: memory", "MB", memory, "40 MB or less", met, f"{watches:,} inotify watches")


def at_rest(daemon: Daemon, window: float) -> tuple[list[float], list[float]]:
    time.sleep(1)
    before = daemon.cpu_seconds()
    time.sleep(window)
    busy = (daemon.cpu_seconds() - before) / window
    resident = re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{daemon.pid}/status").read_text())
    return [100 * busy], [int(resident[0]) * 1024 / 1e6]
