"""One conversation: takes prompts in turn, and ends each turn properly whatever happens in it."""

import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

import anyio

from octomind_acp.core.errors import (
    PromptRejectedError,
    ProviderError,
    RequestRejectedError,
    TurnLimitError,
    UserError,
)
from octomind_acp.core.events import CommandRan, MessageAdded, Notice, StopReason, TurnEnded, TurnStarted, Withdrawn
from octomind_acp.core.feature import Answer, Command
from octomind_acp.core.loop import Turn
from octomind_acp.core.messages import Media, Part, Text, UserMessage, media_of, new_id
from octomind_acp.runtime.mentions import prepare_message
from octomind_acp.runtime.wiring import Wiring

T = TypeVar("T")

MOST_UNPROMPTED = 100  # turns between two prompts
_PAUSED = f"Background work has started {MOST_UNPROMPTED} turns since your last prompt. The rest waits for your next."


class Session:
    """The session API that every front end uses: `submit`, `command`, `cancel`, `aclose`, and its journal's events."""

    def __init__(self, wiring: Wiring, wakes: bool = True) -> None:
        self.wiring, self.journal = wiring, wiring.journal
        self.between_turns = anyio.Lock(fast_acquire=True)  # whoever holds it is sure that no turn runs
        self._prompts: set[anyio.CancelScope] = set()
        self._closed = False
        self._wakes: set[anyio.CancelScope] = set()  # the unprompted turns, running or due
        self._unprompted: anyio.CancelScope | None = None  # the one that is running
        self._unprompted_turns = 0
        if wakes:
            wiring.jobs.wake, wiring.gate.on_asking = self._wake, self._make_way

    @property
    def id(self) -> str:
        return self.wiring.listing.entry.id

    @property
    def pending(self) -> bool:
        """Whether background work will yet bring a turn that is worth waiting for."""
        return self.wiring.jobs.holding("turn", "exit") or bool(self._wakes and (self._unprompted or self._has_news()))

    async def settled(self) -> None:
        """Wait until no job holds the exit, no post is about to start a turn, and no turn runs."""
        while True:
            await self.wiring.jobs.until(lambda: not self.pending)
            async with self.between_turns:
                if not self.pending:
                    return

    async def submit(self, parts: Sequence[Part]) -> StopReason:
        """Run a turn or a slash command, after any that is running. Raises UserError when a turn fails."""
        if self.between_turns.locked() and (found := self._command_in(parts)) and found[0].live:
            return await self._take(parts)
        return await self._in_turn(partial(self._take, parts)) or "cancelled"

    async def answer(self, parts: Sequence[Part]) -> StopReason:
        """Like `submit`, for words that are not the user's own and so are never a command."""
        return await self._in_turn(partial(self._answer, parts)) or "cancelled"

    async def command(self, line: str) -> str:
        """Run a slash command outside the transcript, and return what it says. Raises UserError."""
        if not (found := self.wiring.kit().registry().parse(line)):
            raise UserError(f"There is no command {line[:50]!r}. /help lists the commands.")
        self._learn_secrets(*found)
        if found[0].waits:
            answer = await self._in_turn(partial(self._run, *found)) or Answer("Cancelled.")
        else:
            answer = await self._run(*found)
        if answer.prompt:
            await self._in_turn(partial(self._answer, [Text(answer.prompt)], answer.expanded))
        return answer.text

    def cancel(self) -> None:
        """Stop the running turn, and those waiting behind it."""
        self.wiring.jobs.cancel("turn")
        for scope in self._prompts | self._wakes:
            scope.cancel()

    def hang_up(self) -> None:
        """The user has gone. Their prompts and the work that has no end stop, and the rest goes on."""
        self.wiring.jobs.cancel("nothing", *(() if self._unprompted else ("turn",)))
        for scope in self._prompts:
            scope.cancel()

    async def aclose(self) -> None:
        """Afterwards no process of this session is left, and another process may open it."""
        self.cancel()
        with anyio.CancelScope(shield=True):
            async with self.between_turns:
                if not self._closed:
                    self._closed = True
                    await self.wiring.aclose()

    async def _in_turn(self, work: Callable[[], Awaitable[T]]) -> T | None:
        """None when it is cancelled."""
        with anyio.CancelScope() as scope:
            self._prompts.add(scope)
            self._make_way()
            try:
                async with self.between_turns:
                    return None if self._closed else await work()
            finally:
                self._prompts.discard(scope)
        return None

    def _make_way(self) -> None:
        """An editor may hide a question that comes outside a prompt, so no prompt waits behind one."""
        if self._unprompted and self._prompts and self.wiring.gate.asking:
            self._unprompted.cancel()

    def _has_news(self) -> bool:
        return any(posted.wakes for posted in self.journal.history.inbox.values())

    def _wake(self) -> None:
        self._wakes.add(scope := anyio.CancelScope())
        self.wiring.services.later(0, self._run_unprompted, scope)

    async def _run_unprompted(self, scope: anyio.CancelScope) -> None:
        """Run a turn that nobody asked for, unless by then another has read the inbox or the user has cancelled."""
        try:
            with scope:
                async with self.between_turns:
                    if self._has_news() and not (self._closed or scope.cancel_called):
                        self._unprompted = scope
                        await self._answer_inbox()
        except UserError as failure:
            self.journal.emit(Notice(f"A turn for background work failed. {failure}", "warning"))
        finally:
            self._unprompted = None if self._unprompted is scope else self._unprompted
            self._wakes.discard(scope)
            self.wiring.jobs.stir()

    async def _answer_inbox(self) -> StopReason:
        self._unprompted_turns += 1
        if self._unprompted_turns > MOST_UNPROMPTED:
            if self._unprompted_turns == MOST_UNPROMPTED + 1:
                self.journal.emit(Notice(_PAUSED, "warning"))
            return "limit"
        turn = await self.wiring.plan_turn(self.wiring.kit())
        self.wiring.begin_changes()
        self.wiring.tree.asked = 0
        return await self._drive(turn, None)

    def _command_in(self, parts: Sequence[Part]) -> tuple[Command, str] | None:
        if isinstance(parts[0], Text) and (line := _line(parts)).lstrip().startswith("/"):
            return self.wiring.kit().registry().parse(line)
        return None

    async def _take(self, parts: Sequence[Part]) -> StopReason:
        if not (found := self._command_in(parts)):
            return await self._answer(parts)
        self._learn_secrets(*found)
        self.journal.emit(CommandRan(_line(parts), ""))
        try:
            answer = await self._run(*found)
        except UserError as refusal:
            answer = Answer(self.journal.log.redact(str(refusal)))
        attached = [part for part in parts if not isinstance(part, Text)]
        if answer.prompt:
            return await self._answer([Text(answer.prompt), *attached], answer.expanded)
        if attached:
            answer = Answer(
                f"{answer.text}\n\nThe attachments were not used, since a command does not reach the model."
            )
        self.journal.emit(CommandRan("", answer.text))
        self.wiring.show_notices()
        return "end_turn"

    def _learn_secrets(self, command: Command, text: str) -> None:
        self.journal.log.redact.add(command.secrets(text) if command.secrets else ())

    async def _run(self, command: Command, text: str) -> Answer:
        if command.waits:
            self.wiring.begin_request()
        if command.from_project:
            kit = await self.wiring.settle_trust(self.wiring.kit())
            command = kit.registry().commands.get(command.name.lower(), command)
        redact = self.journal.log.redact
        # A command that runs something needs what was typed. Any other could only store or echo a key.
        answer = await command.run(text if command.from_project or command.secrets else redact(text))
        if answer.note:
            self.journal.emit(MessageAdded(new_id(), UserMessage((Text(redact(answer.note)),), "command")))
        return answer._replace(text=redact(answer.text))

    async def _answer(self, parts: Sequence[Part], expanded: bool = False) -> StopReason:
        kit = await self.wiring.settle_trust(self.wiring.kit())
        turn = await self.wiring.plan_turn(kit)
        kit.gateway.require_takes(turn.request.profile.name, [part for part in parts if isinstance(part, Media)])
        message = await prepare_message(parts, kit, self.wiring.warn)
        self.wiring.listing.title_after(message)
        self._unprompted_turns = 0
        self.wiring.begin_request()
        return await self._drive(turn, replace(message, at=time.time(), expanded=expanded))

    async def _drive(self, turn: Turn, message: UserMessage | None) -> StopReason:
        self.journal.emit(TurnStarted(time.time()))
        stop: StopReason = "cancelled"
        withdrawn: Withdrawn = "nothing"
        error, services = "", self.wiring.services
        try:
            await turn.take_inbox()
            if message:
                await turn.take(message)
            self.wiring.show_notices()
            stop = await turn.run()
        except TurnLimitError as limit:
            self.journal.emit(Notice(str(limit), "warning"))
            stop = "limit"
        except ProviderError as failure:
            withdrawn, consequence = self._to_withdraw(failure)
            stop, error = "error", f"{failure}{consequence}"
            raise ProviderError(error) from None
        except Exception as failure:
            if isinstance(failure, PromptRejectedError):
                self.journal.emit(MessageAdded(new_id(), UserMessage((), "hook", instead=True)))
            stop, error = "error", str(failure)
            raise
        finally:
            await self.wiring.jobs.stop_holding("turn")
            self.journal.emit(TurnEnded(time.time(), stop, error, withdrawn))
            services.diagnostics.debug("turn ended", session=self.id, stop=stop, error=error)
            services.tasks.start_soon(self.journal.log.sync)
        return stop

    def _to_withdraw(self, failure: ProviderError) -> tuple[Withdrawn, str]:
        """Servers refuse an image with all kinds of status, so any failure may be down to one."""
        if isinstance(failure, RequestRejectedError):
            return "all", " What came after the last reply will not be sent again."
        if any(map(media_of, self.journal.history.unanswered())):
            return "media", " The image or sound will not be sent again unless you attach it anew."
        return "nothing", ""


def _line(parts: Sequence[Part]) -> str:
    return " ".join(part.text for part in parts if isinstance(part, Text))
