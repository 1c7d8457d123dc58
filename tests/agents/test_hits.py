"""After `toolahead init` alone, the second check of the first session is replayed."""

import shutil

import pytest

from . import calculator
from .calculator import CHECK, FIX_ADD, FIX_MUL, once_prepared
from .driver import Agent, Claude, Codex, Desk, Gemini, wait_until
from .model import prompt_for
from .script import Script, Shell, Step, Tool


def mend(agent: Agent, session: tuple[Script, Shell | Tool]) -> None:
    before, check = session
    outcomes = agent.play([*before, once_prepared(agent.desk, check)]).outcomes
    assert "1 failed, 1 passed" in outcomes[1].output, outcomes
    assert "again\n" in outcomes[3].output and "2 passed" in outcomes[3].output, outcomes
    assert agent.desk.hits() == 1, agent.desk.explain()


@pytest.mark.parametrize("sandbox", [False, True], ids=["open", "sandboxed"])
@pytest.mark.parametrize("shell", ["bash", "zsh"])
def test_in_the_agents_shell(agent: Agent, desk: Desk, shell: str, sandbox: bool) -> None:
    agent.sandbox = sandbox
    desk.env["SHELL"] = str(shutil.which(shell))
    probe = Shell('echo "${ZSH_VERSION:+zsh}${BASH_VERSION:+bash}"; touch ~/outside')
    seen = agent.play([probe]).outcomes[0].output
    assert (seen.split().count(shell), (desk.home / "outside").exists()) == (
        1,
        not sandbox,
    ), seen
    calculator.create(desk)
    desk.toolahead("init")
    mend(agent, calculator.in_shell())


def test_over_mcp(agent: Agent, desk: Desk) -> None:
    calculator.create(desk)
    desk.toolahead("init", "--strict")
    mend(agent, calculator.over_mcp(agent))


def test_gemini_over_mcp(desk: Desk) -> None:
    calculator.create(desk)
    desk.toolahead("init", "--agent", "gemini", "--replay-tools")
    agent = Gemini(desk)
    before, check = calculator.over_mcp(agent)
    change = {"instruction": "Mend add", "old_string": "a - b  # add", "new_string": "a + b"}
    mend(
        agent,
        ([*before[:2], Tool("replace", {"file_path": "calc.py", **change})], check),
    )
    tools = [call["tool"] for call in desk.status()["latency"]["recent_tools"]]
    assert tools.count("edit") == 2  # the second is known through the hook alone


def test_after_an_edit_with_the_agents_own_tool(agent: Agent, desk: Desk) -> None:
    calculator.create(desk)
    desk.toolahead("init")
    before, check = calculator.in_shell()
    if isinstance(agent, Codex):
        patch = "*** Update File: calc.py\n@@\n-    return a - b  # add\n+    return a + b\n"
        edit = Tool("apply_patch", f"*** Begin Patch\n{patch}*** End Patch\n")
    else:
        path = str(desk.project / "calc.py")
        before[0] = Tool("Read", {"file_path": path})
        desk.run("sh", "-c", FIX_MUL.command)
        edit = Tool(
            "Edit", {"file_path": path, "old_string": "a - b  # add", "new_string": "a + b"}
        )
    mend(agent, ([*before[:2], edit], check))


@pytest.mark.parametrize("sandbox", [False, True], ids=["open", "sandboxed"])
def test_a_later_session_hits_with_its_first_check(agent: Agent, desk: Desk, sandbox: bool) -> None:
    agent.sandbox = sandbox
    calculator.create(desk)
    desk.toolahead("init")
    agent.play([FIX_MUL, Shell(CHECK)])
    desk.toolahead("stop")
    outcomes = agent.play([FIX_ADD, once_prepared(desk, Shell(CHECK))]).outcomes
    assert "2 passed" in outcomes[1].output
    assert desk.hits() == 1, desk.explain()


def test_a_subagent_in_a_worktree_has_a_daemon_of_its_own(desk: Desk) -> None:
    calculator.create(desk)
    desk.toolahead("init")
    hits: list[int] = []

    def ready() -> None:
        (tree,) = desk.project.glob(".claude/worktrees/*")
        wait_until(lambda: desk.status(tree)["cache"], desk.explain)

    def count() -> None:
        hits.extend(desk.hits(tree) for tree in desk.project.glob(".claude/worktrees/*"))

    work: Script = [FIX_MUL, Shell(CHECK), FIX_ADD, Step(Shell(CHECK), before=ready)]
    task = {
        "description": "Mend",
        "prompt": prompt_for("helper"),
        "isolation": "worktree",
    }
    session = Claude(desk).play(
        [Tool("Agent", {**task, "run_in_background": False}), Shell(CHECK)],
        {"helper": [*work, Step(Shell("true"), before=count)]},
    )
    assert "2 passed" in session.subagents["helper"][3].output
    assert "2 failed" in session.outcomes[1].output
    assert (hits, desk.hits()) == ([1], 0)


def test_a_new_worktree_hits_with_its_first_check(agent: Agent, desk: Desk) -> None:
    calculator.create(desk)
    desk.toolahead("init")
    tree = desk.project / ".worktrees/next"
    inside = {"workdir": str(tree)} if isinstance(agent, Codex) else {}

    def ready() -> None:
        wait_until(lambda: desk.status(tree)["cache"], desk.explain)

    outcomes = agent.play(
        [
            FIX_MUL,
            Shell(CHECK),
            Shell("git worktree add -q .worktrees/next && cd .worktrees/next"),
            Shell(f"{FIX_MUL.command} && {FIX_ADD.command}", inside),
            Step(Shell(CHECK, inside), before=ready),
        ]
    ).outcomes
    assert "2 passed" in outcomes[4].output
    assert desk.hits(tree) == 1, desk.explain()


def test_a_codex_subagent_shares_the_sessions_shim(desk: Desk) -> None:
    calculator.create(desk)
    desk.toolahead("init")
    task = {"task_name": "helper", "message": prompt_for("helper"), "fork_turns": "none"}
    before, check = calculator.in_shell()
    session = Codex(desk).play(
        [
            Tool("spawn_agent", task, namespace="collaboration"),
            Tool("wait_agent", {"timeout_ms": 120_000}, namespace="collaboration"),
        ],
        {"helper": [*before, once_prepared(desk, check)]},
    )
    assert "2 passed" in session.subagents["helper"][3].output
    assert desk.hits() == 1, desk.explain()


def test_with_strict_tools_and_the_agents_own_shell(agent: Agent, desk: Desk) -> None:
    calculator.create(desk)
    desk.toolahead("init", "--strict")
    (first_edit, _, second_edit), _ = calculator.over_mcp(agent)
    mend(agent, ([first_edit, calculator.FIRST_CHECK, second_edit], calculator.SECOND_CHECK))
