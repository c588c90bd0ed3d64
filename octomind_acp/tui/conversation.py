"""Carries what the user types to a session, in order, and opens the sessions that they ask for."""

import os
from collections import deque
from contextlib import suppress
from pathlib import Path

import anyio
from anyio.abc import TaskGroup

from octomind_acp.agents.placeholders import Placeholders, expand
from octomind_acp.context import FeatureContext
from octomind_acp.core.errors import UserError
from octomind_acp.core.events import CommandRan
from octomind_acp.core.feature import Command
from octomind_acp.core.messages import Part, Text
from octomind_acp.core.tasks import plain_task_group
from octomind_acp.services.accounts import endpoint_of
from octomind_acp.services.commands import CommandRegistry
from octomind_acp.services.engine import CliOptions, Engine
from octomind_acp.services.options import OpenOptions
from octomind_acp.services.usage import show_usage
from octomind_acp.session.lifespan import run_engine
from octomind_acp.session.registry import SessionRegistry
from octomind_acp.session.session import Session
from octomind_acp.tui.banner import banner
from octomind_acp.tui.commands import TerminalCommands
from octomind_acp.tui.completion import Completions, attachments
from octomind_acp.tui.draft import Submission
from octomind_acp.tui.frontend import TerminalFrontend
from octomind_acp.tui.page import Page
from octomind_acp.tui.paint import paint
from octomind_acp.tui.prompt import Prompt


async def converse(prompt: Prompt, cli_options: CliOptions, mode: str | None) -> None:
    """Run the terminal UI until the user leaves. Raises UserError when the first session cannot be opened."""
    async with run_engine(cli_options) as (engine, sessions), plain_task_group() as tasks:
        conversation = Conversation(prompt, engine, sessions, mode)
        await conversation.begin()
        tasks.start_soon(conversation.listen, tasks)
        await prompt.leaving.wait()
        tasks.cancel_scope.cancel()
    if conversation.session.title:
        prompt.print(["", paint(f"To go on: octomind --resume {conversation.session.id}", "dim")])


class Conversation:
    """Connects the prompt to the open session. From `begin` on, there is exactly one."""

    session: Session
    _frontend: TerminalFrontend

    def __init__(self, prompt: Prompt, engine: Engine, sessions: SessionRegistry, mode: str | None) -> None:
        self._prompt, self._engine, self._sessions, self._cwd = prompt, engine, sessions, Path.cwd()
        self._settings = {"mode": mode} if mode else {}
        self._commands = TerminalCommands(
            prompt, sessions, self._cwd, self._switch, lambda: self._frontend.transcript.last_reply
        )
        self._queue: deque[Submission] = deque()
        self._working = False

    async def begin(self) -> None:
        prompt = self._prompt
        self.session, self._frontend = await self._open(None)
        prompt.live, prompt.interrupt = self._live, self._interrupt
        prompt.busy = lambda: self._working or bool(self._frontend.page.status.began or self._frontend.page.calls)
        prompt.draft.completer = Completions(lambda: self.session)
        await self._greet()

    async def _greet(self) -> None:
        session, page = self.session, self._frontend.page
        current = {option.key: option.current for option in session.options.config_options()}
        home = os.path.expanduser("~")
        folder = f"~{os.sep}{self._cwd.relative_to(home)}" if Path(home) in self._cwd.parents else str(self._cwd)
        facts = {"role": current["agent"], "model": current["model"], "folder": folder, "session": self.session.id}
        self._prompt.print(banner(facts, self._prompt.width))
        try:
            if welcome := await _welcome(session.context()):
                page.note(welcome, "", "  ")
            config = session.context().config
            endpoint_of(session.options.profile(config, session.options.agent(config)).name, config)
        except UserError as fault:
            page.note(self._engine.diagnostics.redact(str(fault)), "yellow", "! ")
        if session.title:
            self._frontend.transcript.replay(await self._sessions.events(session.id))
        page.status.mode = current["mode"]
        show_usage(self.session.journal)
        self._engine.later(0, self._warm)

    async def listen(self, tasks: TaskGroup) -> None:
        while True:
            typed = await self._prompt.typed.get()
            command = self._remember(typed)
            if command and command.live and self._prompt.busy():
                tasks.start_soon(self._handle, typed)
                continue
            self._queue.append(typed)
            if not self._working:
                self._working = True
                tasks.start_soon(self._work)
            self._prompt.redraw()

    async def _warm(self) -> None:
        self.session.warm_up()

    def _remember(self, typed: Submission) -> Command | None:
        """Add an input to the history with its secrets redacted, and return the command that it is, if any."""
        found = self._terminal_command(typed.text)
        with suppress(UserError):  # a broken config cannot say what is a key, so nothing is saved
            commands = self.session.commands()
            found = found or commands.parse(typed.text)
            if found and found[0].secrets:
                self.session.redact.add(found[0].secrets(found[1]))
            self._prompt.draft.remember(self.session.redact(typed.text))
        return found[0] if found else None

    def _terminal_command(self, line: str) -> tuple[Command, str] | None:
        """Find one of the terminal's commands without the session, so that it works with a broken config too."""
        named = line.split(maxsplit=1)[0].lower() in (f"/{command.name}" for command in self._commands.all)
        return CommandRegistry(self._commands.all).parse(line) if named else None

    async def _work(self) -> None:
        while self._queue:
            if self.session.turn_lock.locked():
                # A turn that the background began. A prompt that waited in the session would cancel its questions.
                async with self.session.turn_lock:
                    pass
            if self._queue:  # Ctrl+C takes back what waits
                await self._handle(self._queue.popleft())
        self._working = False
        self._prompt.redraw()

    async def _handle(self, typed: Submission) -> None:
        frontend, diagnostics = self._frontend, self._engine.diagnostics
        frontend.page.user_message(diagnostics.redact(typed.shown))
        frontend.transcript.last_error = ""
        try:
            if found := self._terminal_command(typed.text):
                frontend.emit(CommandRan("", (await found[0].run(found[1])).text))
            else:
                await self._submit(typed)
        except Exception as error:
            if not isinstance(error, UserError):
                diagnostics.bug(error)
            if not frontend.transcript.last_error:
                words = str(error) if isinstance(error, UserError) else f"Internal error: {error!r}"
                frontend.page.note(diagnostics.redact(words), "red", "✗ ")

    async def _submit(self, typed: Submission) -> None:
        """Send an input to the session, and time a slow command such as /compact, which emits no turn events."""
        page, parts = self._frontend.page, self._parts(typed)
        found = typed.text.lstrip().startswith("/") and self.session.commands().parse(typed.text)
        if not (found and found[0].exclusive) or found[0].live:
            await self.session.submit(parts)
            return
        page.status.begin_command()
        began = page.status.command_began
        try:
            if await self.session.submit(parts) == "cancelled" and self._frontend.transcript.last_end < began:
                page.note("Interrupted", mark="")
        finally:
            page.status.command_began = 0

    def _parts(self, typed: Submission) -> list[Part]:
        """Build a message's parts. Mentions inside a paste are not the user's, and a command gets no images."""
        attached, missing = attachments(typed.shown, self._cwd)
        if missing:
            warning = f"Not found, so sent as text with nothing attached: {', '.join(missing)}"
            self._frontend.page.note(self._engine.diagnostics.redact(warning), "yellow", "! ")
        parts: list[Part] = [Text(typed.text), *attached]
        if self._commands.images and not self.session.commands().parse(typed.text):
            parts += [image for _, image in self._commands.images]
            self._commands.images.clear()
        return parts

    def _interrupt(self) -> None:
        """Cancel the turn, and put the messages that were waiting back in the input."""
        self.session.cancel()
        if self._queue:
            buffer = self._prompt.draft.buffer
            buffer.text = "\n".join(filter(None, [*(typed.shown for typed in self._queue), buffer.text]))
            buffer.cursor_position = len(buffer.text)
            self._queue.clear()

    def _live(self) -> list[str]:
        waiting = [f"next: {self._engine.diagnostics.redact(typed.shown)}" for typed in self._queue]
        return self._frontend.page.live(waiting + [f"attached: {name}" for name, _ in self._commands.images])

    async def _open(self, session_id: str | None) -> tuple[Session, TerminalFrontend]:
        frontend = TerminalFrontend(Page(self._prompt, self._cwd))
        opening = OpenOptions(
            str(self._cwd), lambda _: frontend, settings=self._settings, commands=self._commands.all, replays=True
        )
        if session_id:
            return (await self._sessions.load(session_id, opening))[0], frontend
        return await self._sessions.new(opening), frontend

    async def _switch(self, session_id: str | None) -> None:
        if session_id == (former := self.session.id):
            raise UserError("That is this session.")
        opened = await self._open(session_id)
        with anyio.CancelScope(shield=True):
            await self._sessions.close(former)
        self.session, self._frontend = opened
        self._prompt.print([""])
        await self._greet()


async def _welcome(ctx: FeatureContext) -> str:
    """Return the agent's greeting, if it has one. Raises UserError."""
    agent = ctx.agent()
    if not (text := agent.welcome.strip()):
        return ""
    return ctx.redact(expand(text, await Placeholders(agent.tag, ctx.workspace.cwd, ctx.env, str).values_for(text)))
