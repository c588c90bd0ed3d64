"""Learns from a session, away from its requests."""

from octomind_acp.core.events import Derived, Saved
from octomind_acp.core.feature import Answer
from octomind_acp.features.memory.surroundings import Surroundings


class Learner:
    def __init__(self, around: Surroundings) -> None:
        self._around = around

    async def start(self) -> None:
        pass

    def hears(self, event: Saved | Derived) -> None:
        pass

    async def evolution_command(self, text: str) -> Answer:
        return Answer("Evolution is off.")

    def info(self) -> dict[str, str]:
        return {}

    async def close(self) -> None:
        pass
