"""Switches on the capability that a message clearly calls for, and keeps the reason when it does not."""

from collections.abc import Sequence
from contextlib import suppress

import anyio

from octomind_acp.agents.capabilities import Capability
from octomind_acp.agents.taps import BUILT_IN
from octomind_acp.context import FeatureContext
from octomind_acp.core.errors import ConfigError, UserError
from octomind_acp.core.markdown import code
from octomind_acp.core.messages import UserMessage
from octomind_acp.features.capabilities.active import ActiveCapabilities
from octomind_acp.features.capabilities.catalogue import catalogue
from octomind_acp.features.capabilities.index import CapabilityIndex
from octomind_acp.semantic.intent import typed_text
from octomind_acp.semantic.matcher import Ranking
from octomind_acp.semantic.ranking import Match

_WAIT = 0.01  # seconds for the model, after which words alone serve
_LATE_WAIT = 0.05  # seconds for it at a later step
_SHOWN = 3


class AutoActivation:
    """Matches messages against the catalogue of one config."""

    def __init__(self, ctx: FeatureContext, active: ActiveCapabilities) -> None:
        self._ctx, self._active, self._chooser = ctx, active, CapabilityIndex(ctx.embedder)
        self._pending_text = ""  # the latest message, if it was matched by words because the embedder was late
        self._chosen = ""  # the capability that has won for it so far
        self._closed = False
        self._known: dict[str, Capability] = {}
        self.explanation = ""  # of the outcome for the latest message, in Markdown

    async def refresh(self) -> dict[str, Capability]:
        """Read the catalogue again, and return it."""
        config = self._ctx.config
        # The first reading of a large tap takes 30 ms, and a later one less than a thread would.
        known, faults = catalogue(config) if self._known else await anyio.to_thread.run_sync(catalogue, config)
        for fault in faults:
            self._active.warn(f"A capability was skipped: {code(fault)}")
        if known != self._known:
            self._known = known
            self._chooser.update(known)
        return known

    async def warm_up(self) -> None:
        """Read the catalogue, and have it embedded if that is needed, before the first message."""
        await self.refresh()
        with suppress(ConfigError):  # there is no such agent, which a prompt will say
            if not self._closed and self._needs_embedder(self._in_domain()):
                self._chooser.prepare()

    async def discover(self, text: str, wait: float) -> list[Match]:
        """Rank the capabilities of the agent's domain for a text, the closest first."""
        await self.refresh()
        return (await self._rank(text, wait)).matches

    async def pick(self, message: UserMessage) -> str:
        """Switch on the clear winner for a message, and return a notice of what is new, if anything."""
        if message.source != "user":
            return ""
        self._pending_text = self._chosen = ""
        if not (text := typed_text(message)):
            self.explanation = "too short to match"
            return ""
        await self.refresh()
        ranking = await self._rank(text, _WAIT)
        self._pending_text = text if not ranking.by_meaning and self._ctx.embedder.started else ""
        return await self._enable_winner(ranking, text)

    async def pick_again(self) -> str:
        """Pick by meaning at a later step, so that the outcome does not depend on how busy the machine was."""
        if not (text := self._pending_text):
            return ""
        ranking = await self._rank(text, _LATE_WAIT)
        if ranking.by_meaning or not self._ctx.embedder.started:
            self._pending_text = ""
        adds_nothing = self._chosen and (not ranking.winner or ranking.winner.key == self._chosen)
        if not ranking.by_meaning or adds_nothing:
            return ""
        return await self._enable_winner(ranking, text)

    def never_picked(self) -> list[str]:
        """Return the capabilities that a message to this agent could pick, and that nothing has picked yet."""
        tag, picked = self._ctx.agent().tag, self._active.picked
        return [name for name, each in self._known.items() if each.triggers and each.serves(tag) and name not in picked]

    def close(self) -> None:
        self._closed = True
        self._chooser.close()

    def _in_domain(self) -> list[str]:
        tag = self._ctx.agent().tag
        return [name for name, each in self._known.items() if each.serves(tag)]

    def _needs_embedder(self, names: Sequence[str]) -> bool:
        """Say whether a tap's capability competes. Words tell the built-in ones apart, with no download or process."""
        return any(self._known[name].triggers and self._known[name].tap != BUILT_IN for name in names)

    async def _rank(self, text: str, wait: float) -> Ranking:
        in_domain = self._in_domain()
        return await self._chooser.rank(text, wait, in_domain, self._needs_embedder(in_domain))

    async def _enable_winner(self, ranking: Ranking, text: str) -> str:
        notice, outcome = "", _why_none(ranking)
        if winner := ranking.winner:
            self._chosen = winner.key
            try:
                notice = await self._active.enable(winner.key, automatic=True)
                otherwise = "is on already" if winner.key in self._active.on else "brings nothing new"
                outcome = f"{code(winner.key)} {'was picked' if notice else otherwise}"
            except UserError as fault:
                outcome = f"{code(winner.key)} stays off: {code(str(fault))}"
        elif len(in_domain := self._in_domain()) < len(self._known):
            best = (await self._chooser.rank(text, 0, start=False)).winner  # only for /info, so not worth a wait
            outcome += f"; {code(best.key)} is for another domain" if best and best.key not in in_domain else ""
        self.explanation = f"{outcome}. By {'meaning and words' if ranking.by_meaning else 'words alone'}: "
        self.explanation += _scores(ranking.matches)
        return notice


def _why_none(ranking: Ranking) -> str:
    if not ranking.matches or ranking.matches[0].score < ranking.threshold.floor:
        return f"none reached the floor of {ranking.threshold.floor:.2f}"
    return f"none led by the margin of {ranking.threshold.lead:.2f}"


def _scores(matches: Sequence[Match]) -> str:
    return ", ".join(f"{code(match.key)} {match.score:.2f}" for match in matches[:_SHOWN]) or "no scores"
