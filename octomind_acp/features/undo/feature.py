"""The undo feature, which records the files that each turn changes, shows a command's diffs, and adds `/undo`."""

import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from octomind_acp.context import FeatureContext
from octomind_acp.core.codec import Json
from octomind_acp.core.feature import Command, CommandResult, Feature
from octomind_acp.core.hooks import Hooks
from octomind_acp.core.interfaces import ChangeTracker
from octomind_acp.core.messages import UserMessage
from octomind_acp.core.tool import PreparedCall, Progress, Tool, ToolResult, WrappedCall, WrappedTool

if TYPE_CHECKING:
    from octomind_acp.features.undo.command import UndoCommand


def build(ctx: FeatureContext) -> Feature:
    if ctx.parent:  # a subagent's changes are part of the user's turn
        tracker = ctx.root.features.get(ChangeTracker)
        return Feature(wrap_tool=tracker.wrap_tool, provides=tracker)
    undo = _Undo(ctx)
    description = "Restore the files that the last turn changed"
    return Feature(
        commands=[Command("undo", description, undo.run_command, "[edits]", exclusive=True)],
        hooks=Hooks(on_input=undo.on_input),
        before_changes=undo.begin_turn,
        wrap_tool=undo.wrap_tool,
        provides=undo,
        aclose=undo.aclose,
    )


class _Undo(ChangeTracker):
    """Numbers the turns, and loads the rest of the feature when a call first may change a file."""

    def __init__(self, ctx: FeatureContext) -> None:
        self._ctx = ctx
        self._turn = 0  # the current turn's id, which is the time at which it began, in microseconds
        self._command: UndoCommand | None = None

    async def on_input(self, message: UserMessage) -> None:
        if message.source == "user" or not self._turn:
            self.begin_turn()

    def begin_turn(self) -> None:
        self._turn = max(time.time_ns() // 1000, self._turn + 1)

    def wrap_tool(self, tool: Tool) -> Tool:
        return WrappedTool(tool, self._plan)

    @asynccontextmanager
    async def track_changes(self) -> AsyncIterator[None]:
        started = time.time()
        try:
            async with self._command.recorder.track_changes() if self._command else nullcontext():
                yield
        finally:
            self._ctx.project.note_command_ran(started)

    async def keep_unsaved(self, real: Path, data: bytes) -> None:
        if self._command:
            await self._command.recorder.keep_unsaved(real, data)

    async def run_command(self, text: str) -> CommandResult:
        return await self._load().run(text)

    async def aclose(self) -> None:
        if self._command:
            await self._command.recorder.aclose()

    def _plan(self, tool: Tool, arguments: Json) -> PreparedCall:
        call = tool.plan(arguments)
        return _RecordedCall(call, self._load) if call.access.mode in ("write", "run") else call

    def _load(self) -> "UndoCommand":
        if not self._command:
            from octomind_acp.features.undo.command import UndoCommand  # saves SQLite and the ciphers until needed

            self._command = UndoCommand(self._ctx, lambda: self._turn)
        return self._command


class _RecordedCall(WrappedCall):
    """A call that may change files. The recorder is loaded only when it runs, so that it delays no question."""

    def __init__(self, call: PreparedCall, load: Callable[[], "UndoCommand"]) -> None:
        super().__init__(call)
        self._load = load

    async def run(self, progress: Progress) -> ToolResult:
        return await self._load().recorder.run(self._inner, self.card, progress)
