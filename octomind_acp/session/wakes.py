"""Runs the turns that nobody asked for, when background work has posted something."""

from collections.abc import Collection

import anyio

from octomind_acp.core.errors import UserError
from octomind_acp.core.events import Notice
from octomind_acp.session.turn import answer_inbox
from octomind_acp.session.wiring import Wiring

MOST_UNPROMPTED = 100  # turns between two prompts
_PAUSED = f"Background work has started {MOST_UNPROMPTED} turns since your last prompt. The rest waits for your next."


class Wakes:
    """`prompts` are the user's, running or waiting, which take `between_turns` as these turns do."""

    def __init__(self, wiring: Wiring, between_turns: anyio.Lock, prompts: Collection[object]) -> None:
        self._wiring, self._between_turns, self._prompts = wiring, between_turns, prompts
        self._scopes: set[anyio.CancelScope] = set()  # of the turns that are running or due
        self._closed = False
        self.running: anyio.CancelScope | None = None
        self.since_prompt = 0
        if not wiring.superiors:  # a child answers its one prompt
            wiring.jobs.wake, wiring.gate.on_asking = self._wake, self.make_way

    @property
    def due(self) -> bool:
        """Whether such a turn is running, or is about to."""
        return bool(self._scopes and (self.running or self._has_news()))

    def make_way(self) -> None:
        """An editor may hide a question that comes outside a prompt, so no prompt waits behind one."""
        if self.running and self._prompts and self._wiring.gate.asking:
            self.running.cancel()

    def cancel(self) -> None:
        for scope in self._scopes:
            scope.cancel()

    def close(self) -> None:
        self._closed = True
        self._wiring.jobs.wake = self._wiring.gate.on_asking = lambda: None

    def _has_news(self) -> bool:
        return any(posted.wakes for posted in self._wiring.journal.history.inbox.values())

    def _wake(self) -> None:
        self._scopes.add(scope := anyio.CancelScope())
        self._wiring.seat.engine.later(0, self._run, scope)

    async def _run(self, scope: anyio.CancelScope) -> None:
        """Unless by then another turn has read the inbox, or the user has cancelled."""
        try:
            with scope:
                async with self._between_turns:
                    if self._has_news() and not (self._closed or scope.cancel_called):
                        self.running = scope
                        await self._answer()
        except UserError as failure:
            self._wiring.journal.emit(Notice(f"A turn for background work failed. {failure}", "warning"))
        finally:
            self.running = None if self.running is scope else self.running
            self._scopes.discard(scope)
            self._wiring.jobs.notify()

    async def _answer(self) -> None:
        self.since_prompt += 1
        if self.since_prompt <= MOST_UNPROMPTED:
            await answer_inbox(self._wiring)
        elif self.since_prompt == MOST_UNPROMPTED + 1:
            self._wiring.journal.emit(Notice(_PAUSED, "warning"))
