"""What ToolAhead adds to calls that it does not speed up, and the cost of entering its sandbox."""

import json
import shlex
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median

from contenders import BINARY, Daemon, Place, python_toolahead, scratch_place, toolahead
from figures import (
    BUBBLEWRAP,
    OURS,
    PYTHON,
    WITHOUT,
    Row,
    alternate,
    milliseconds,
    paired_difference,
)

MAKEFILE = "test:\n\t@true\n"


def measure(quick: bool) -> Iterator[Row]:
    rounds = 9 if quick else 51
    with scratch_place() as place, scratch_place() as other, toolahead(place) as ours:
        with python_toolahead(other) as theirs:
            for daemon in (ours, theirs):
                daemon.place.write({"Makefile": MAKEFILE})
                daemon.place.run(daemon.program, "init", "--agent", "claude", *daemon.address)
            hooks: dict[str, Callable[[], str]] = {
                OURS: hook(ours, "PreToolUse"),
                WITHOUT: partial(place.run, "/bin/sh", "-c", "/bin/true", stdin="{}"),
                PYTHON: hook(theirs, "PreToolUse"),
            }
            yield added("A hook call", rounds, hooks, charted=True)
        yield shimmed_miss(ours, rounds)
        yield sandbox_start(ours, rounds)


def added(name: str, rounds: int, calls: dict[str, Callable[[], str]], charted: bool) -> Row:
    samples = alternate(rounds, {name: partial(milliseconds, call) for name, call in calls.items()})
    extra = paired_difference(samples[OURS], samples[WITHOUT])
    return Row(
        name, "ms", samples, "adds 5 ms or less", extra <= 5, f"adds {extra:.1f} ms", charted
    )


def hook(daemon: Daemon, event: str, **variables: str) -> Callable[[], str]:
    """Calls the hook that `init` installed, as Claude Code does for `make test`."""
    root = daemon.place.workspace
    settings = [json.loads(path.read_text()) for path in root.glob(".claude/settings*.json")]
    groups = [group for each in settings for group in each.get("hooks", {}).get(event, [])]
    payload = {
        "hook_event_name": event,
        "session_id": "bench",
        "cwd": str(root),
        "tool_name": "Bash",
        "tool_input": {"command": "make test"},
        "tool_use_id": "call",
    }
    place = Place(root, {**daemon.place.env, "CLAUDE_PROJECT_DIR": str(root), **variables})
    command = groups[0]["hooks"][0]["command"]
    return partial(place.run, "/bin/sh", "-c", command, stdin=json.dumps(payload))


def shimmed_miss(daemon: Daemon, rounds: int) -> Row:
    """Loading the shim counts too, since each of the agent's commands gets a new shell."""
    place = daemon.place
    shim = f"{place.env['HOME']}/claude-env"
    hook(daemon, "SessionStart", CLAUDE_ENV_FILE=shim)()
    hook(daemon, "PreToolUse")()
    calls: dict[str, Callable[[], str]] = {
        OURS: partial(place.run, "bash", "-c", f". {shlex.quote(shim)}; eval 'make test'; :"),
        WITHOUT: partial(place.run, "bash", "-c", "eval 'make test'; :"),
    }
    row = added("A shimmed miss (an empty `make test`)", rounds, calls, charted=False)
    if (misses := daemon.status()["stats"]["misses"]) < rounds:
        raise RuntimeError(f"only {misses} of {rounds} calls were misses that reached the daemon")
    return row


def sandbox_start(daemon: Daemon, rounds: int) -> Row:
    place, root = daemon.place, str(daemon.place.workspace)
    daemon.allow("/bin/true")
    bubblewrap = [shutil.which("bwrap") or "bwrap", "--unshare-all", "--die-with-parent"]
    bubblewrap += ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp"]
    bubblewrap += ["--bind", root, root, "--cap-drop", "ALL", "--new-session", "/bin/true"]

    def ours() -> float:
        took = milliseconds(lambda: place.run(BINARY, "ahead", "--wait", "--", "/bin/true"))
        # Uses the result up, so that the next round starts a sandbox again.
        place.run(BINARY, "run", "--", "/bin/true")
        return took

    runs = daemon.status()["stats"]["sandbox_runs"]
    samples = alternate(
        rounds,
        {
            OURS: ours,
            BUBBLEWRAP: lambda: milliseconds(lambda: place.run(*bubblewrap)),
            WITHOUT: lambda: milliseconds(lambda: place.run("/bin/true")),
        },
    )
    if daemon.status()["stats"]["sandbox_runs"] < runs + rounds:
        raise RuntimeError("some rounds started no sandbox")
    met = median(samples[OURS]) <= median(samples[BUBBLEWRAP])
    name = "Sandbox start to end, for `true`"
    return Row(
        name, "ms", samples, "no slower than bubblewrap", met, "bubblewrap has no overlay or trace"
    )
