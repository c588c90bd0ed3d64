"""Knows which session of a tree changed a file, so that none overwrites another's work unseen."""

import math
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from octomind_acp.core.codec import Json
from octomind_acp.core.errors import ToolError
from octomind_acp.core.tool import (
    Location,
    PreparedCall,
    Progress,
    Tool,
    ToolCard,
    ToolResult,
    WrappedCall,
    WrappedTool,
)
from octomind_acp.host.files import is_binary
from octomind_acp.host.read_tracker import ReadTracker
from octomind_acp.services.subagents.activity import SubagentActivity

_TICK = 0.02  # seconds by which a file's time may lag behind the clock
_HEAD = 8192  # bytes


class Writer(NamedTuple):
    session: str
    seen: ReadTracker
    tallies: Sequence[SubagentActivity]  # its superiors', then its own; none for the session at the top


class _Command:
    def __init__(self, writer: Writer) -> None:
        self.writer, self.began, self.ended = writer, time.time() - _TICK, math.inf


class WriteTracker:
    """A command's files are known by their times, which holds outside a repository and while it still runs."""

    def __init__(self) -> None:
        self.editors: defaultdict[str, set[str]] = defaultdict(set)  # by real path
        self.commands: list[_Command] = []
        self.running: set[_Command] = set()

    def forget(self) -> None:
        self.editors.clear()
        self.commands.clear()

    def watch(self, writer: Writer, tool: Tool) -> Tool:
        """Return the tool with its edits and commands recorded as those of `writer`."""

        def plan(tool: Tool, arguments: Json) -> PreparedCall:
            action = tool.plan(arguments)
            return _WatchedAction(action, self, writer) if action.access.mode in ("write", "run") else action

        return WrappedTool(tool, plan)

    def require_seen(self, writer: Writer, real: Path) -> None:
        """The file tools guard only what their own session has seen."""
        if writer.seen.last_digest(real) is None and self._by_another(writer.session, real) and _is_text(real):
            raise ToolError(f"Another agent may have changed {real}. Nothing was done: view it, then retry.")

    def credit(self, places: Sequence[Location]) -> None:
        """The first command to end is shown what all the running ones have changed."""
        suspects = [command.writer.tallies for command in self.running]
        for tally in {tally for tallies in suspects for tally in tallies}:
            tally.note_changed(places, sure=all(tally in tallies for tallies in suspects))

    def _by_another(self, session: str, real: Path) -> bool:
        if self.editors.get(str(real), set()) - {session}:
            return True
        others = [each for each in self.commands if each.writer.session != session]
        if not (others and real.exists()):
            return False
        status = real.stat()
        return any(each.began <= at <= each.ended for each in others for at in (status.st_mtime, status.st_ctime))


def _is_text(real: Path) -> bool:
    """Nothing else can be seen, so asking for a view would refuse its deletion for ever."""
    if real.is_symlink() or not real.is_file():
        return False
    with real.open("rb") as file:
        return not is_binary(file.read(_HEAD))


class _WatchedAction(WrappedCall):
    def __init__(self, action: PreparedCall, writes: WriteTracker, writer: Writer) -> None:
        super().__init__(action)
        self._writes, self._writer = writes, writer

    async def preview(self) -> ToolCard:
        await super().preview()
        if self.access.mode == "write":  # after the preview, since the edit itself refuses any later change
            self._writes.require_seen(self._writer, Path(self.access.target))
        return self.card

    async def run(self, progress: Progress) -> ToolResult:
        return await (self._edit if self.access.mode == "write" else self._command)(progress)

    async def _edit(self, progress: Progress) -> ToolResult:
        self._writes.editors[self.access.target].add(self._writer.session)
        result = await self._action.run(progress)
        for tally in () if result.failed else self._writer.tallies:
            tally.note_changed((result.card or self.card).locations, sure=True)
        return result

    async def _command(self, progress: Progress) -> ToolResult:
        writes, command = self._writes, _Command(self._writer)
        writes.commands.append(command)
        writes.running.add(command)
        try:
            result = await self._action.run(progress)
            # What it was found to change comes after the places that its card began with.
            writes.credit((result.card or self.card).locations[len(self.card.locations) :])
            return result
        finally:
            writes.running.remove(command)
            if not self.access.background:
                command.ended = time.time()
