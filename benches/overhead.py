"""What ToolAhead adds to calls that it does not speed up, and the cost of entering its sandbox."""

import json
import shlex
import shutil
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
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
    # Its command is repeated with no edit between, so a guess would take the spare.
    with scratch_place() as place:
        unguessing = replace(place, env={**place.env, "PREFETCH_MAX_EXPENSIVE": "0"})
        with toolahead(unguessing) as ours:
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
    wrapped = "&& eval 'make test' < /dev/null && pwd -P >| /dev/null"
    calls: dict[str, Callable[[], str]] = {
        OURS: partial(place.run, "bash", "-c", f". {shlex.quote(shim)} {wrapped}"),
        WITHOUT: partial(place.run, "bash", "-c", f": {wrapped}"),
    }
    row = added("A shimmed miss (an empty `make test`)", rounds, calls, charted=False)
    if (misses := daemon.status()["stats"]["misses"]) < rounds:
        raise RuntimeError(f"only {misses} of {rounds} calls were misses that reached the daemon")
    return row


def sandbox_start(daemon: Daemon, rounds: int) -> Row:
    """From launching the contender's command line until the command reads the clock."""
    place, root = daemon.place, str(daemon.place.workspace)
    clock = ["/bin/date", "+%s%N"]
    daemon.allow(shlex.join(clock))
    bubblewrap = [shutil.which("bwrap") or "bwrap", "--unshare-all", "--die-with-parent"]
    bubblewrap += ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp"]
    bubblewrap += ["--bind", root, root, "--cap-drop", "ALL", "--new-session"]

    def until_started(run: Callable[[], str]) -> float:
        # Lets the kernel finish removing the last round's namespaces.
        time.sleep(0.05)
        asked = time.time_ns()
        return (int(run()) - asked) / 1e6

    def ours() -> str:
        place.run(BINARY, "ahead", "--wait", "--", *clock)
        return place.run(BINARY, "run", "--", *clock)

    runs = {
        OURS: ours,
        BUBBLEWRAP: lambda: place.run(*bubblewrap, *clock),
        WITHOUT: lambda: place.run(*clock),
    }
    hits = daemon.status()["stats"]["hits"]
    samples = alternate(rounds, {name: partial(until_started, run) for name, run in runs.items()})
    if daemon.status()["stats"]["hits"] < hits + rounds:
        raise RuntimeError("in some rounds the clock was not read in the sandbox")
    met = median(samples[OURS]) <= median(samples[BUBBLEWRAP])
    return Row("Sandbox start", "ms", samples, "no slower than bubblewrap", met)
