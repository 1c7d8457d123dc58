from collections.abc import Iterator

import pytest

from .driver import Agent, Claude, Codex, Desk


@pytest.fixture
def desk() -> Iterator[Desk]:
    with Desk.temporary() as desk:
        yield desk


@pytest.fixture(params=[Claude, Codex], ids=["claude", "codex"])
def agent(request: pytest.FixtureRequest, desk: Desk) -> Agent:
    chosen: Agent = request.param(desk)
    return chosen
