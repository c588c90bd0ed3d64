"""Knows which session or subagent changed a file, so that none overwrites another's work unseen."""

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
    """A session or subagent that may change files."""

    session: str
    seen: ReadTracker
    activities: Sequence[SubagentActivity]  # those of the subagents above it, then its own; none for the user's session


class _Command:
    """Who ran a command, and when."""

    def __init__(self, writer: Writer) -> None:
        # It outlives a subagent, so it does not keep `writer.seen`, which leads to the whole session.
        self.session, self.activities = writer.session, writer.activities
        self.began, self.ended = time.time() - _TICK, math.inf


class WriteTracker:
    """Records the edits and commands of a session and its subagents since the user last wrote.

    A command's files are known by their times, which works outside a repository and while it still runs.
    """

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
            call = tool.plan(arguments)
            return _TrackedCall(call, self, writer) if call.access.mode in ("write", "run") else call

        return WrappedTool(tool, plan)

    def require_seen(self, writer: Writer, real: Path) -> None:
        """Raise ToolError if another agent has changed a file that this one has never seen.

        The file tools guard only what their own session has seen.
        """
        if writer.seen.last_digest(real) is None and self._by_another(writer.session, real) and _is_text(real):
            raise ToolError(f"Another agent may have changed {real}. Nothing was done: view it, then retry.")

    def attribute(self, places: Sequence[Location]) -> None:
        """Attribute changed files to every running command, since the first to end finds the changes of all."""
        suspects = [command.activities for command in self.running]
        for activity in {activity for activities in suspects for activity in activities}:
            activity.note_changed(places, sure=all(activity in activities for activities in suspects))

    def _by_another(self, session: str, real: Path) -> bool:
        if self.editors.get(str(real), set()) - {session}:
            return True
        others = [each for each in self.commands if each.session != session]
        if not (others and real.exists()):
            return False
        status = real.stat()
        return any(each.began <= at <= each.ended for each in others for at in (status.st_mtime, status.st_ctime))


def _is_text(real: Path) -> bool:
    """Say whether a file is text. No other can be viewed, so asking for a view would refuse its deletion for ever."""
    if real.is_symlink() or not real.is_file():
        return False
    with real.open("rb") as file:
        return not is_binary(file.read(_HEAD))


class _TrackedCall(WrappedCall):
    def __init__(self, call: PreparedCall, writes: WriteTracker, writer: Writer) -> None:
        super().__init__(call)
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
        result = await super().run(progress)
        if not result.failed:
            for activity in self._writer.activities:
                activity.note_changed((result.card or self.card).locations, sure=True)
        return result

    async def _command(self, progress: Progress) -> ToolResult:
        writes, command = self._writes, _Command(self._writer)
        writes.commands.append(command)
        writes.running.add(command)
        try:
            result = await super().run(progress)
            # What it was found to change comes after the places that its card began with.
            writes.attribute((result.card or self.card).locations[len(self.card.locations) :])
            return result
        finally:
            writes.running.remove(command)
            if not self.access.background:
                command.ended = time.time()
