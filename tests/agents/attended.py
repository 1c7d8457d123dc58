"""The CLIs with a user in front of them, who notes each question and gives one answer to all."""

import json
import subprocess
import sys
import threading
from pathlib import Path

from .driver import PATIENCE, Claude, Codex, Desk
from .model import MAIN, prompt_for

CLIENT = {"name": "tests", "version": "1"}
CAN = {"experimentalApi": True}


def questions(desk: Desk) -> Path:
    """The file that gets a line for each question."""
    return desk.home / "questions"


class AttendedClaude(Claude):
    agrees = True
    overlooks = ""  # a command whose question gets no answer

    def prepare(self, url: str) -> tuple[list[str], dict[str, str]]:
        tool = Path(__file__).with_name("prompt_tool.py")
        behavior = "allow" if self.agrees else "deny"
        words = ["-IS", str(tool), str(questions(self.desk)), behavior, self.overlooks]
        servers = json.dumps({"mcpServers": {"user": {"command": sys.executable, "args": words}}})
        argv, variables = super().prepare(url)
        argv += ["--permission-prompt-tool", "mcp__user__ask", "--mcp-config", servers]
        # Its own switch for a container, without which root may not use bypassPermissions.
        return argv, {**variables, "IS_SANDBOX": "1"}


class AttendedCodex(Codex):
    """`codex exec` never asks, so this speaks to Codex's app server, as its own interfaces do."""

    agrees = True
    stdin = subprocess.PIPE

    def __init__(self, desk: Desk) -> None:
        super().__init__(desk)
        # The part that the model plays in each turn, and that turn's approval policy.
        self.turns: dict[str, object] = {MAIN: "on-request"}

    def prepare(self, url: str) -> tuple[list[str], dict[str, str]]:
        return [str(self.program()), "app-server"], super().prepare(url)[1]

    def attend(self, process: subprocess.Popen[str]) -> tuple[str, str]:
        def send(**message: object) -> None:
            print(json.dumps(message), file=process.stdin, flush=True)

        send(id="hello", method="initialize", params={"clientInfo": CLIENT, "capabilities": CAN})
        send(method="initialized")
        config = {"bypass_hook_trust": self.trust_hooks}
        send(id="thread", method="thread/start", params={"config": config})
        (watchdog := threading.Timer(PATIENCE * 2, process.kill)).start()
        heard, turns, thread = [], list(self.turns.items()), ""
        for line in process.stdout or []:
            heard.append(line)
            match json.loads(line):
                case {"id": number, "method": method}:
                    send(id=number, result=self.answer(method))
                    continue
                case {"id": "thread", "result": started}:
                    thread = started["thread"]["id"]
                case {"method": "turn/completed"} if turns:
                    pass
                case {"method": "turn/completed"} | {"error": _}:
                    break
                case _:
                    continue
            role, policy = turns.pop(0)
            prompt = [{"type": "text", "text": prompt_for(role)}]
            turn = {"threadId": thread, "input": prompt, "approvalPolicy": policy}
            send(id=role, method="turn/start", params=turn)
        watchdog.cancel()
        rest, stderr = process.communicate(timeout=PATIENCE)
        return "".join(heard) + rest, stderr

    def answer(self, method: str) -> dict[str, object]:
        with questions(self.desk).open("a") as file:
            file.write(f"{method}\n")
        word = "accept" if self.agrees else "decline"
        is_form = method == "mcpServer/elicitation/request"
        return {"action": word, "content": {}} if is_form else {"decision": word}
