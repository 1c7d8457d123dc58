"""What the scripted model does, and what it is shown in return."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Shell:
    """A call of the agent's own shell tool."""

    command: str
    options: Mapping[str, object] = field(default_factory=dict)


@dataclass(frozen=True)
class Tool:
    """A call of any other tool. Text as arguments makes one of Codex's free-form calls."""

    name: str
    arguments: Mapping[str, object] | str
    namespace: str | None = None


@dataclass(frozen=True)
class Step:
    """One response: `text`, then `think` seconds and `before()`, then the call."""

    call: Shell | Tool
    text: str = ""
    think: float = 0.0
    before: Callable[[], object] | None = None


@dataclass(frozen=True)
class Outcome:
    """What the model was told about a call, and how long it waited for that."""

    call: Shell | Tool
    output: str
    is_error: bool
    seconds: float


Script = list[Step | Shell | Tool]
