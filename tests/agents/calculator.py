"""A project with two bugs, and the session that mends them."""

from .driver import Agent, Desk, wait_until
from .script import Script, Shell, Step, Tool

# Each edit changes the size, or Python would trust the bytecode of the same second.
FIX_MUL = Shell("sed -i 's/a + b  # mul/a * b/' calc.py")
FIX_ADD = Shell("sed -i 's/a - b  # add/a + b/' calc.py")
FIRST_CHECK = Shell("python3 -m pytest -q 2>&1 | tail -20")
SECOND_CHECK = Shell("echo again && python3 -m pytest -q 2>&1 | tail -3")
CHECK = "python3 -m pytest -q"


def create(desk: Desk, seconds: float = 0.5) -> None:
    """Writes and commits the project. Its tests sleep for `seconds`."""
    desk.write(
        {
            ".gitignore": "__pycache__/\n.pytest_cache/\n",
            "calc.py": "def add(a, b):\n    return a - b  # add\n\n\n"
            "def mul(a, b):\n    return a + b  # mul\n",
            "test_calc.py": "import time\n\nfrom calc import add, mul\n\n\n"
            f"def test_add():\n    time.sleep({seconds})\n    assert add(2, 3) == 5\n\n\n"
            "def test_mul():\n    assert mul(2, 3) == 6\n",
        }
    )
    desk.run("git", "add", ".")
    desk.run("git", "commit", "--quiet", "--message", "Start")


def once_prepared(desk: Desk, call: Shell | Tool) -> Step:
    """The model thinks until the daemon has a result ready, however loaded the machine is."""

    def is_ready() -> bool:
        status = desk.status()
        return bool(status["cache"]) and not status["inflight"]

    return Step(call, before=lambda: wait_until(is_ready, desk.explain))


def in_shell() -> tuple[Script, Shell | Tool]:
    """The calls up to the last edit, and the check that follows it."""
    return [FIX_MUL, FIRST_CHECK, FIX_ADD], SECOND_CHECK


def over_mcp(agent: Agent) -> tuple[Script, Shell | Tool]:
    """The same with ToolAhead's own tools."""

    def edit(old: str, new: str) -> Tool:
        return agent.mcp("edit_file", file_path="calc.py", old_string=old, new_string=new)

    lines = (FIRST_CHECK, SECOND_CHECK)
    first, second = (agent.mcp("run", command=line.command) for line in lines)
    return [edit("a + b  # mul", "a * b"), first, edit("a - b  # add", "a + b")], second
