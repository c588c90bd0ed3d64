"""Puts a pack of memories after the user's latest message in each request, and credits those that were used."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import anyio

from octomind_acp.core.errors import UserError
from octomind_acp.core.events import Compacted, Derived, Judged, Saved, TurnEnded
from octomind_acp.core.messages import Text, UserMessage
from octomind_acp.core.model import Provider, Request
from octomind_acp.core.sizing import BOUNDLESS, capacity_of, tokens_in, tokens_of_tools
from octomind_acp.core.tags import Stripping, Tag
from octomind_acp.features.memory.record import Memory, timestamp
from octomind_acp.features.memory.surroundings import Surroundings

if TYPE_CHECKING:
    from octomind_acp.features.memory.pack_text import Pack
    from octomind_acp.features.memory.store.store import Store

USED = Tag("used", ("m", "none", "<"), re.compile(r"(?:m\d{1,3}\b[ ,]*)*|none", re.IGNORECASE))
_WORTH = {"verified": 0.05, "unverified": 0.0, "rejected": -0.1}  # added to a used memory's importance
_FULL = 0.8  # of the context; the rest is for the reply


class Packer:
    """The pack stays one object in one place for a whole turn, so each request begins with the one before."""

    def __init__(self, around: Surroundings) -> None:
        self._around, self._conversation = around, around.history.conversation
        self._pack: Pack | None = None
        self._prompt = ""  # the user's latest
        self._message = UserMessage((), "memory")
        self._after = 0  # the number of the message that it follows
        self._dropped = False
        self._fixed: int | None = None  # tokens of the system prompt and the tools
        self._used: set[str] = set()
        self._worth = 0.0
        self._owed: list[tuple[Store, str, float]] = []
        self._crediting = anyio.Lock()

    async def on_input(self, message: UserMessage) -> None:
        if message.source == "user":
            self._prompt = message.written()
        elif not self._has_lost_one():
            return
        around, earlier = self._around, None if self._dropped else self._pack
        self._pack, self._dropped, self._fixed = None, False, None
        await (store := around.store()).refresh()
        if not store.records:
            return
        # A project with no memories does without the matcher.
        from octomind_acp.features.memory.pack_text import pack_for
        from octomind_acp.features.memory.retrieval import index_of, weigh

        index = await index_of(store, around.embedder)
        self._pack = pack = pack_for(index, await weigh(index, self._prompt), around.redact)
        # The same pack stays where it is, and then all of the last turn is read from the cache.
        if pack and not (earlier and earlier.text == pack.text):
            self._message, self._after = UserMessage((Text(pack.text),), "memory"), self._conversation.latest

    async def before_request(self, request: Request) -> Request:
        if not self._pack or self._dropped:
            return request
        if not self._has_room(request, tokens_in(self._pack.text)):
            self._dropped = True
            return request
        place = max(bisect_right(self._conversation.numbers, self._after), self._conversation.opening)
        return replace(request, messages=[*request.messages[:place], self._message, *request.messages[place:]])

    def wrap_provider(self, provider: Provider) -> Provider:
        return Stripping(provider, USED, "", self._heard)

    def on_event(self, event: Saved | Derived) -> None:
        if isinstance(event, Compacted):
            self._dropped = False
        elif isinstance(event, Judged):
            self._worth = _WORTH[event.verdict]
        elif isinstance(event, TurnEnded):
            if self._used:
                self._owed += [(self._around.store(), key, self._worth) for key in sorted(self._used)]
                self._around.upkeep.start(self._credit)
            self._used, self._worth = set(), 0.0

    def info(self) -> dict[str, str]:
        if not self._pack:
            return {}
        size = f"{len(self._pack.items)} recalled, about {tokens_in(self._pack.text):,} tokens"
        return {"Memory pack": size + "; left out for want of room" * self._dropped}

    async def close(self) -> None:
        await self._credit()

    def _has_lost_one(self) -> bool:
        """The turns that jobs and schedules start keep the pack, and must not go on obeying a deleted rule."""
        items = self._pack.items.values() if self._pack else ()
        return any(memory.key not in self._around.store().records for memory in items)

    def _has_room(self, request: Request, tokens: int) -> bool:
        totals, ceiling = self._around.history.totals, self._around.config.settings.max_session_tokens_threshold
        if (capacity := capacity_of(request.profile, totals.last, ceiling)) == BOUNDLESS:
            return True
        if self._fixed is None:
            self._fixed = tokens_in(request.system) + tokens_of_tools(request.tools)
        counted = totals.last.used if totals.last else 0
        return max(self._fixed + self._conversation.tokens, counted) + tokens <= _FULL * capacity

    def _heard(self, bodies: Sequence[re.Match[str]]) -> None:
        if bodies and self._pack:
            names = {name for body in bodies for name in re.findall(r"m\d+", body[0].lower())}
            self._used |= {memory.key for name, memory in self._pack.items.items() if name in names}

    async def _credit(self) -> None:
        with anyio.CancelScope(shield=True):  # a few small writes, which an exit just after the turn would lose
            async with self._crediting:
                while self._owed:
                    try:
                        await _reward(*self._owed.pop(0))
                    except UserError as error:
                        self._around.upkeep.warn(f"The use of a memory was not saved. {error}")


async def _reward(store: "Store", key: str, worth: float) -> None:
    def used(memory: Memory) -> Memory:
        # Work that was rejected is no reason to forget what the user said.
        least = min(memory.importance, 0.5) if memory.is_rule else 0
        importance = min(1, max(least, memory.importance + worth))
        return replace(memory, use_count=memory.use_count + 1, last_used=timestamp(), importance=importance)

    if (memory := await store.update(key, used)) and memory.archived and worth >= 0:
        await store.promote(key)
