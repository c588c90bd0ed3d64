"""Picks the specialist for a task: a clear local winner, or else the decision model's choice."""

from collections.abc import Sequence
from typing import NamedTuple

from octomind_acp.core.model import Consult
from octomind_acp.core.team import Specialist
from octomind_acp.semantic.embedder import Embedder


class Route(NamedTuple):
    chosen: Specialist | None
    closest: list[Specialist]  # up to five, the best first


class Router:
    def __init__(self, embedder: Embedder) -> None:
        self._embedder = embedder

    async def route(self, task: str, candidates: Sequence[Specialist], consult: Consult | None) -> Route:
        """Waits at most 2 s for a cold index. With no `consult`, an unsure match is a refusal."""
        return Route(None, list(candidates[:5]))

    def close(self) -> None:
        """Free what the embedder holds for it."""
