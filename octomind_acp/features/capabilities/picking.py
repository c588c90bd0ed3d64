"""Switches on the capability that a message clearly calls for, and keeps the reason when it does not."""

from collections.abc import Sequence

import anyio

from octomind_acp.config.capabilities import Capability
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
_SHOWN = 3


class Picker:
    """One for each config."""

    def __init__(self, setup: Setup, embedder: Embedder, board: Switchboard) -> None:
        self._setup, self._board, self._chooser = setup, board, Chooser(embedder)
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
        self._chooser.prepare()

    async def discover(self, text: str, wait: float) -> list[Match]:
        """Those for the agent's domain, the closest first."""
        known, tag = await self.refresh(), self._setup.agent().tag
        return (await self._chooser.rank(text, wait, [name for name in known if known[name].serves(tag)])).matches

    async def pick(self, message: UserMessage) -> str:
        """What is new, if anything."""
        if not (text := typed_text(message)):
            self.verdict = "too short to match" if message.source == "user" else self.verdict
            return ""
        known, tag = await self.refresh(), self._setup.agent().tag
        ranking = await self._chooser.rank(text, _WAIT, fitting := [name for name in known if known[name].serves(tag)])
        news, outcome = "", _why_none(ranking)
        if winner := ranking.winner:
            try:
                news = await self._board.enable(winner.key, unasked=True)
                otherwise = "is on already" if winner.key in self._board.on else "brings nothing new"
                outcome = f"{code(winner.key)} {'was picked' if news else otherwise}"
            except UserError as fault:
                outcome = f"{code(winner.key)} stays off: {code(str(fault))}"
        elif len(fitting) < len(known):
            best = (await self._chooser.rank(text, 0)).winner  # only for /info, so it is not worth a second wait
            outcome += f"; {code(best.key)} is for another domain" if best and best.key not in fitting else ""
        self.verdict = f"{outcome}. By {'meaning and words' if ranking.by_meaning else 'words alone'}: "
        self.verdict += _scores(ranking.matches)
        return news

    def never_picked(self) -> list[str]:
        """Of those that a message to this agent could pick."""
        tag, picked = self._setup.agent().tag, self._board.picked
        return [name for name, each in self._known.items() if each.triggers and each.serves(tag) and name not in picked]

    def close(self) -> None:
        self._chooser.close()


def _why_none(ranking: Ranking) -> str:
    if not ranking.matches or ranking.matches[0].score < ranking.cut.floor:
        return f"none reached the floor of {ranking.cut.floor:.2f}"
    return f"none led by the margin of {ranking.cut.lead:.2f}"


def _scores(matches: Sequence[Match]) -> str:
    return ", ".join(f"{code(match.key)} {match.score:.2f}" for match in matches[:_SHOWN]) or "no scores"
