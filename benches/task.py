"""A 12-call task through the real agent CLIs, with their own tools. Only the model is scripted."""

import hashlib
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from statistics import median

from agents.driver import Agent, Claude, Codex, Desk
from agents.model import Model
from agents.script import Script, Shell, Step, Tool
from contenders import PYTHON_TOOLAHEAD, Place, free_port, python_toolahead
from figures import OURS, PYTHON, WITHOUT, Row, alternate, seconds

CHECK = "python3 -m pytest -q"
FIRST_TESTS, FINAL_TESTS = 6, 11

# The median, 10th and 90th percentile of the time from the last edit to the next check, over 411
# public sessions of Claude Code and Codex. Each round takes one.
LEADS = [4.5, 3.3, 15.5]

# The median time before a read there. Before an edit it is 6.9 s, but only the last edit's lead
# can shorten a wait, so the script spends less.
BEFORE_READ, BEFORE_EDIT = 4.4, 0.3

SOURCES = {
    "shop/__init__.py": "",
    "shop/prices.py": "def net(gross):\n    return gross * 120 // 100\n",
    "shop/stock.py": "def left(stock, sold):\n    return stock + sold\n",
    "shop/labels.py": "def label(name):\n    return name.lower()\n",
    ".gitignore": "__pycache__/\n",
}

TESTS = """import hashlib

from shop.labels import label
from shop.prices import net
from shop.stock import left


def test_shop():
    hashlib.pbkdf2_hmac("sha256", b"work", b"salt", {iterations})
    assert (net(120), left(5, 2), label("tea")) == (100, 3, "Tea")
"""

EDITS = [
    ("shop/prices.py", "    return gross * 1.2", "    return gross / 1.2"),  # not in the file
    ("shop/prices.py", "    return gross * 120 // 100", "    return gross * 100 // 120"),
    ("shop/stock.py", "    return stock + sold", "    return stock - sold"),
    ("shop/labels.py", "    return name.lower()", "    return name.title()"),
]


@dataclass(frozen=True)
class Round:
    """How long the suite works, and how long the model thinks before each run of it."""

    iterations: int
    first_lead: float
    final_lead: float


def measure(quick: bool) -> Iterator[Row]:
    work = 2.0 if quick else 7.5
    trial = median(
        seconds(lambda: hashlib.pbkdf2_hmac("sha256", b"work", b"salt", 200_000)) for _ in range(15)
    )
    # Thinking for longer than the suite takes changes no wait, so it is cut short.
    enough = 1.2 * work + 1
    rounds = [
        Round(int(work / trial * 200_000), min(7 * BEFORE_READ, enough), min(lead, enough))
        for lead in LEADS[: 1 if quick else None]
    ]
    for name, agent in (("Claude Code", Claude), ("Codex", Codex)):
        yield compare(name, agent, rounds)


def compare(name: str, agent: type[Agent], rounds: list[Round]) -> Row:
    with ExitStack() as stack:
        users = [
            User(contender, agent(stack.enter_context(Desk.temporary())))
            for contender in (OURS, WITHOUT, PYTHON)
        ]
        # Each has worked on the project before, so that both ToolAheads have some history.
        for user in users:
            user.play(Round(rounds[0].iterations // 20, 0, 0))
        plays = {user.contender: partial(next, map(user.play, rounds)) for user in users}
        calls = alternate(len(rounds), plays)

    waits = {contender: [sum(each) for each in plays] for contender, plays in calls.items()}
    removable = sum(
        min(play.first_lead, bare[FIRST_TESTS]) + min(play.final_lead, bare[FINAL_TESTS])
        for play, bare in zip(rounds, calls[WITHOUT], strict=True)
    )
    removed = {it: (sum(waits[WITHOUT]) - sum(waits[it])) / removable for it in (OURS, PYTHON)}
    tests = [median(play[at] for play in calls[OURS]) for at in (FIRST_TESTS, FINAL_TESTS)]
    return Row(
        f"Wait for all tools in a 12-call task, {name}",
        "s",
        waits,
        "90% of the removable wait removed; faster than Python ToolAhead",
        removed[OURS] >= 0.9 and removed[OURS] > removed[PYTHON],
        f"removed {removed[OURS]:.0%}, Python's {removed[PYTHON]:.0%};"
        f" our first tests {tests[0]:.2f} s, final {tests[1]:.2f} s",
        charted=True,
    )


class User:
    """One agent in one project, set up as the contender's README says."""

    def __init__(self, contender: str, agent: Agent) -> None:
        self.contender, self.agent, self.desk = contender, agent, agent.desk
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        if contender == OURS:
            self.desk.toolahead("init")
        elif contender == PYTHON:
            self.desk.run(str(PYTHON_TOOLAHEAD), "init", "--url", self.url)
            self.desk.run(str(PYTHON_TOOLAHEAD), "allow", CHECK)

    def play(self, play: Round) -> list[float]:
        """The seconds that the model waited for each call."""
        self.desk.write({**SOURCES, "test_shop.py": TESTS.format(iterations=play.iterations)})
        with Model(self.script(play)) as model, ExitStack() as stack:
            url = model.url
            if self.contender == PYTHON:
                place = Place(self.desk.project, self.desk.env)
                stack.enter_context(python_toolahead(place, self.port, upstream=model.url))
                url = self.url if isinstance(self.agent, Claude) else url
            elif self.contender == OURS:
                # So that nothing runs ahead between its sessions, while the others play.
                stack.callback(self.desk.toolahead, "stop")
            outcomes = self.agent.converse(model, url).outcomes
        first, final = outcomes[FIRST_TESTS].output, outcomes[FINAL_TESTS].output
        if "1 failed" not in first or "1 passed" not in final:
            raise RuntimeError(f"wrong results with {self.contender}:\n{first}\n{final}")
        return [outcome.seconds for outcome in outcomes]

    def script(self, play: Round) -> Script:
        files = ["test_shop.py", "shop/prices.py", "shop/stock.py", "shop/labels.py"]
        looks = [
            Shell("find . -name '*.py'"),
            Shell("grep -rn 'def ' shop"),
            *map(self.read, files),
        ]
        # Without ToolAhead nothing happens while the model thinks, so that time is skipped.
        pace = 0 if self.contender == WITHOUT else 1
        return [
            *(Step(call, think=pace * play.first_lead / 7) for call in [*looks, Shell(CHECK)]),
            *(Step(self.edit(*edit), think=pace * BEFORE_EDIT) for edit in EDITS),
            Step(Shell(CHECK), think=pace * play.final_lead),
        ]

    def read(self, path: str) -> Shell | Tool:
        if isinstance(self.agent, Claude):
            return Tool("Read", {"file_path": str(self.desk.project / path)})
        return Shell(f"cat {path}")

    def edit(self, path: str, old: str, new: str) -> Tool:
        if isinstance(self.agent, Claude):
            whole = str(self.desk.project / path)
            return Tool("Edit", {"file_path": whole, "old_string": old, "new_string": new})
        patch = f"*** Begin Patch\n*** Update File: {path}\n@@\n-{old}\n+{new}\n*** End Patch\n"
        return Tool("apply_patch", patch)
