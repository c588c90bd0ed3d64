"""Puts the files of one turn back, on disk and in the editor, unless that would lose someone else's work."""

import os
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import anyio
import anyio.to_thread

from octomind_acp.core.codec import printable
from octomind_acp.core.errors import ToolError, UserError
from octomind_acp.host.buffers import same_but_for_saving
from octomind_acp.host.files import is_binary, write_atomic
from octomind_acp.host.git import find_root
from octomind_acp.host.text import Document
from octomind_acp.host.undo.rescue import Rescues
from octomind_acp.host.undo.store import Records, TurnRecord, UndoStore
from octomind_acp.host.undo.versions import MISSING, Reader, Version
from octomind_acp.host.workspace import Place, Snapshot, Workspace

_CLOCK_SLACK = 0.05  # seconds by which file times may lag
_MOST_THROUGH_EDITOR = 100  # editors reload the others from the disk


@dataclass
class Restoration:
    """By real path. With anything in `edited`, nothing is changed."""

    targets: dict[str, Version] = field(default_factory=dict)
    edited: list[str] = field(default_factory=list)
    lost: list[str] = field(default_factory=list)  # there is no copy to restore
    spared: list[str] = field(default_factory=list)  # new, but perhaps a lost file under another name
    in_git: list[str] = field(default_factory=list)  # git's own files, which are never written
    with_keys: list[str] = field(default_factory=list)  # left alone, as perhaps the only copy of a provider key
    rescued: Path | None = None  # the folder of copies


async def restore(turn: TurnRecord, store: UndoStore, workspace: Workspace) -> Restoration:
    """Raises OSError when it stops part of the way. Another call then does the rest."""
    turn, in_git = _outside_git(turn, workspace)
    planning = partial(_plan, turn, store.rescues)
    plan = await store.use(planning)
    texts: dict[str, Snapshot] = {}
    for path, target in plan.targets.items() if workspace.editor else ():
        if not (snapshot := await _snapshot(workspace, path)):
            continue
        if snapshot.verdict != "saved" and not await _buffer_holds(workspace, path, await _document(store, target)):
            plan.edited.append(path)
        elif snapshot.in_editor and snapshot.data is not None and len(texts) < _MOST_THROUGH_EDITOR:
            texts[path] = snapshot
    if workspace.editor and not plan.edited:
        plan = await store.use(planning)  # the user may have saved while we asked
    if plan.edited:
        return plan
    try:
        rescued = await anyio.to_thread.run_sync(store.rescues.keep, plan.targets, workspace.cwd)
    except OSError as error:
        reason = f"Nothing was undone, because the present files could not be copied first: {error}."
        raise UserError(printable(f"{reason} Repeat /undo once that is fixed.")) from None
    try:
        await _apply(plan.targets, texts, turn, store, workspace)
    except OSError as error:
        if not rescued:
            raise
        raise OSError(f"{error}. The files as they were before it are in {rescued}") from error
    return replace(plan, in_git=in_git, rescued=rescued)


async def _apply(
    targets: Mapping[str, Version],
    texts: Mapping[str, Snapshot],
    turn: TurnRecord,
    store: UndoStore,
    workspace: Workspace,
) -> None:
    started = time.time()
    try:
        await _through_editor(targets, texts, store, workspace)
    finally:
        with anyio.CancelScope(shield=True):
            await store.use(lambda records: _put_back(targets, turn, records))
        workspace.note_command_ran(started)
        for path in turn.seen.keys() & targets.keys():
            workspace.seen.rewind(Path(path), turn.seen[path])


def _outside_git(turn: TurnRecord, workspace: Workspace) -> tuple[TurnRecord, list[str]]:
    """The turn without what it did inside `.git`, and the files that this leaves out."""
    roots = filter(None, map(find_root, (workspace.cwd, *workspace.roots)))
    linked = tuple(os.path.realpath(root / ".git") + os.sep for root in roots)

    def is_gits(path: str) -> bool:
        return ".git" in path.lower().split(os.sep) or path.startswith(linked)

    files = {path: pair for path, pair in turn.files.items() if not is_gits(path)}
    folders = [folder for folder in turn.folders if not is_gits(folder)]
    return replace(turn, files=files, folders=folders), sorted(turn.changed.keys() - files.keys())


def _plan(turn: TurnRecord, rescues: Rescues, records: Records) -> Restoration:
    plan, reader, changed = Restoration(), _reader(), turn.changed
    plan.lost = [path for path, (before, _) in changed.items() if not records.has(before)]
    lost_sizes = {changed[path][0].size for path in plan.lost}
    coming_back = {before.digest for before, _ in changed.values() if records.has(before)}

    def moved_in(path: str, now: Version) -> bool:
        """Older than the turn, and not a rename that is being undone: this may be the only copy."""
        return now.digest not in coming_back and os.lstat(path).st_mtime < turn.id / 1e6 - _CLOCK_SLACK

    for path, (before, after) in sorted(changed.items()):
        if not records.has(before) or reader.holds(path, before):
            continue
        if path in turn.interleaved or not reader.holds(path, after):
            plan.edited.append(path)
        elif before == MISSING and (after.size in lost_sizes or moved_in(path, after)):
            plan.spared.append(path)
        elif after != MISSING and rescues.would_lose_key(path, partial(records.content, before)):
            plan.with_keys.append(path)
        else:
            plan.targets[path] = before
    doomed = {path for path, target in plan.targets.items() if target == MISSING}
    in_the_way = {other for path in plan.targets.keys() - doomed for other in _in_the_way(path)}
    plan.edited += sorted(in_the_way - doomed - set(plan.edited))
    return plan


def _reader() -> Reader:
    return Reader(lambda digest, data: False)


def _in_the_way(path: str) -> list[str]:
    """What stands where the file needs a folder, and what lies in a folder that stands where the file should."""
    for folder in reversed(Path(path).parents):
        if folder.is_symlink() or (folder.exists() and not folder.is_dir()):
            return [str(folder)]
    below = () if os.path.islink(path) else os.walk(path)
    entries = (os.path.join(parent, name) for parent, folders, files in below for name in (*folders, *files))
    return [entry for entry in entries if os.path.islink(entry) or not os.path.isdir(entry)]


def _place(workspace: Workspace, path: str) -> Place:
    return workspace.locate(str(workspace.named(Path(path))))


async def _snapshot(workspace: Workspace, path: str) -> Snapshot | None:
    """None for what no buffer stands for: a link, a folder, a huge file."""
    with suppress(ToolError, OSError):
        if str((place := _place(workspace, path)).real) == path:
            return await workspace.snapshot(place)
    return None


async def _document(store: UndoStore, version: Version) -> Document | None:
    data = await store.use(lambda records: records.content(version)) if version.kind == "file" else None
    if data is None or is_binary(data) or data.decode(errors="replace").encode() != data:
        return None
    return Document.decode(data)


async def _buffer_holds(workspace: Workspace, path: str, document: Document | None) -> bool:
    """A buffer that never caught up with the turn has nothing to lose."""
    buffer = await workspace.editor.read(str(workspace.named(Path(path)))) if workspace.editor else None
    return buffer is not None and document is not None and same_but_for_saving(buffer, document.text)


async def _through_editor(
    targets: Mapping[str, Version], texts: Mapping[str, Snapshot], store: UndoStore, workspace: Workspace
) -> None:
    for path in texts.keys() & targets.keys():
        if document := await _document(store, targets[path]):
            with suppress(ToolError, OSError):  # the disk is written next, whatever the editor made of it
                await workspace.write(_place(workspace, path), texts[path], document)


def _put_back(targets: Mapping[str, Version], turn: TurnRecord, records: Records) -> None:
    """Removals come first, since a file may have taken a folder's place."""
    for path, target in targets.items():
        if target == MISSING:
            os.unlink(path)
    for path, target in targets.items():
        if target != MISSING and not _reader().holds(path, target):
            if (data := records.content(target)) is None:
                raise OSError(f"the copy of {path} is gone")
            _write(Path(path), target, data)
    for folder in sorted(turn.folders, reverse=True):
        with suppress(OSError):  # it holds something else
            if os.path.realpath(folder) == folder:
                os.rmdir(folder)


def _write(path: Path, version: Version, data: bytes) -> None:
    if path.is_dir() and not path.is_symlink():
        for folder, _, _ in os.walk(path, topdown=False):
            os.rmdir(folder)
    elif path.is_symlink() or not path.is_file() or version.kind == "link":
        path.unlink(missing_ok=True)
    if version.kind == "link":
        path.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(os.fsdecode(data))
        return
    if path.exists() and path.stat().st_nlink > 1 and not os.access(path, os.W_OK):
        path.unlink()
    write_atomic(path, data)
    path.chmod(version.mode)
