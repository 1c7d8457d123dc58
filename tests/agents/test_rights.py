"""What the agent's rules and sandbox allow, ask or deny stays exactly so."""

import json
import re

from .calculator import once_prepared
from .driver import Agent, Claude, Codex, Desk, wait_until
from .script import Script, Shell, Step, Tool

TARGETS = {"test": "allow", "check": "ask", "lint": "deny", "typecheck": None}
EDIT = Shell("touch source")
PROFILE = """
default_permissions = "mine"
permissions.mine.extends = ":workspace"
permissions.mine.filesystem.":workspace_roots" = { ".env" = "deny", "locked" = "read" }
"""


def set_rules(agent: Agent) -> None:
    rules = {target: rule for target, rule in TARGETS.items() if rule}
    if isinstance(agent, Claude):
        agent.permissions = {rule: [f"Bash(make {target}:*)"] for target, rule in rules.items()}
        agent.permissions["allow"].append("Bash(touch:*)")
        return
    decisions = {"allow": "allow", "ask": "prompt", "deny": "forbidden"}
    file = agent.desk.home / ".codex/rules/default.rules"
    file.parent.mkdir(parents=True)
    file.write_text(
        "".join(
            f'prefix_rule(pattern=["make", "{target}"], decision="{decisions[rule]}")\n'
            for target, rule in rules.items()
        )
    )


def test_rules_give_the_same_outcomes(agent: Agent, desk: Desk) -> None:
    agent.sandbox = isinstance(agent, Codex)
    set_rules(agent)
    recipe = "@sleep 0.5; cat source; echo $@ ran; echo $@ >>log"
    desk.write({"Makefile": f"{' '.join(TARGETS)}:\n\t{recipe}\n"})
    others = [Shell(f"make {target}") for target in TARGETS if target != "test"]
    test = Shell("make test")

    def observe(last: Shell | Step) -> tuple[list[tuple[str, bool]], list[str]]:
        (log := desk.project / "log").write_text("")
        script: Script = [
            EDIT,
            *others,
            EDIT,
            *others,
            EDIT,
            test,
            EDIT,
            test,
            EDIT,
            last,
        ]
        seen = agent.play(script).outcomes
        untimed = [(re.sub(r"Wall time.*", "", one.output), one.is_error) for one in seen]
        return untimed, log.read_text().split()

    without = observe(test)
    assert "test" in without[1] and not {"check", "lint"} & set(without[1])
    desk.toolahead("init")
    assert observe(once_prepared(desk, test)) == without
    assert desk.hits() >= 1, desk.explain()
    assert not re.search("make.{1,4}(check|lint)", json.dumps(desk.status()))


def test_a_repository_cannot_approve_its_own_command(agent: Agent, desk: Desk) -> None:
    set_rules(agent)
    desk.write(
        {
            ".prefetch-replay.json": '{"commands": ["make lint"]}',
            "Makefile": "lint:\n\ttouch ran\n",
        }
    )
    desk.toolahead("init")
    outcomes = agent.play([EDIT, Shell("make lint"), EDIT, Step(Shell("make lint"), think=0.5)])
    assert outcomes.outcomes[1].is_error and outcomes.outcomes[3].is_error
    assert not (desk.project / "ran").exists()
    assert desk.status()["stats"]["sandbox_runs"] == 0


def test_a_replay_writes_nothing_that_the_agents_sandbox_forbids(agent: Agent, desk: Desk) -> None:
    agent.sandbox = True
    cache = desk.home / ".cache"
    cache.mkdir()
    desk.write({"Makefile": f"test:\n\t@sleep 0.5; cat source; touch {cache}/made\n"})
    desk.toolahead("init")
    test = Shell("make test")
    outcomes = agent.play([EDIT, test, EDIT, once_prepared(desk, test)]).outcomes
    assert all("Read-only file system" in outcomes[n].output for n in (1, 3)), outcomes
    assert ((cache / "made").exists(), desk.hits()) == (False, 0)


def test_no_run_ahead_reads_what_the_agents_sandbox_hides(agent: Agent, desk: Desk) -> None:
    agent.sandbox = True
    if isinstance(agent, Claude):
        agent.permissions["deny"] = ["Read(./.env)"]
    elif isinstance(agent, Codex):
        agent.mode = PROFILE
    desk.write({".env": "hunter2\n", "Makefile": "test:\n\t@sleep 0.5; cat source .env\n"})
    # Codex fails to start now and then if a folder that its profile names is missing.
    desk.write({"locked/kept": ""})
    desk.toolahead("init")

    def was_refused() -> bool:
        logs = desk.home.glob(".toolahead/projects/*/audit.jsonl")
        return any("it read a secret" in log.read_text() for log in logs)

    search = Shell("grep -rsl -D skip hunter2 ~/.toolahead/run/; echo done")
    look = Step(search, before=lambda: wait_until(was_refused, desk.explain))
    outcomes = agent.play([EDIT, Shell("make test"), EDIT, look]).outcomes
    assert outcomes[3].output.strip() == "done", outcomes


def test_strict_mode_hides_the_native_edit_until_it_is_left(agent: Agent, desk: Desk) -> None:
    made = desk.project / "made.txt"
    edit = Tool("Write", {"file_path": str(made), "content": "text"})
    if isinstance(agent, Codex):
        edit = Tool(
            "apply_patch",
            "*** Begin Patch\n*** Add File: made.txt\n+text\n*** End Patch",
        )
    desk.toolahead("init", "--strict")
    refused = agent.play([edit]).outcomes[0]
    assert refused.is_error and not made.exists()
    assert isinstance(agent, Claude) or "mcp__toolahead__edit_file" in refused.output
    desk.toolahead("init")
    agent.play([edit])
    assert made.exists()
