"""Runs a real agent CLI with an empty environment, a scratch HOME, a dummy key and no network.

isolate()
with Desk.temporary() as desk:
    desk.toolahead("init")
    session = Claude(desk).play([Shell("ls"), Step(Shell("make test"), think=4)])
    print(session.outcomes[1].output, session.outcomes[1].seconds)
"""

import fcntl
import json
import os
import shlex
import shutil
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from .model import MAIN, Model, prompt_for
from .script import Outcome, Script, Shell, Step, Tool

REPOSITORY = Path(__file__).resolve().parents[2]
TOOLS = Path(os.environ.get("TOOLAHEAD_TEST_TOOLS", REPOSITORY / "target/tools")) / "agents"
BINARY = Path(os.environ.get("TOOLAHEAD_BIN", REPOSITORY / "target/release/toolahead")).resolve()
PATIENCE = 120.0


def is_isolated() -> bool:
    """Whether loopback is the only route out of this network namespace."""
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    return os.environ.get("TOOLAHEAD_TEST_NETWORK") == "loopback" and not routes


def isolate() -> None:
    """Starts this program again in a network namespace of its own. Call it first."""
    if os.environ.get("TOOLAHEAD_TEST_NETWORK") != "loopback":
        user = [] if os.geteuid() == 0 else ["--map-root-user"]
        environment = {**os.environ, "TOOLAHEAD_TEST_NETWORK": "loopback"}
        command = ["unshare", "--net", *user, sys.executable, *sys.orig_argv[1:]]
        os.execvpe(command[0], command, environment)
    set_flags, up = 0x8914, 0x1
    with socket.socket() as handle:
        fcntl.ioctl(handle, set_flags, struct.pack("16sH22x", b"lo", up))


def wait_until(condition: Callable[[], object], explain: Callable[[], str]) -> None:
    deadline = time.monotonic() + float(os.environ.get("TOOLAHEAD_TEST_PATIENCE", "60"))
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(explain())
        time.sleep(0.1)


def installed(pattern: str) -> Path:
    for path in TOOLS.glob(pattern):
        return path
    raise FileNotFoundError(f"{TOOLS / pattern} is missing: run scripts/install-agents.sh")


class Desk:
    """A user's machine in one folder: a home, a git project, and toolahead and pytest on PATH."""

    def __init__(self, root: Path) -> None:
        self.home, self.project, self.bin = (
            root / "home",
            root / "project",
            root / "bin",
        )
        for folder in (self.home, self.project, self.bin, root / "tmp"):
            folder.mkdir()
        # A link that a test can take away, as an uninstall would.
        (self.bin / "toolahead").symlink_to(BINARY)
        if node := shutil.which("node"):
            (self.bin / "node").symlink_to(node)
        path = f"{self.bin}:{installed('venv/bin')}:/usr/bin:/bin"
        self.env = {
            "HOME": str(self.home),
            "TMPDIR": str(root / "tmp"),
            "PATH": path,
            "TOOLAHEAD_GIVE_WAY": "0",
            "LANG": "C.UTF-8",
            "SHELL": "/bin/bash",
        }
        # Codex takes PATH from a login shell, where /etc/profile resets it.
        for profile in (".bash_profile", ".zprofile"):
            (self.home / profile).write_text(f"export PATH={shlex.quote(path)}\n")
        (self.home / ".gitconfig").write_text("[user]\nname = test\nemail = test@example.com\n")
        self.run("git", "init", "--quiet")

    @classmethod
    @contextmanager
    def temporary(cls) -> Iterator[Self]:
        # Not below /tmp, which Codex's sandbox leaves writable, unlike a real home.
        with tempfile.TemporaryDirectory(prefix="desk", dir="/var/tmp") as root:
            desk = cls(Path(root).resolve())
            try:
                yield desk
            finally:
                for checkout in desk.project.rglob(".git"):
                    desk.run(str(BINARY), "stop", cwd=checkout.parent, check=False)

    def write(self, files: Mapping[str, str]) -> None:
        """Writes files into the project. Those that start with #! become executable."""
        for name, text in files.items():
            path = self.project / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text.encode())
            if text.startswith("#!"):
                path.chmod(0o755)

    def run(
        self,
        *argv: str,
        cwd: Path | None = None,
        stdin: str | None = None,
        check: bool = True,
    ) -> subprocess.CompletedProcess[str]:
        done = subprocess.run(
            argv,
            cwd=cwd or self.project,
            env=self.env,
            stdin=subprocess.DEVNULL if stdin is None else None,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
            check=False,
        )
        if check and done.returncode != 0:
            raise RuntimeError(f"{argv} ended with {done.returncode}:\n{done.stdout}{done.stderr}")
        return done

    def toolahead(self, *arguments: str, cwd: Path | None = None) -> str:
        return self.run(str(self.bin / "toolahead"), *arguments, cwd=cwd).stdout

    def status(self, cwd: Path | None = None) -> dict[str, Any]:
        status: dict[str, Any] = json.loads(self.toolahead("status", "--json", cwd=cwd))
        return status

    def hits(self, cwd: Path | None = None) -> int:
        return int(self.status(cwd)["stats"]["hits"])

    def explain(self) -> str:
        """What the daemon knows, for the message of a failed test."""
        logs = [log.read_text() for log in self.home.glob(".toolahead/projects/*/daemon.log")]
        answers = [self.run(str(BINARY), word, check=False).stdout for word in ("why", "status")]
        return "\n".join([*answers, *logs])


@dataclass(frozen=True)
class Session:
    outcomes: list[Outcome]
    subagents: Mapping[str, list[Outcome]]
    stdout: str
    stderr: str


class Agent(ABC):
    """One CLI. `arguments` and `env` may be changed before `play`."""

    name: str
    stdin = subprocess.DEVNULL

    def __init__(self, desk: Desk, *, sandbox: bool = False) -> None:
        self.desk, self.sandbox = desk, sandbox
        self.arguments: list[str] = []
        self.env: dict[str, str] = {}

    @abstractmethod
    def prepare(self, url: str) -> tuple[list[str], dict[str, str]]:
        """Points the CLI at the model; returns its command line and its own variables."""

    def mcp(self, tool: str, **arguments: object) -> Tool:
        """A call of one of ToolAhead's MCP tools."""
        return Tool(f"mcp__toolahead__{tool}", arguments)

    def read(self, outcome: Outcome) -> Outcome:
        """Takes the CLI's own wrapping off an outcome."""
        return outcome

    def attend(self, process: subprocess.Popen[str]) -> tuple[str, str]:
        """Stays with the CLI until it ends, and returns its output."""
        return process.communicate(timeout=PATIENCE * 2)

    def play(self, script: Script, subagents: Mapping[str, Script] | None = None) -> Session:
        with Model(script, subagents) as model:
            return self.converse(model, model.url)

    def converse(self, model: Model, url: str, launcher: Sequence[str] = ()) -> Session:
        """One session with `model`, reached at `url`. `launcher` replaces the CLI's program."""
        if not is_isolated():
            raise RuntimeError("agent CLIs run without a network only: call isolate() first")
        argv, variables = self.prepare(url)
        with subprocess.Popen(
            [*(launcher or argv[:1]), *argv[1:]],
            cwd=self.desk.project,
            env={**self.desk.env, **variables, **self.env},
            stdin=self.stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        ) as process:
            try:
                stdout, stderr = self.attend(process)
            finally:
                if process.poll() is None:
                    with suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)
        if model.failures:
            raise model.failures[0]
        outcomes = {role: list(map(self.read, seen)) for role, seen in model.outcomes.items()}
        # Auto mode's classifier is not played, and Claude Code fails a session that needed it.
        has_failed = process.returncode != 0 and "[auto_mode_unchecked]" not in stderr
        if has_failed or len(outcomes[MAIN]) != len(model.steps[MAIN]):
            raise RuntimeError(f"{self.name} stopped early: {outcomes}\n{stdout}\n{stderr}")
        return Session(outcomes.pop(MAIN), outcomes, stdout, stderr)


class Claude(Agent):
    """Claude Code. `permissions` are the user's rules; by default the shell is allowed."""

    name = "claude"

    def __init__(self, desk: Desk, *, sandbox: bool = False) -> None:
        super().__init__(desk, sandbox=sandbox)
        self.permissions = {"allow": ["Bash"]}
        self.mode = "acceptEdits"

    def prepare(self, url: str) -> tuple[list[str], dict[str, str]]:
        sandbox = {"enabled": self.sandbox, "failIfUnavailable": True}
        settings = self.desk.home / ".claude/settings.json"
        settings.parent.mkdir(exist_ok=True)
        # Plan mode would otherwise ask a classifier, which the scripted model does not play.
        plain = {"useAutoModeDuringPlan": False}
        own = {"permissions": self.permissions, "sandbox": sandbox}
        settings.write_text(json.dumps({**own, **plain}))
        program = installed("node_modules/@anthropic-ai/claude-code-*/claude")
        argv = [
            str(program),
            "-p",
            prompt_for(MAIN),
            "--permission-mode",
            self.mode,
        ]
        return [*argv, *self.arguments], {
            "ANTHROPIC_BASE_URL": url,
            "ANTHROPIC_API_KEY": "dummy",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "ENABLE_TOOL_SEARCH": "false",
        }


class Codex(Agent):
    """Codex. `trust_hooks` stands for the user's approval of the project's hooks."""

    name = "codex"

    def __init__(self, desk: Desk, *, sandbox: bool = False) -> None:
        super().__init__(desk, sandbox=sandbox)
        self.trust_hooks = True
        self.config = ""  # more tables for the user's config.toml
        self.mode = ""  # its keys for the sandbox and for approvals, in place of `sandbox`

    @staticmethod
    def program() -> Path:
        return installed("node_modules/@openai/codex-*/vendor/*/bin/codex")

    def mcp(self, tool: str, **arguments: object) -> Tool:
        return Tool(tool, arguments, namespace="mcp__toolahead")

    def play(self, script: Script, subagents: Mapping[str, Script] | None = None) -> Session:
        # Codex takes the shell from the user database, which a test must not change.
        def in_our_shell(step: Step) -> Step:
            if not isinstance(step.call, Shell):
                return step
            options = {"shell": self.desk.env["SHELL"], **step.call.options}
            return replace(step, call=replace(step.call, options=options))

        steps = (step if isinstance(step, Step) else Step(step) for step in script)
        return super().play([in_our_shell(step) for step in steps], subagents)

    def read(self, outcome: Outcome) -> Outcome:
        with suppress(ValueError, KeyError, TypeError):
            result = json.loads(outcome.output.splitlines()[-1])
            if "content" in result:
                text = "".join(part["text"] for part in result["content"])
                return replace(outcome, output=text, is_error=result.get("isError", False))
            return replace(outcome, output=result["output"], is_error=result["exit_code"] != 0)
        return replace(outcome, is_error=outcome.output.startswith("Script failed"))

    def prepare(self, url: str) -> tuple[list[str], dict[str, str]]:
        config = self.desk.home / ".codex/config.toml"
        config.parent.mkdir(exist_ok=True)
        sandbox = "workspace-write" if self.sandbox else "danger-full-access"
        config.write_text(f"""
            model_provider = "scripted"
            {self.mode or f'sandbox_mode = "{sandbox}"'}
            check_for_update_on_startup = false
            analytics.enabled = false
            features.plugins = false
            projects.{json.dumps(str(self.desk.project))}.trust_level = "trusted"
            [model_providers.scripted]
            name = "scripted"
            base_url = "{url}/v1"
            env_key = "SCRIPTED_API_KEY"
            wire_api = "responses"
            {self.config}
        """)
        trust = ["--dangerously-bypass-hook-trust"] if self.trust_hooks else []
        argv = [str(self.program()), "exec", *trust, *self.arguments, prompt_for(MAIN)]
        return argv, {"SCRIPTED_API_KEY": "dummy"}


class Gemini(Agent):
    """Gemini CLI, with every tool approved."""

    name = "gemini"

    def mcp(self, tool: str, **arguments: object) -> Tool:
        return Tool(f"mcp_toolahead_{tool}", arguments)

    def prepare(self, url: str) -> tuple[list[str], dict[str, str]]:
        settings = self.desk.home / ".gemini/settings.json"
        settings.parent.mkdir(exist_ok=True)
        quiet = {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "privacy": {"usageStatisticsEnabled": False},
            "general": {
                "enableAutoUpdate": False,
                "enableAutoUpdateNotification": False,
            },
        }
        settings.write_text(json.dumps(quiet))
        argv = [
            str(installed("node_modules/.bin/gemini")),
            "--yolo",
            "-m",
            "gemini-2.5-pro",
        ]
        return [*argv, "-p", prompt_for(MAIN), *self.arguments], {
            "GOOGLE_GEMINI_BASE_URL": url,
            "GEMINI_API_KEY": "dummy",
            "GEMINI_CLI_TRUST_WORKSPACE": "true",
        }
