"""Picks the specialist for a task: a clear local winner, or else the decision model's choice."""

from collections.abc import Sequence
from typing import NamedTuple

from octomind_acp.agents.agent import Agent
from octomind_acp.core.model import SideQuery
from octomind_acp.features.delegation.deciding import SHORTLIST, decide
from octomind_acp.features.delegation.roster import Roster
from octomind_acp.semantic.embedder import Embedder

CLOSEST = 5


class Route(NamedTuple):
    chosen: Agent | None
    closest: list[Agent]  # up to five, the best first
    fault: str = ""  # why the decision model gave no usable answer


class Router:
    def __init__(self, embedder: Embedder) -> None:
        self.roster = Roster(embedder)

    async def prepare(self, candidates: Sequence[Agent]) -> None:
        """Read their prompts and have them embedded, without waiting for the model."""
        self.roster.hold(candidates)
        await self.roster.read()

    async def route(self, task: str, candidates: Sequence[Agent], consult: SideQuery | None) -> Route:
        """Waits at most 2 s for a cold index. With no `consult`, an unsure match is a refusal."""
        if not candidates:
            return Route(None, [])
        self.roster.hold(candidates)
        ranking, by_tag = await self.roster.rank(task), {each.tag: each for each in candidates}
        order = [by_tag[match.key] for match in ranking.matches if match.key in by_tag]
        chosen, fault = by_tag.get(ranking.winner.key) if ranking.winner else None, ""
        if not chosen and consult:
            chosen, fault = await decide(task, order[:SHORTLIST], consult)
        order.sort(key=lambda each: each is not chosen)
        return Route(chosen, order[:CLOSEST], fault)

    def close(self) -> None:
        """Free what the embedder holds for it."""
        self.roster.close()
