"""Decides when to learn from a session. None of the work is done in a request, and none of it holds up an exit."""

from collections import Counter
from functools import partial

import anyio

from octomind_acp.config.profiles import side_profile
from octomind_acp.core.errors import UserError
from octomind_acp.core.events import Compacted, Concluded, Derived, Judged, Saved, Spent, TurnEnded
from octomind_acp.core.feature import CommandResult
from octomind_acp.core.markdown import code
from octomind_acp.features.memory.extraction.queue import Queue
from octomind_acp.features.memory.record import Memory
from octomind_acp.features.memory.surroundings import Surroundings

_AFTER_OPENING = 3  # seconds, so that the first prompt has the machine to itself
_AFTER_CLOSING = 1  # seconds, within which an exit would come and waste the call
_KINDS = {"learning": "rule", "orientation": "note", "experience": "experience"}


class Learner:
    """One for each kit of a session that is not a specialist's."""

    def __init__(self, around: Surroundings) -> None:
        self._around, self._conversation = around, around.history.conversation
        self._queue = Queue(around.config.data_dir, around.cwd)
        self._marked: tuple[str, str] | None = None  # the model and the agent, as last written
        self._asked = self._folded = 0  # the last message that learning was begun for, and the last folded one
        self._observed, self._verdict = 0, ""  # for evolution: where the last turn ended, and how this one was judged
        self._closed = False

    async def start(self) -> None:
        """Take up what earlier sessions in this folder left."""
        for text in self._queue.take_word():
            self._around.upkeep.tell(text)
        until = 0 if self._around.history.in_turn else self._conversation.latest
        busy = self._around.hindsight.open_here - {self._around.log_path.stem}
        if sessions := [session for session in self._queue.waiting() if session not in busy]:
            await anyio.sleep(_AFTER_OPENING)
            if not self._closed:
                await self._work(await anyio.to_thread.run_sync(self._queue.oldest_first, sessions), until)

    def on_event(self, event: Saved | Derived) -> None:
        if isinstance(event, Spent) and event.purpose == "main":
            self._mark(event.model)
        elif isinstance(event, Judged):
            self._verdict = event.verdict
            if last := self._around.history.totals.last:
                self._mark(last.model, event.verdict)
        elif isinstance(event, Concluded):
            self._learn(event.last)
        elif isinstance(event, Compacted):  # it waits, so as to use none of a turn's budget and to have its verdict
            self._folded = event.last
        elif isinstance(event, TurnEnded):
            self._learn(self._folded)
            if self._around.settings.evolution.enabled:
                self._observe()

    async def evolution_command(self, text: str) -> CommandResult:
        from octomind_acp.features.memory.evolution.evolution import Evolution

        return CommandResult(await Evolution(self._around).command(text))

    def info(self) -> dict[str, str]:
        counts = self._around.state.get("learnt") or {}
        return {"Learnt": ", ".join(_counted(counts.get(kind, 0), noun) for kind, noun in _KINDS.items())}

    async def close(self) -> None:
        """A change of config comes here too, and then the session is still open and nothing is learnt."""

        async def afterwards() -> None:
            await anyio.sleep(_AFTER_CLOSING)
            if not self._around.hindsight.is_open(log := self._around.log_path):
                await self._work([log.stem], 0)

        if not self._closed:
            self._closed = True
            self._around.upkeep.start(afterwards)

    def _mark(self, main: str, verdict: str = "") -> None:
        around = self._around
        try:
            now = main, around.tag()
        except UserError:  # the agent's file broke during the turn, which the next prompt reports
            return
        if now == self._marked and not verdict:
            return
        self._marked = now
        model = side_profile(around.config.settings, "supervisor", main).name
        if not any(name.startswith("replay:") for name in (main, model)):
            try:
                self._queue.mark(around.log_path.stem, model, now[1], self._conversation.latest, verdict)
            except OSError as error:
                self._warn(f"Nothing may be learnt from this session: {self._queue.folder}: {error.strerror}.")

    def _learn(self, last: int) -> None:
        if last > self._asked:
            self._asked = last
            self._around.upkeep.start(partial(self._work, [self._around.log_path.stem], last))

    async def _work(self, sessions: list[str], own_until: int) -> None:
        if any(self._queue.path(session).exists() for session in sessions):
            from octomind_acp.features.memory.extraction.work import Worker

            await Worker(self._around, self._queue, self._report, self._tell, self._warn).run(sessions, own_until)

    def _observe(self) -> None:
        conversation, cost = self._conversation, self._around.history.totals.turn_cost
        request = conversation.latest_request()
        after = max(self._observed, 0 if request is None else conversation.numbers[request] - 1)
        messages, verdict = [message for _, message in conversation.numbered(after)], self._verdict
        self._observed, self._verdict = conversation.latest, ""

        async def observe() -> None:
            from octomind_acp.features.memory.evolution.evolution import Evolution

            try:
                for news in await Evolution(self._around).observe(messages, verdict, cost):
                    self._tell(news)
            except UserError as error:
                self._warn(str(error))

        self._around.upkeep.start(observe)

    def _report(self, stored: list[Memory]) -> None:
        if not stored:
            return
        if not self._closed:
            counts = Counter(self._around.state.get("learnt") or {})
            counts.update(memory.memory_type for memory in stored)
            self._around.state.put("learnt", dict(counts))
        named = "; ".join(f"the {_KINDS[memory.memory_type]} {code(memory.heading)}" for memory in stored)
        stop = "" if stored[-1].heading.endswith((".", "!", "?", "…")) else "."
        self._tell(f"Learnt {named}{stop} /learning lists what is remembered.")

    def _tell(self, text: str) -> None:
        (self._queue.leave_word if self._closed else self._around.upkeep.tell)(text)

    def _warn(self, text: str) -> None:
        (self._queue.leave_word if self._closed else self._around.upkeep.warn)(self._around.redact(text))


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
