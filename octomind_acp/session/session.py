"""One conversation: takes prompts and commands in turn."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TypeVar

import anyio

from octomind_acp.core.errors import UserError
from octomind_acp.core.events import CommandRan, MessageAdded, StopReason
from octomind_acp.core.feature import Command, CommandResult
from octomind_acp.core.messages import Part, Text, UserMessage, new_id
from octomind_acp.services.jobs import Inbox
from octomind_acp.session.outfit import KitView, Outfit
from octomind_acp.session.turn import answer_prompt
from octomind_acp.session.wakes import Wakes
from octomind_acp.session.wiring import Wiring
from octomind_acp.storage.store import SessionEntry

T = TypeVar("T")


class Session:
    """All that a front end has of a session. What is not about taking turns belongs in one of the four parts."""

    def __init__(self, wiring: Wiring) -> None:
        self.journal, self.choices = wiring.journal, wiring.choices
        self.inbox: Inbox = wiring.jobs
        self.between_turns = anyio.Lock(fast_acquire=True)  # whoever holds it is sure that no turn runs
        self.outfit = Outfit(wiring.planner, self.between_turns)
        self._wiring = wiring
        self._prompts: set[anyio.CancelScope] = set()
        self._wakes = Wakes(wiring, self.between_turns, self._prompts)
        self._closed = False

    @property
    def entry(self) -> SessionEntry:
        return self._wiring.seat.listing.entry

    @property
    def id(self) -> str:
        return self.entry.id

    @property
    def pending(self) -> bool:
        """Whether background work will yet bring a turn that is worth waiting for."""
        return self._wiring.jobs.holding("turn", "exit") or self._wakes.due

    async def settled(self) -> None:
        """Wait until no job holds the exit, no post is about to start a turn, and no turn runs."""
        while True:
            await self._wiring.jobs.until(lambda: not self.pending)
            async with self.between_turns:
                if not self.pending:
                    return

    async def submit(self, parts: Sequence[Part]) -> StopReason:
        """Run a turn or a slash command, after any that is running. Raises UserError when a turn fails."""
        if self.between_turns.locked() and (found := _command_in(parts, self.outfit.current)) and found[0].live:
            return await self._obey(parts, found)
        return await self._in_turn(partial(self._take, parts)) or "cancelled"

    async def answer(self, parts: Sequence[Part]) -> StopReason:
        """Like `submit`, for words that are not the user's own and so are never a command."""
        return await self._in_turn(partial(self._answer, parts)) or "cancelled"

    async def command(self, line: str) -> CommandResult:
        """Run a slash command outside the transcript. Raises UserError."""
        if not (found := self.outfit.current().registry().parse(line)):
            raise UserError(f"There is no command {line[:50]!r}. /help lists the commands.")
        self._learn_secrets(*found)
        if found[0].exclusive:
            answer = await self._in_turn(partial(self._run, *found)) or CommandResult("Cancelled.")
        else:
            answer = await self._run(*found)
        if answer.prompt:
            await self._in_turn(partial(self._answer, [Text(answer.prompt)], answer.expanded))
        return answer

    def set_default_title(self, text: str) -> None:
        """For an untitled session whose first prompt will hold more than the user's words."""
        self._wiring.seat.listing.set_default_title(self.journal.log.redact(text))

    def cancel(self) -> None:
        """Stop the running turn, and those waiting behind it."""
        self._wiring.jobs.cancel("turn")
        for scope in self._prompts:
            scope.cancel()
        self._wakes.cancel()

    def hang_up(self) -> None:
        """The user has gone. Their prompts and the work that has no end stop, and the rest goes on."""
        self._wiring.jobs.cancel("nothing", *(() if self._wakes.running else ("turn",)))
        for scope in self._prompts:
            scope.cancel()

    async def aclose(self) -> None:
        """Afterwards no process of this session is left, and another process may open it."""
        self.cancel()
        with anyio.CancelScope(shield=True):
            async with self.between_turns:
                if not self._closed:
                    self._closed = True
                    self._wakes.close()
                    await self._wiring.aclose()

    async def _in_turn(self, work: Callable[[], Awaitable[T]]) -> T | None:
        """None when it is cancelled."""
        with anyio.CancelScope() as scope:
            self._prompts.add(scope)
            self._wakes.make_way()
            try:
                async with self.between_turns:
                    return None if self._closed else await self._tidily(work)
            finally:
                self._prompts.discard(scope)
        return None

    async def _tidily(self, work: Callable[[], Awaitable[T]]) -> T:
        """Afterwards, let go of the kits that a change of config has replaced."""
        try:
            return await work()
        finally:
            if not self._wiring.jobs.holding("turn", "exit", "nothing"):
                await self._wiring.kits.drop_former()

    async def _take(self, parts: Sequence[Part]) -> StopReason:
        found = _command_in(parts, self._wiring.kits.current)
        return await (self._obey(parts, found) if found else self._answer(parts))

    async def _obey(self, parts: Sequence[Part], found: tuple[Command, str]) -> StopReason:
        self._learn_secrets(*found)
        self.journal.emit(CommandRan(_line(parts), ""))
        try:
            answer = await self._run(*found)
        except UserError as refusal:
            answer = CommandResult(self.journal.log.redact(str(refusal)))
        attached = [part for part in parts if not isinstance(part, Text)]
        if answer.prompt:
            return await self._answer([Text(answer.prompt), *attached], answer.expanded)
        if attached:
            unused = "The attachments were not used, since a command does not reach the model."
            answer = answer._replace(text=f"{answer.text}\n\n{unused}")
        self.journal.emit(CommandRan("", answer.text, answer.result))
        self._wiring.notices.show()
        return "end_turn"

    def _learn_secrets(self, command: Command, text: str) -> None:
        self.journal.log.redact.add(command.secrets(text) if command.secrets else ())

    async def _run(self, command: Command, text: str) -> CommandResult:
        self._wiring.keep_saved()
        if command.exclusive:
            self._wiring.begin_request()
        if command.from_project:
            kit = await self._wiring.vetted_kit()
            command = kit.registry().commands.get(command.name.lower(), command)
        redact = self.journal.log.redact
        # A command that runs something needs what was typed. Any other could only store or echo a key.
        answer = await command.run(text if command.from_project or command.secrets else redact(text))
        if answer.note:
            self.journal.emit(MessageAdded(new_id(), UserMessage((Text(redact(answer.note)),), "command")))
        return answer._replace(text=redact(answer.text))

    async def _answer(self, parts: Sequence[Part], expanded: bool = False) -> StopReason:
        self._wakes.since_prompt = 0
        return await answer_prompt(self._wiring, parts, expanded)


def _command_in(parts: Sequence[Part], kit: Callable[[], KitView]) -> tuple[Command, str] | None:
    if isinstance(parts[0], Text) and (line := _line(parts)).lstrip().startswith("/"):
        return kit().registry().parse(line)
    return None


def _line(parts: Sequence[Part]) -> str:
    return " ".join(part.text for part in parts if isinstance(part, Text))
