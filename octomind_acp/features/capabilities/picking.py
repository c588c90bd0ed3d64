"""Switches on the capability that a message clearly calls for, and keeps the reason when it does not."""

from collections.abc import Sequence

import anyio

from octomind_acp.agents.capabilities import Capability
from octomind_acp.agents.taps import BUILT_IN
from octomind_acp.core.errors import UserError
from octomind_acp.core.markdown import code
from octomind_acp.core.messages import UserMessage
from octomind_acp.features.capabilities.catalogue import catalogue
from octomind_acp.features.capabilities.choosing import Chooser
from octomind_acp.features.capabilities.surroundings import Setup
from octomind_acp.features.capabilities.switchboard import Switchboard
from octomind_acp.semantic.embedder import Embedder
from octomind_acp.semantic.intent import typed_text
from octomind_acp.semantic.matcher import Ranking
from octomind_acp.semantic.ranking import Match

_WAIT = 0.01  # seconds for the model, after which words alone serve
_LATE_WAIT = 0.05  # when it is asked again, at a later step
_SHOWN = 3


class Picker:
    """One for each config."""

    def __init__(self, setup: Setup, embedder: Embedder, board: Switchboard) -> None:
        self._setup, self._board, self._chooser = setup, board, Chooser(embedder)
        self._embedder = embedder
        self._unanswered = ""  # the message, while words have stood in for a model that is loading or late
        self._chosen = ""  # the winner for it so far
        self._known: dict[str, Capability] = {}
        self.verdict = ""  # on the latest message, in Markdown

    async def refresh(self) -> dict[str, Capability]:
        config = self._setup.config
        # The first reading of a large tap takes 30 ms, and a later one less than a thread would.
        known, faults = catalogue(config) if self._known else await anyio.to_thread.run_sync(catalogue, config)
        for fault in faults:
            self._board.warn(f"A capability was skipped: {code(fault)}")
        if known != self._known:
            self._known = known
            self._chooser.update(known)
        return known

    def prepare(self) -> None:
        """Raises ConfigError when there is no such agent."""
        if self._worth_a_model(self._fitting()):
            self._chooser.prepare()

    async def discover(self, text: str, wait: float) -> list[Match]:
        """Those for the agent's domain, the closest first."""
        await self.refresh()
        return (await self._rank(text, wait)).matches

    async def pick(self, message: UserMessage) -> str:
        """What is new, if anything."""
        if message.source != "user":
            return ""
        self._unanswered = self._chosen = ""
        if not (text := typed_text(message)):
            self.verdict = "too short to match"
            return ""
        await self.refresh()
        ranking = await self._rank(text, _WAIT)
        self._unanswered = text if not ranking.by_meaning and self._embedder.started else ""
        return await self._act_on(ranking, text)

    async def pick_again(self) -> str:
        """At a later step, so that the outcome does not hang on how busy the machine was. What is new, if anything."""
        if not (text := self._unanswered):
            return ""
        ranking = await self._rank(text, _LATE_WAIT)
        if ranking.by_meaning or not self._embedder.started:
            self._unanswered = ""
        adds_nothing = self._chosen and (not ranking.winner or ranking.winner.key == self._chosen)
        if not ranking.by_meaning or adds_nothing:
            return ""
        return await self._act_on(ranking, text)

    def never_picked(self) -> list[str]:
        """Of those that a message to this agent could pick."""
        tag, picked = self._setup.agent().tag, self._board.picked
        return [name for name, each in self._known.items() if each.triggers and each.serves(tag) and name not in picked]

    def close(self) -> None:
        self._chooser.close()

    def _fitting(self) -> list[str]:
        tag = self._setup.agent().tag
        return [name for name, each in self._known.items() if each.serves(tag)]

    def _worth_a_model(self, names: Sequence[str]) -> bool:
        """Words tell our own few apart, which spares a session with no tap a download and a large child."""
        return any(self._known[name].triggers and self._known[name].tap != BUILT_IN for name in names)

    async def _rank(self, text: str, wait: float) -> Ranking:
        fitting = self._fitting()
        return await self._chooser.rank(text, wait, fitting, self._worth_a_model(fitting))

    async def _act_on(self, ranking: Ranking, text: str) -> str:
        news, outcome = "", _why_none(ranking)
        if winner := ranking.winner:
            self._chosen = winner.key
            try:
                news = await self._board.enable(winner.key, unasked=True)
                otherwise = "is on already" if winner.key in self._board.on else "brings nothing new"
                outcome = f"{code(winner.key)} {'was picked' if news else otherwise}"
            except UserError as fault:
                outcome = f"{code(winner.key)} stays off: {code(str(fault))}"
        elif len(fitting := self._fitting()) < len(self._known):
            best = (await self._chooser.rank(text, 0, start=False)).winner  # only for /info, so not worth a wait
            outcome += f"; {code(best.key)} is for another domain" if best and best.key not in fitting else ""
        self.verdict = f"{outcome}. By {'meaning and words' if ranking.by_meaning else 'words alone'}: "
        self.verdict += _scores(ranking.matches)
        return news


def _why_none(ranking: Ranking) -> str:
    if not ranking.matches or ranking.matches[0].score < ranking.cut.floor:
        return f"none reached the floor of {ranking.cut.floor:.2f}"
    return f"none led by the margin of {ranking.cut.lead:.2f}"


def _scores(matches: Sequence[Match]) -> str:
    return ", ".join(f"{code(match.key)} {match.score:.2f}" for match in matches[:_SHOWN]) or "no scores"
