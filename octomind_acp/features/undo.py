"""Diffs for the files that a command changed, and `/undo`."""

import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from octomind_acp.core.codec import Json, printable
from octomind_acp.core.errors import UserError
from octomind_acp.core.executor import clash
from octomind_acp.core.feature import Answer, Command, Feature
from octomind_acp.core.hooks import Hooks
from octomind_acp.core.markdown import bullets, code
from octomind_acp.core.messages import UserMessage
from octomind_acp.core.redaction import Redactor
from octomind_acp.core.seams import State
from octomind_acp.core.tool import (
    Access,
    Action,
    Progress,
    Tool,
    ToolResult,
    WrappedAction,
    WrappedTool,
)
from octomind_acp.host.workspace import Workspace

if TYPE_CHECKING:
    from octomind_acp.host.undo.recorder import Recorder
    from octomind_acp.host.undo.restoring import Restoration

_MOST_NAMED = 30
_MOST_FAULTS = 20


class _Traffic:
    """Keeps apart the calls of parallel sessions that the recorder could not tell apart, as a batch does its own."""

    def __init__(self) -> None:
        self._running: dict[anyio.Event, Access] = {}

    @asynccontextmanager
    async def admit(self, access: Access) -> AsyncIterator[None]:
        while other := next((ended for ended, each in self._running.items() if clash(each, access)), None):
            await other.wait()
        self._running[ended := anyio.Event()] = access
        try:
            yield
        finally:
            del self._running[ended]
            ended.set()


@dataclass
class Undo:
    """A turn is known by the time at which it began."""

    workspace: Workspace
    env: Mapping[str, str]
    redact: Redactor
    folder: Path
    state: State
    turn: int = 0
    traffic: _Traffic = field(default_factory=_Traffic)

    def feature(self) -> Feature:
        return Feature(
            commands=[Command("undo", "Restore the files that the last turn changed", self.command, waits=True)],
            hooks=Hooks(on_input=self.on_input),
            performing=self.begin,
            wrap=lambda tool: WrappedTool(tool, self.plan),
        )

    @asynccontextmanager
    async def following(self) -> AsyncIterator[None]:
        """Around a script, such as a formatter, which changes files behind the back of /undo and of the editor."""
        started = time.time()
        try:
            async with self.recorder.following(self.turn) if "recorder" in vars(self) else nullcontext():
                yield
        finally:
            self.workspace.note_command_ran(started)

    @cached_property
    def recorder(self) -> "Recorder":
        from octomind_acp.host.undo.recorder import Recorder  # a session that only reads never loads SQLite

        return Recorder(self.workspace, self.env, self.redact, self.folder, self._note_fault)

    async def on_input(self, message: UserMessage) -> None:
        if message.source == "user" or not self.turn:
            self.begin()

    def begin(self) -> None:
        self.turn = max(time.time_ns() // 1000, self.turn + 1)

    def plan(self, tool: Tool, arguments: Json) -> Action:
        action = tool.plan(arguments)
        return _RecordedAction(action, self) if action.access.mode in ("write", "run") else action

    async def command(self, _: str) -> Answer:
        try:
            return await self._undo()
        except (OSError, ValueError) as error:
            raise UserError(printable(f"The undo did not finish: {error}. Repeat /undo once that is fixed.")) from None

    @property
    def _faults(self) -> dict[int, str]:
        """Kept in the log, since the side folder may be what failed."""
        return dict(self.state.get("faults") or ())

    def _note_fault(self, turn: int, reason: str) -> None:
        if turn not in self._faults:
            self.state.put("faults", [*self._faults.items(), (turn, printable(reason))][-_MOST_FAULTS:])

    async def _undo(self) -> Answer:
        from octomind_acp.host.undo.restoring import Restoration, restore  # as for the recorder

        store = self.recorder.store
        await self.recorder.recover()
        turns, faults = await store.use(lambda records: records.turns()), self._faults
        # A turn whose record is incomplete may have changed anything, so it is never passed over.
        chosen = max([turn.id for turn in turns if turn.changed] + list(faults), default=0)
        limits = list(dict.fromkeys(limit for turn in turns if turn.id >= chosen for limit in turn.limits))
        if not chosen:
            return Answer(printable("\n\n".join(["There is nothing to undo.", *limits])))
        record = next((turn for turn in turns if turn.id == chosen), None)
        if record and record.scripted and self.state.get("warned") != chosen:
            self.state.put("warned", chosen)
            names = self._list("Nothing was undone yet. These changed while a hook or validator ran:", record.scripted)
            raise UserError(f"{names}\n\nThat may be your own work. Repeat /undo to take those changes back too.")
        done = await restore(record, store, self.workspace) if record else Restoration()
        if done.edited:
            names = self._list(
                "Nothing was undone, because these files were edited after the agent changed them:", done.edited
            )
            raise UserError(f"{names}\n\nTake those edits back, unsaved ones too, and repeat /undo.")
        await store.use(lambda records: records.drop_from(chosen))
        if chosen in faults:
            limits.insert(0, f"Changes of that turn could not be recorded, and stay: {faults.pop(chosen)}.")
            self.state.put("faults", list(faults.items()))
        passed = sum(turn.ran_commands for turn in turns if turn.id > chosen)
        text = printable("\n\n".join([*_how_far_back(passed), *self._report(done), *limits]))
        note = f"The user ran /undo, which takes back the file changes of an earlier turn.\n\n{text}"
        return Answer(text, self.redact(note) if done.targets else "")

    def _report(self, done: "Restoration") -> list[str]:
        groups = {
            "Restored:": [path for path, target in done.targets.items() if target.kind != "missing"],
            "Removed:": [path for path, target in done.targets.items() if target.kind == "missing"],
            "Not restored, since there is no exact copy:": done.lost,
            "Not removed, since each may have been moved here and be the only copy:": done.spared,
            "Not restored, since /undo never writes inside `.git`:": done.in_git,
            "Left as they are, since each may hold the only copy of a provider key:": done.with_keys,
        }
        lists = [self._list(title, paths) for title, paths in groups.items() if paths]
        if done.rescued:
            lists.append(f"The files as they were before this undo are kept in {code(str(done.rescued))}.")
        return lists if done.targets else ["No file was restored.", *lists]

    def _list(self, title: str, paths: Sequence[str]) -> str:
        names = [code(self.workspace.label(self.workspace.named(Path(path)))) for path in paths[:_MOST_NAMED]]
        more = [f"and {len(paths) - _MOST_NAMED:,} more"] if len(paths) > _MOST_NAMED else []
        return f"{title}\n\n{bullets(names + more)}"


def _how_far_back(passed: int) -> list[str]:
    """`passed` counts the later turns that ran commands, one of which the user may have meant."""
    if not passed:
        return []
    turns = "1 later turn" if passed == 1 else f"{passed:,} later turns"
    return [
        f"This undoes an earlier turn, going back past {turns} whose commands changed no recorded file."
        " What those commands did to ignored files stays."
    ]


class _RecordedAction(WrappedAction):
    def __init__(self, action: Action, undo: Undo) -> None:
        super().__init__(action)
        self._undo = undo

    async def run(self, progress: Progress) -> ToolResult:
        async with self._undo.traffic.admit(self.access):
            return await self._undo.recorder.run(self._undo.turn, self._action, self.card, progress)
