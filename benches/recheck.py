"""The wait for the second check of a first session, after nothing but `toolahead init`."""

from collections.abc import Iterator
from functools import partial
from statistics import median

from agents import calculator
from agents.driver import Agent, Claude, Codex, Desk
from agents.script import Step
from figures import OURS, Row, alternate

SUITE_SECONDS, THINKING_SECONDS = 3, 4
MODES = ("own shell", "own sandbox", "init --strict")


def share_of_first_wait(kind: type[Agent], mode: str) -> float:
    with Desk.temporary() as desk:
        agent = kind(desk, sandbox=mode == "own sandbox")
        calculator.create(desk, SUITE_SECONDS)
        if mode == "init --strict":
            desk.toolahead("init", "--strict")
            before, check = calculator.over_mcp(agent)
        else:
            desk.toolahead("init")
            before, check = calculator.in_shell()
        _, first, _, second = agent.play([*before, Step(check, think=THINKING_SECONDS)]).outcomes
        if "1 failed" not in first.output or "2 passed" not in second.output:
            raise RuntimeError(f"wrong results: {first}, {second}")
        return 100 * second.seconds / first.seconds


def measure(quick: bool) -> Iterator[Row]:
    for name, kind in (("Claude Code", Claude), ("Codex", Codex)):
        for mode in MODES:
            samples = alternate(1 if quick else 5, {OURS: partial(share_of_first_wait, kind, mode)})
            yield Row(
                f"Second check's wait as a share of the first's: {name}, {mode}",
                "%",
                samples,
                target="under 20%",
                met=median(samples[OURS]) < 20,
                note=f"a {SUITE_SECONDS} s suite and {THINKING_SECONDS} s of thinking",
            )
