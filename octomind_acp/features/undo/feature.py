"""Diffs for the files that a command changed, and `/undo`."""

import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, nullcontext, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from octomind_acp.context import FeatureContext
from octomind_acp.core.codec import Json, printable
from octomind_acp.core.errors import ToolError, UserError
from octomind_acp.core.events import RESTORED_FILES
from octomind_acp.core.executor import clash
from octomind_acp.core.feature import Command, CommandResult, Feature
from octomind_acp.core.hooks import Hooks
from octomind_acp.core.interfaces import ChangeTracker
from octomind_acp.core.markdown import bullets, code
from octomind_acp.core.messages import UserMessage
from octomind_acp.core.tool import (
    Access,
    Confirmation,
    Location,
    PreparedCall,
    Progress,
    Tool,
    ToolCard,
    ToolResult,
    WrappedCall,
    WrappedTool,
)
from octomind_acp.host.environment import secret_values
from octomind_acp.providers.table import KEY_NAMES

if TYPE_CHECKING:
    from octomind_acp.features.undo.recorder import Recorder
    from octomind_acp.features.undo.restoring import Restoration
    from octomind_acp.features.undo.store import TurnRecord

_MOST_NAMED = 30
_MOST_ASKED = 500  # files that a question names one by one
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


def build(ctx: FeatureContext) -> Feature:
    if ctx.parent:  # a subagent's changes are part of the user's turn
        tracker = ctx.root.features.get(ChangeTracker)
        return Feature(wrap_tool=tracker.wrap_tool, provides=tracker)
    return Undo(ctx).feature()


class Undo(ChangeTracker):
    """Records what each turn changes, and takes it back. A turn is known by the time at which it began."""

    def __init__(self, ctx: FeatureContext) -> None:
        self._ctx, self.workspace, self.state = ctx, ctx.project, ctx.state("undo")
        self.turn = 0
        self.traffic = _Traffic()

    def feature(self) -> Feature:
        description = "Restore the files that the last turn changed"
        return Feature(
            commands=[Command("undo", description, self.command, "[edits]", exclusive=True)],
            hooks=Hooks(on_input=self.on_input),
            before_changes=self.begin,
            wrap_tool=self.wrap_tool,
            provides=self,
            aclose=self.aclose,
        )

    def wrap_tool(self, tool: Tool) -> Tool:
        return WrappedTool(tool, self.plan)

    async def keep_unsaved(self, real: Path, data: bytes) -> None:
        await self.recorder.keep_unsaved(real, data)

    async def aclose(self) -> None:
        if "recorder" in vars(self):
            with suppress(OSError, UserError):  # the session's next turn makes room too
                await self.recorder.store.tidy()

    @asynccontextmanager
    async def track_changes(self) -> AsyncIterator[None]:
        """Around a script, such as a formatter, which changes files behind the back of /undo and of the editor."""
        started = time.time()
        try:
            async with self.recorder.following(self.turn) if "recorder" in vars(self) else nullcontext():
                yield
        finally:
            self.workspace.note_command_ran(started)

    @cached_property
    def recorder(self) -> "Recorder":
        from octomind_acp.features.undo.recorder import Recorder  # a session that only reads never loads SQLite
        from octomind_acp.features.undo.rescue import ProviderKeys
        from octomind_acp.features.undo.store import UndoStore

        ctx, config = self._ctx, self._ctx.config
        keys = ProviderKeys(secret_values(config.env, config.file_env, KEY_NAMES), KEY_NAMES, ctx.env, ctx.redact)
        store = UndoStore(config.data_dir, ctx.side_folder, keys)
        return Recorder(self.workspace, ctx.env, ctx.redact, store, self._note_fault)

    async def on_input(self, message: UserMessage) -> None:
        if message.source == "user" or not self.turn:
            self.begin()

    def begin(self) -> None:
        self.turn = max(time.time_ns() // 1000, self.turn + 1)

    def plan(self, tool: Tool, arguments: Json) -> PreparedCall:
        action = tool.plan(arguments)
        return _RecordedAction(action, self) if action.access.mode in ("write", "run") else action

    async def command(self, text: str) -> CommandResult:
        try:
            return await self._undo(edits_only=text.strip().lower() == "edits")
        except ToolError as error:
            raise UserError(printable(str(error))) from None
        except (OSError, ValueError) as error:
            raise UserError(printable(f"Nothing was undone: {error}. Repeat /undo once that is fixed.")) from None

    @property
    def _faults(self) -> dict[int, str]:
        """Kept in the log, since the side folder may be what failed."""
        return dict(self.state.get("faults") or ())

    def _note_fault(self, turn: int, reason: str) -> None:
        if turn not in self._faults:
            self.state.put("faults", [*self._faults.items(), (turn, printable(reason))][-_MOST_FAULTS:])

    async def _undo(self, edits_only: bool) -> CommandResult:
        from octomind_acp.features.undo.store import TurnRecord  # as for the recorder

        await self.recorder.recover()
        turns = await self.recorder.store.use(lambda records: records.turns())
        # A turn whose record is incomplete may have changed anything, so it is never passed over.
        undoable = {turn: TurnRecord(turn) for turn in self._faults}
        undoable |= {turn.id: turn for turn in (map(_own_edits, turns) if edits_only else turns) if turn.changed}
        if not undoable:
            return CommandResult(printable("\n\n".join(["There is nothing to undo.", *_limits(turns)])))
        for chosen in sorted(undoable, reverse=True)[:2]:
            if answer := await self._undo_turn(undoable[chosen], [turn for turn in turns if turn.id >= chosen]):
                return answer
            # When all that a turn changed is the user's own work, the turn before it must still be within reach.
            if undoable[chosen].changed.keys() - set(undoable[chosen].unattributed):
                break
        raise UserError("Nothing was undone, because it was not approved.")

    async def _undo_turn(self, turn: "TurnRecord", since: Sequence["TurnRecord"]) -> CommandResult | None:
        """Undo a turn, or return None if that is not approved. `since` are the records from that turn on."""
        from octomind_acp.features.undo.restoring import preview, restore  # as for the recorder

        store, faults, limits = self.recorder.store, self._faults, _limits(since)
        active = {*faults, *(each.id for each in since if each.ran_commands or each.changed)}
        passed = sum(later > turn.id for later in active)
        plan = self._unless_edited(turn, await preview(turn, store, self.workspace))
        if (approved := await self._approved(turn, plan, passed)) is None:
            return None
        done = self._unless_edited(turn, await restore(turn, approved, store, self.workspace))
        if turn.id in faults:
            limits.insert(0, f"Changes of that turn could not be recorded, and stay: {faults[turn.id]}.")
        if max(faults, default=0) >= turn.id:
            self.state.put("faults", [fault for fault in faults.items() if fault[0] < turn.id])
        if done.targets:
            self.state.put(RESTORED_FILES, [turn.id, sorted(map(printable, done.targets))])
        left_out = {path for each in since if each.id == turn.id for path in each.changed} - turn.changed.keys()
        report = self._report(done, sorted(left_out | (plan.targets.keys() - approved)))
        text = printable("\n\n".join([*_how_far_back(passed), *report, *limits]))
        note = f"The user ran /undo, which takes back the file changes of an earlier turn.\n\n{text}"
        return CommandResult(text, self._ctx.redact(note) if done.targets else "")

    def _unless_edited(self, turn: "TurnRecord", plan: "Restoration") -> "Restoration":
        if not plan.edited:
            return plan
        who, advice = "the agent", "Take those edits back, unsaved ones too, and repeat /undo."
        if set(plan.edited) <= set(turn.unattributed):
            who = "a command, or someone else while it ran,"
            advice += " Or use `/undo edits`, which takes back only the agent's own edits."
        names = self._list(
            f"Nothing was undone, because these files were edited after {who} changed them:", plan.edited
        )
        raise UserError(f"{names}\n\n{advice}")

    async def _approved(self, turn: "TurnRecord", plan: "Restoration", passed: int) -> set[str] | None:
        """Return the files that may be touched, asking where that is not certain. None is a refusal."""
        doubtful = sorted(plan.targets.keys() & turn.unattributed)
        own = sorted(plan.targets.keys() - set(doubtful))
        kept = [*plan.spared, *plan.with_keys]
        if not (passed or doubtful or (own and (plan.lost or kept))):
            return set(own)
        always = {
            "The agent edited these:": own,
            "These have no exact copy, and stay as they are:": plan.lost,
            "These may be the only copy of a file or of a key, and stay as they are:": kept,
        }
        doubt = "These changed while a command or script ran, so the change may be yours or another program's:"
        title = "Undo an earlier turn?" if passed else "Undo the last turn's changes?"
        notes = [*_how_far_back(passed), *turn.limits]
        if await self._ask(title, notes, {doubt: doubtful, **always}, plan):
            return set(plan.targets)
        if own and doubtful and await self._ask("Undo only the agent's own edits?", notes, always, plan):
            return set(own)
        return None

    async def _ask(
        self, title: str, notes: Sequence[str], groups: Mapping[str, Sequence[str]], plan: "Restoration"
    ) -> bool:
        def line(path: str) -> str:
            removed = path in plan.targets and plan.targets[path].kind == "missing"
            return self._label(path) + (" (to be removed)" if removed else "")

        lists = {heading: _shortened(paths, _MOST_ASKED, line) for heading, paths in groups.items() if paths}
        detail = "\n\n".join([*("\n".join([key, *lines]) for key, lines in lists.items()), *map(printable, notes)])
        paths = [path for each in groups.values() for path in each][:_MOST_NAMED]
        places = tuple(Location(printable(str(self.workspace.named(Path(path))))) for path in paths)
        # A query is asked about in every mode but auto, and without a subject it cannot be allowed for good.
        question = Confirmation("undo", ToolCard(title, "other", places, detail=detail), Access("query"), "Approved.")
        return not (await self._ctx.call(question, {})).failed

    def _report(self, done: "Restoration", declined: Sequence[str]) -> list[str]:
        groups = {
            "Restored:": [path for path, target in done.targets.items() if target.kind != "missing"],
            "Removed:": [path for path, target in done.targets.items() if target.kind == "missing"],
            "Restored, but the earlier owner or group could not be set:": done.disowned,
            "Left as they are, as you chose:": declined,
            "Not restored, since there is no exact copy:": done.lost,
            "Not removed, since each may have been moved here and be the only copy:": done.spared,
            "Not restored, since /undo never writes inside `.git`:": done.in_git,
            "Left as they are, since each may hold the only copy of a provider key:": done.with_keys,
        }
        lists = [self._list(title, paths) for title, paths in groups.items() if paths]
        if done.dropped:
            lists.append("An idle session's copies are dropped when those of all sessions pass 1 GiB.")
        if done.outside:
            lists.append(f"Files outside the workspace that stay as they are: {len(done.outside):,}.")
        if folder := done.rescue.folder:
            lists.append(f"The files as they were before this undo are kept in {code(str(folder))}.")
        if done.rescue.masked:
            lists.append(
                self._list(
                    "These copies leave out a key, which the restored file or your environment has:",
                    [*done.rescue.masked],
                )
            )
        return lists if done.targets else ["No file was restored.", *lists]

    def _list(self, title: str, paths: Sequence[str]) -> str:
        return f"{title}\n\n{bullets(_shortened(paths, _MOST_NAMED, lambda path: code(self._label(path))))}"

    def _label(self, path: str) -> str:
        return self.workspace.label(self.workspace.named(Path(path)))


def _own_edits(turn: "TurnRecord") -> "TurnRecord":
    """Return the turn without the files that changed while a command or script ran."""
    return replace(turn, files={path: turn.files[path] for path in turn.files.keys() - set(turn.unattributed)})


def _limits(turns: Sequence["TurnRecord"]) -> list[str]:
    return list(dict.fromkeys(limit for turn in turns for limit in turn.limits))


def _shortened(paths: Sequence[str], most: int, line: Callable[[str], str]) -> list[str]:
    return [*map(line, paths[:most]), *([f"and {len(paths) - most:,} more"] if len(paths) > most else [])]


def _how_far_back(passed: int) -> list[str]:
    """`passed` counts the later turns that ran commands, one of which the user may have meant."""
    if not passed:
        return []
    turns = "1 later turn" if passed == 1 else f"{passed:,} later turns"
    return [f"This undoes an earlier turn, going back past {turns} that ran commands. What those changed stays."]


class _RecordedAction(WrappedCall):
    def __init__(self, action: PreparedCall, undo: Undo) -> None:
        super().__init__(action)
        self._undo = undo

    async def run(self, progress: Progress) -> ToolResult:
        async with self._undo.traffic.admit(self.access):
            return await self._undo.recorder.run(self._undo.turn, self._action, self.card, progress)
