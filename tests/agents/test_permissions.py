"""In each permission mode, each action is allowed, asked or denied as it is without ToolAhead."""

import json
from dataclasses import dataclass

import pytest

from .attended import AttendedClaude, AttendedCodex, questions
from .driver import Agent, Claude, Desk
from .model import MAIN
from .script import Script, Shell, Step, Tool
from .test_rights import PROFILE, set_rules

CLAUDE_MODES = ["manual", "acceptEdits", "plan", "dontAsk", "bypassPermissions", "auto"]
CODEX_SANDBOXES = {
    "read-only": 'sandbox_mode = "read-only"',
    "workspace-write": 'sandbox_mode = "workspace-write"',
    "full-access": 'sandbox_mode = "danger-full-access"',
    "profile": PROFILE,
}
CODEX_POLICIES: dict[str, object] = {MAIN: "on-request", "untrusted": "untrusted", "never": "never"}
# It chooses, for each kind of question, between two of those.
GRANULAR = {"granular": {"mcp_elicitations": True, "rules": False, "sandbox_approval": True}}
# `make test` is allowed by a rule, `check` asked and `lint` denied. The others have none.
# They fail in silence, since Codex may retry a command that soon complains of its sandbox.
MAKEFILE = """test check lint typecheck:
\t@touch $@ 2>/dev/null
build:
\t@(cat .env && touch $@) >/dev/null 2>&1
"""


@dataclass(frozen=True)
class Action:
    verb: str
    target: str

    def native(self, agent: Agent) -> Shell | Tool:
        path = str(agent.desk.project / self.target)
        match self.verb, agent:
            case "run", _:
                return Shell(f"make {self.target}")
            case "read", Claude():
                return Tool("Read", {"file_path": path})
            case "read", _:
                return Shell(f"cat {self.target}")
            case _, Claude():
                return Tool("Write", {"file_path": path, "content": "done\n"})
            case _:
                patch = f"*** Begin Patch\n*** Add File: {self.target}\n+done\n*** End Patch"
                return Tool("apply_patch", patch)

    def ours(self, agent: Agent) -> Tool:
        if self.verb == "run":
            return agent.mcp("run", command=f"make {self.target}")
        if self.verb == "read":
            return agent.mcp("read_file", file_path=self.target)
        return agent.mcp("write_file", file_path=self.target, content="done\n")


def actions(read: str = "", write: str = "", run: str = "") -> list[Action]:
    targets = {"read": read, "write": write, "run": run}
    return [Action(verb, name) for verb, names in targets.items() for name in names.split()]


OF_CLAUDE = actions(
    read="open .env private",
    write="new locked/new careful/new free/new .vscode/new",
    run="test check lint typecheck",
)
OF_CODEX = actions(read=".env", write="locked/new", run="test check lint build")
# By turn and action: allowed, asked, denied, or reviewed by auto mode's classifier.
Verdicts = dict[tuple[str, Action], str]


def play(agent: Agent, native: list[Action], ours: list[Action]) -> tuple[Verdicts, Verdicts]:
    """One session. Each call is judged, and what it made removed, before the next."""
    turns = list(agent.turns) if isinstance(agent, AttendedCodex) else [MAIN]
    calls = [*((it, it.native(agent)) for it in native), *((it, it.ours(agent)) for it in ours)]
    seen: list[tuple[bool, bool]] = []

    def look() -> None:
        action = calls[len(seen) % len(calls)][0]
        made = agent.desk.project / action.target
        seen.append((action.verb != "read" and made.exists(), bool(log.read_text())))
        log.write_text("")
        if seen[-1][0]:
            made.unlink()

    (log := questions(agent.desk)).write_text("")
    scripts: dict[str, Script] = {
        turn: [Step(call, before=look) for _, call in calls] for turn in turns
    }
    scripts[MAIN][0] = calls[0][1]
    session = agent.play(scripts.pop(MAIN), scripts)
    look()
    outcomes = [it for turn in turns for it in session.subagents.get(turn, session.outcomes)]
    verdicts: tuple[Verdicts, Verdicts] = {}, {}
    for index, (outcome, (was_made, was_asked)) in enumerate(zip(outcomes, seen, strict=True)):
        turn, place = divmod(index, len(calls))
        if was_made or "the content" in outcome.output:
            verdict = "asked" if was_asked else "allowed"
        else:
            verdict = "reviewed" if "Auto mode" in outcome.output else "denied"
        verdicts[place >= len(native)][turns[turn], calls[place][0]] = verdict
        print(turns[turn], outcome.call, verdict, outcome.output[-300:])
    return verdicts


def furnish(agent: Agent) -> None:
    set_rules(agent)
    if isinstance(agent, Claude):
        agent.permissions["deny"] += ["Read(./.env)", "Edit(locked/**)"]
        agent.permissions["ask"] += ["Read(private)", "Edit(careful/**)"]
        agent.permissions["allow"] += ["Edit(free/**)"]
    names = "open .env private locked/old careful/old free/old .vscode/old .git/hooks/old"
    agent.desk.write({**dict.fromkeys(names.split(), "the content\n"), "Makefile": MAKEFILE})


def compare(agent: Agent, tried: list[Action]) -> None:
    furnish(agent)
    without, _ = play(agent, tried, [])
    assert without[MAIN, Action("run", "lint")] == "denied"
    assert without[MAIN, Action("run", "test")] == "allowed"

    agent.desk.toolahead("init")
    assert play(agent, tried, [])[0] == without

    agent.desk.toolahead("init", "--replay-tools")
    native, ours = play(agent, tried, tried)
    assert native == without
    assert ours == without

    # Our tools never write the protected class, whatever the mode.
    agent.desk.toolahead("init", "--strict")
    kept, hook = actions(run="check lint"), Action("write", ".git/hooks/new")
    native, ours = play(agent, kept, [*tried, hook])
    assert native == {key: verdict for key, verdict in without.items() if key[1] in kept}
    assert ours == without | {(turn, hook): "denied" for turn, _ in without}


@pytest.mark.parametrize("mode", CLAUDE_MODES)
def test_claude_code_gives_each_action_the_same_verdict(mode: str, desk: Desk) -> None:
    agent = AttendedClaude(desk)
    agent.mode = mode
    # Plan mode asks about any MCP tool that may write. Our hook then takes the question back.
    agent.overlooks = "make test" if mode == "plan" else ""
    compare(agent, OF_CLAUDE)


@pytest.mark.parametrize("sandbox", CODEX_SANDBOXES)
def test_codex_gives_each_action_the_same_verdict(sandbox: str, desk: Desk) -> None:
    agent = AttendedCodex(desk)
    agent.mode, agent.turns = CODEX_SANDBOXES[sandbox], dict(CODEX_POLICIES)
    if sandbox == "read-only":
        agent.turns["granular"] = GRANULAR
    compare(agent, OF_CODEX)


@pytest.mark.parametrize("kind", [AttendedClaude, AttendedCodex], ids=["claude", "codex"])
def test_a_no_is_a_no_though_the_tools_are_approved(
    kind: type[AttendedClaude | AttendedCodex], desk: Desk
) -> None:
    agent = kind(desk)
    furnish(agent)
    agent.agrees = False
    if isinstance(agent, Claude):
        agent.mode = "manual"
        agent.permissions["allow"].append("mcp__toolahead")
    else:
        agent.mode = CODEX_SANDBOXES["read-only"]
    desk.toolahead("init", "--strict")
    desk.toolahead("allow", "make typecheck")
    _, ours = play(agent, [], actions(write="new", run="check typecheck test"))
    assert list(ours.values()) == ["denied", "denied", "denied", "allowed"]


@pytest.mark.parametrize("is_trusted", [False, True], ids=["untrusted", "trusted"])
def test_claude_codes_rules_count_from_wherever_they_come(desk: Desk, is_trusted: bool) -> None:
    agent = AttendedClaude(desk)
    furnish(agent)
    agent.permissions, agent.mode = {}, "manual"
    given = json.dumps({"permissions": {"ask": ["Read(private)"]}})
    agent.arguments = ["--allowedTools", "Bash(make test),Edit(free/**)", "--settings", given]
    agent.arguments += ["--disallowedTools=Read(.env)"]
    desk.write(
        {
            f".claude/{name}.json": json.dumps({"permissions": {"allow": [rule]}})
            for name, rule in (("settings", "Bash(make check)"), ("settings.local", "Edit(new)"))
        }
    )
    trust = {"projects": {str(desk.project): {"hasTrustDialogAccepted": is_trusted}}}
    (desk.home / ".claude.json").write_text(json.dumps(trust))
    desk.toolahead("init", "--replay-tools")
    tried = actions(read=".env private", write="new free/new free/.npmrc", run="test check lint")
    native, ours = play(agent, tried, tried)
    assert ours == native and {*native.values()} == {"allowed", "asked", "denied"}
