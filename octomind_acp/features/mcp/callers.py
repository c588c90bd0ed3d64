"""The calls in flight on one connection: their clocks, their progress, and whose user a server's question is for."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

import anyio

from octomind_acp.core.codec import Json, printable
from octomind_acp.core.interfaces import Elicited, Elicitor
from octomind_acp.core.timeouts import Timeout
from octomind_acp.core.tool import Progress

_PATIENCE = 30  # seconds for which a question waits to learn whom it is for

# The SDK carries the context along wherever the protocol ties a question to its call.
_current: ContextVar["Caller | None"] = ContextVar("caller", default=None)


@dataclass(eq=False)
class Caller:
    """One call. `clock` runs out after `timeout` seconds with no progress and no question open."""

    user: Elicitor
    progress: Progress
    timeout: float
    clock: Timeout = field(default_factory=Timeout)
    over: bool = False
    answered: bool = False  # by the server, as opposed to cancelled or timed out
    questions: list[anyio.CancelScope] = field(default_factory=list)
    links: list[str] = field(default_factory=list)  # the ids of those that the user accepted

    def wind(self) -> None:
        self.clock.restart(None if self.questions else self.timeout)

    async def on_progress(self, progress: float, total: float | None, message: str | None) -> None:
        if not self.over:
            self.wind()
            count = f"{progress:g}/{total:g}" if total else f"{progress:g}"
            await self.progress(printable(f"[{count}] {(message or '')[:2000]}".rstrip() + "\n"))

    async def ask(self, question: Json) -> Elicited:
        with anyio.CancelScope() as scope:
            self.questions.append(scope)
            self.wind()
            try:
                answer = await self.user.elicit(question)
                if answer.action == "accept" and question["mode"] == "url":
                    self.links.append(question["elicitationId"])
                return answer
            finally:
                self.questions.remove(scope)
                self.wind()
        return Elicited("cancel")

    def end(self) -> None:
        self.over = True
        for question in self.questions:
            question.cancel()
        for link in self.links:
            self.user.elicitation_ended(link)


class Callers:
    """Several sessions may have calls in flight at once."""

    def __init__(self) -> None:
        self._active: list[Caller] = []
        self._one_ended = anyio.Event()

    @contextmanager
    def during(self, caller: Caller) -> Iterator[None]:
        self._active.append(caller)
        token = _current.set(caller)
        caller.wind()
        try:
            with caller.clock.running():
                yield
                caller.answered = True
        finally:
            _current.reset(token)
            self._active.remove(caller)
            caller.end()
            self._one_ended.set()
            self._one_ended = anyio.Event()

    async def asker(self) -> Caller | None:
        """The call that a question belongs to, or None when that cannot be known.

        On stdio a question names no call. But its call cannot be answered before it is, so it is among those that last.
        """
        if caller := _current.get():
            return None if caller.over else caller
        suspects = list(self._active)
        with anyio.move_on_after(_PATIENCE):
            while suspects := [caller for caller in suspects if not caller.answered]:
                if all(caller.user is suspects[0].user for caller in suspects):
                    return next((caller for caller in suspects if not caller.over), None)
                await self._one_ended.wait()
        return None
