"""Stands around the calls that may change files, and adds what each changed to its turn's record."""

import json
import os
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import anyio
from pydantic import TypeAdapter

from octomind_acp.core.errors import UserError
from octomind_acp.core.markdown import code
from octomind_acp.core.redaction import Redactor
from octomind_acp.core.tasks import plain_task_group
from octomind_acp.core.tool import PreparedCall, Progress, ToolCard, ToolResult
from octomind_acp.features.undo.command_diffs import Shown, show_changes
from octomind_acp.features.undo.comparing import Findings, Look, Watcher
from octomind_acp.features.undo.store import Records, TurnRecord, UndoStore
from octomind_acp.features.undo.versions import Change, Version, digest_of
from octomind_acp.host.workspace import Workspace

_COMMANDS = ""  # the name of the one watch that commands share; an edit's is its path
_SCRIPTS = "scripts"  # that of the one which hooks and validators share
_BEAT = 0.1  # seconds
_MAY_INIT = re.compile(r"\b(init|clone|new|create)\b")
_UNWATCHED = "Whatever commands did to ignored files, to git's index and stash, or outside the workspace stays."

T = TypeVar("T")


@dataclass
class _Watch:
    """Saved while calls run, so that what they changed can be found after a kill."""

    name: str
    turn: int
    look: Look
    seen: str | None = None
    unsaved: Version | None = None  # the editor's text, which an edit replaces together with the disk's


class Recorder:
    """Never fails a call: `on_fault` is told the turn whose record is incomplete, and why."""

    def __init__(
        self,
        workspace: Workspace,
        env: Mapping[str, str],
        redact: Redactor,
        store: UndoStore,
        on_fault: Callable[[int, str], None],
    ) -> None:
        self.store = store
        self._workspace, self._redact, self._on_fault = workspace, redact, on_fault
        self._watcher = Watcher(workspace, env, self.store)
        self._watches: dict[str, _Watch] = {}
        self._running = 0  # commands
        self._turn = 0
        self._untidy = True  # the store may hold copies or open watches from earlier turns
        self._lock = anyio.Lock()

    async def run(self, turn: int, action: PreparedCall, card: ToolCard, progress: Progress) -> ToolResult:
        """`card` is the one that was previewed."""
        is_command = action.access.mode == "run"
        name = _COMMANDS if is_command else action.access.target
        self._running += is_command
        try:
            await self._attempt(turn, lambda: self._open(turn, name, action.access.target))
            result = await self._run_beating(action, progress)
        finally:
            with anyio.CancelScope(shield=True):
                shown = await self._attempt(turn, lambda: self._close(name))
        if shown is None:
            return result
        card = result.card or card
        card = replace(card, locations=card.locations + shown.locations, diffs=card.diffs + shown.diffs)
        if shown.note:
            await progress(f"\n{shown.note}\n")
        return replace(result, card=card, text="\n".join(filter(None, [shown.note, result.text])))

    @asynccontextmanager
    async def following(self, turn: int) -> AsyncIterator[None]:
        """What happens meanwhile to the files that the turn has changed is recorded too. No other file is watched."""
        try:
            if turn == self._turn:
                await self._attempt(turn, lambda: self._open(turn, _SCRIPTS, ""))
            yield
        finally:
            with anyio.CancelScope(shield=True):
                await self._attempt(turn, lambda: self._close(_SCRIPTS))

    async def recover(self) -> None:
        """Finish the records of the calls that a kill cut short."""
        for record in await self.store.use(Records.watches):
            watch = TypeAdapter(_Watch).validate_python(json.loads(record))
            try:
                await self._settle(watch)
            except OSError as error:
                await self._record(watch, Findings(Look(faults=[str(error)])))

    async def _settle(self, watch: _Watch) -> None:
        findings, died = await self._watcher.since(watch.look), self.store.last_beat() + _BEAT
        late = {change.path for change in findings.changes if _changed_after(change, died)}
        findings.changes = [change for change in findings.changes if change.path not in late]
        if late:
            names = ", ".join(code(self._workspace.label(Path(path))) for path in sorted(late)[:20])
            findings.limits.append(f"Files that changed after the agent was killed stay as they are: {names}.")
        await self._record(watch, findings)

    async def _attempt(self, turn: int, step: Callable[[], Awaitable[T]]) -> T | None:
        async with self._lock:
            try:
                return await step()
            except (OSError, UserError, ValueError) as error:
                self._on_fault(turn, str(error))
                return None

    async def _run_beating(self, action: PreparedCall, progress: Progress) -> ToolResult:
        async def beat() -> None:
            while True:
                self.store.beat()
                await anyio.sleep(_BEAT)

        async with plain_task_group() as tasks:
            tasks.start_soon(beat)
            result = await action.run(progress)
            tasks.cancel_scope.cancel()
        return result

    async def _open(self, turn: int, name: str, target: str) -> None:
        if name in self._watches:
            return  # a command that starts beside another shares its look
        first, self._turn = turn != self._turn, turn
        if first and self._untidy:
            await self.recover()
            await self.store.prune(self._watcher.latest.files.values())
            self._untidy = False
        if name == _COMMANDS:
            # Files that the turn has changed are followed even where git does not see them.
            touched = [] if first else await self._touched(turn)
            watch = _Watch(name, turn, await self._watcher.look_around(touched, bool(_MAY_INIT.search(target))))
            self._watcher.drop_old_indexes()
        elif name == _SCRIPTS:
            watch = _Watch(name, turn, await self._watcher.look_at(await self._touched(turn)))
        else:
            watch = _Watch(
                name, turn, await self._watcher.look_at([name]), self._workspace.seen.last_digest(Path(name))
            )
        self.store.beat()
        if watch.look.files or watch.look.surveys:  # or else a kill would leave nothing to compare with
            self._untidy = True
            await self.store.use(lambda records: records.open_watch(name, watch))
        self._watches[name] = watch

    async def _touched(self, turn: int) -> list[str]:
        """Return the files in the workspace that the turn has changed."""
        files = (await self.store.use(lambda records: records.turn(turn))).files
        return [path for path in files if self._workspace.root_of(Path(path))]

    async def _close(self, name: str) -> Shown | None:
        self._running -= name == _COMMANDS
        if not (watch := self._watches.pop(name, None)):
            return None
        findings = await self._watcher.since(watch.look)
        successor = replace(watch, look=findings.now) if name == _COMMANDS and self._running else None
        await self._record(watch, findings, successor)
        if successor:
            self._watches[name] = successor
        if name != _COMMANDS or not findings.changes:
            return None
        return await self.store.use(lambda kept: show_changes(findings.changes, kept, self._workspace, self._redact))

    async def _record(self, watch: _Watch, findings: Findings, successor: _Watch | None = None) -> None:
        def record(records: Records) -> None:
            turn = records.turn(watch.turn)
            _add(turn, watch, findings)
            if turn.files or turn.limits or turn.ran_commands:
                records.save(turn)
            records.close_watch(watch.name)
            if successor:
                records.open_watch(watch.name, successor)

        for fault in (*watch.look.faults, *findings.now.faults):
            self._on_fault(watch.turn, fault)
        await self.store.use(record)

    async def keep_unsaved(self, real: Path, data: bytes) -> None:
        if not (watch := self._watches.get(str(real))):
            return
        on_disk = watch.look.files[watch.name]
        watch.unsaved = unsaved = Version("file", digest_of(data), on_disk.mode or 0o644, len(data), "", on_disk.owner)

        def keep(records: Records) -> None:
            records.copies.keep(unsaved.digest, data)
            records.open_watch(watch.name, watch)

        await self._attempt(watch.turn, lambda: self.store.use(keep))


def _add(turn: TurnRecord, watch: _Watch, findings: Findings) -> None:
    unattributed = set(turn.unattributed)
    for path, on_disk, after in findings.changes:
        before = watch.unsaved or on_disk
        if path not in turn.files and watch.name != _COMMANDS:
            turn.seen[path] = watch.seen
        first, last = turn.files.get(path, (before, before))
        if not (last.same(before) or last.same(after)):  # a script's watch also sees the calls that run beside it
            turn.interleaved.append(path)
        if watch.name in (_COMMANDS, _SCRIPTS) and not last.same(after):
            unattributed.add(path)
        turn.files[path] = first, after
    turn.unattributed = sorted(unattributed)
    turn.removed_folders = findings.removed_folders | turn.removed_folders
    turn.ran_commands |= watch.name == _COMMANDS
    turn.folders = sorted({*turn.folders, *findings.folders})
    turn.note(findings.limits)
    if watch.look.surveys and turn.files:
        turn.note([_UNWATCHED])


def _changed_after(change: Change, moment: float) -> bool:
    """A deletion has no time, and taking one back loses nothing."""
    if change.after.kind == "missing":
        return False
    status = os.lstat(change.path)
    return max(status.st_mtime, status.st_ctime) > moment
