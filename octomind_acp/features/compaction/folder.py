"""Makes folds, one at a time, and lands each only where it still fits."""

from functools import partial
from typing import NamedTuple

import anyio

from octomind_acp.config.profiles import resolve_profile
from octomind_acp.context import FeatureContext
from octomind_acp.core.conversation import size_of
from octomind_acp.core.errors import TurnLimitError, UserError
from octomind_acp.core.events import Compacted, Folding
from octomind_acp.core.sizing import CHARACTERS_PER_TOKEN
from octomind_acp.features.compaction.gauge import Gauge
from octomind_acp.features.compaction.notes import stand_ins
from octomind_acp.features.compaction.ranges import Range, before_tail, whole
from octomind_acp.features.compaction.summarising import LARGEST_PIECE, summarise
from octomind_acp.features.compaction.words import Words, keep_words
from octomind_acp.services.usage import show_usage

_LEAST = 500  # tokens; a fold of less would free nothing
_MOST_ROOM, _LEAST_ROOM = 16_000, 2000  # characters
_LONGEST_PAUSE = 64  # steps


class _Draft(NamedTuple):
    span: Range
    summary: str
    words: Words


class _Running(NamedTuple):
    scope: anyio.CancelScope
    ended: anyio.Event


class Folder:
    """Nothing leaves the model's view until its summary is written, so a failure loses nothing."""

    def __init__(self, ctx: FeatureContext, gauge: Gauge) -> None:
        self._ctx, self._gauge, self._conversation = ctx, gauge, ctx.history.conversation
        self._running: _Running | None = None
        self._ready: _Draft | None = None
        self._pause = self._next_pause = 0  # steps without a background fold, after one has failed
        self.failures = 0

    def start(self) -> None:
        """Begin a fold beside the turn, if one is worth making."""
        if self._running:
            return
        if self._pause:
            self._pause -= 1
        elif span := before_tail(self._conversation, self._aim // 4, max(_LEAST, self._aim // 8), spare_unread=True):
            self._running = _Running(anyio.CancelScope(), anyio.Event())
            self._ctx.start(partial(self._run, span, self._running))

    def land(self) -> bool:
        """Apply the background fold, if it is ready. Only for between steps."""
        draft, self._ready = self._ready, None
        return draft is not None and self._apply(draft)

    def land_soon(self) -> None:
        if self._ready:
            self._ctx.start(self._land_if_idle)

    async def stop(self) -> None:
        if running := self._running:
            running.scope.cancel()
            await running.ended.wait()
        if draft := self._ready:
            self._ready = None
            self._ctx.journal.emit(Folding(draft.span.id, "cancelled"))

    async def make_room(self) -> None:
        """Before a request that leaves too little room. Raises UserError if a failure means that it cannot fit."""
        gauge = self._gauge
        await self._finish()
        for everything in (False, True):
            if gauge.size <= gauge.limit:
                return
            if self._pause and gauge.size <= gauge.capacity:
                self._pause -= 1
                return
            try:
                await self._squeeze(everything)
            except _NoRoomError:
                if gauge.size > gauge.capacity:
                    raise
                return

    async def recover(self, everything: bool) -> bool:
        """After a provider found the request too long. False if there is nothing to fold."""
        return (await self._finish() and not everything) or await self._squeeze(everything) or await self._squeeze(True)

    async def on_demand(self, focus: str) -> str:
        await self.stop()
        span = whole(self._conversation)
        if not span.taken:
            return "There is nothing to fold."
        try:
            draft = await self._draft(span, focus)
        except UserError as failure:
            raise UserError(f"Nothing was folded. {failure}") from None
        self._apply(draft, asked=True)
        return f"Folded {len(span.taken):,} messages into a summary. The session's log keeps them all."

    async def replace_all(self, summary: str, afresh: bool) -> None:
        await self.stop()
        if (span := whole(self._conversation)).head:
            self._apply(_Draft(span, summary, Words() if afresh else keep_words(span, (), self._room)), asked=True)

    @property
    def _aim(self) -> int:
        """The threshold, in the rough tokens in which messages are measured."""
        return int(self._gauge.threshold / self._gauge.scale)

    @property
    def _room(self) -> int:
        """Characters for the summary, and as many for the user's whole messages."""
        return max(_LEAST_ROOM, min(_MOST_ROOM, self._aim * CHARACTERS_PER_TOKEN // 8))

    async def _run(self, span: Range, running: _Running) -> None:
        try:
            with running.scope:
                self._ready = await self._draft(span, "")
                await self._land_if_idle()
        except UserError as failure:
            if self._next_pause == 2:  # the first failure in a row
                self._ctx.warn(f"The conversation could not be summarised, and stays whole. {failure}")
        finally:
            self._running = None
            running.ended.set()

    async def _land_if_idle(self) -> None:
        if not self._ctx.history.in_turn:
            self.land()

    async def _finish(self) -> bool:
        if self._running:
            await self._running.ended.wait()
        return self.land()

    async def _squeeze(self, everything: bool) -> bool:
        """Fold while the turn waits. What the model has not seen yet is spared, unless it is most of the trouble."""
        conversation = self._conversation
        tokens, unread = conversation.tokens, size_of(conversation.messages[conversation.answered :])
        tail = 0 if everything else min(self._aim, tokens) // 4
        spare = not everything and unread * self._gauge.scale < self._gauge.limit / 2
        if not (span := before_tail(conversation, tail, max(_LEAST, tokens // 10), spare)):
            return False
        try:
            return self._apply(await self._draft(span, ""))
        except TurnLimitError:
            raise
        except UserError as failure:
            raise _NoRoomError(
                f"The conversation no longer fits the model, and could not be summarised. {failure} Nothing is lost: "
                "send a message to try again, name another model under [compression.model], or pick a larger one."
            ) from None

    async def _draft(self, span: Range, focus: str) -> _Draft:
        ctx, ending = self._ctx, Folding(span.id, "cancelled")
        window = resolve_profile(ctx.settings, "compression").context_window or self._gauge.window
        piece = min(LARGEST_PIECE, int(window / self._gauge.scale) * CHARACTERS_PER_TOKEN // 2)
        ctx.journal.emit(Folding(span.id, "in_progress"))
        try:
            summary = await summarise(ctx.ask_model, span, focus, piece, self._room)
            words = await anyio.to_thread.run_sync(keep_words, span, summary.nominated, self._room)
        except BaseException as failure:
            if isinstance(failure, Exception):
                self.failures += 1
                self._pause = self._next_pause = min(2 * self._next_pause or 2, _LONGEST_PAUSE)
                ending = Folding(span.id, "failed", str(failure))
            ctx.journal.emit(ending)
            raise
        self._pause = self._next_pause = 0
        return _Draft(span, summary.text, words)

    def _apply(self, draft: _Draft, asked: bool = False) -> bool:
        (span, summary, words), ctx = draft, self._ctx
        if not span.matches(self._conversation):
            ctx.journal.emit(Folding(span.id, "cancelled"))
            return False
        staying = [message for number, message in span.taken if number == span.kept]
        staying += self._conversation.messages[len(span.head) :]
        notes = stand_ins(
            span, summary, words, ctx.features.pinned(), ctx.features.after_compaction(staying), self._room
        )
        used = self._gauge.size_with(size_of([*notes, *staying]))
        ctx.journal.emit(Compacted(summary, span.id, span.last, notes, used, span.kept, asked, *words))
        show_usage(ctx.journal)
        if words.dropped and not (span.base and span.base.dropped):
            ctx.warn(
                "You have given more constraints than can be kept word for word. The earliest and the latest stay. "
                "Put lasting ones in AGENTS.md."
            )
        return True


class _NoRoomError(UserError):
    """Unlike a provider's refusal, it withdraws nothing from the conversation."""
