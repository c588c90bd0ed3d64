"""Works out from git's objects the bytes that a clean file had on disk, or says that it cannot."""

import hashlib
import io
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import anyio.to_thread

from octomind_acp.core.errors import ToolError
from octomind_acp.features.undo.git_status import REWRITING, GitStatus, Repository
from octomind_acp.features.undo.versions import MISSING, Version, digest_of, unread
from octomind_acp.host.files import LARGEST_FILE, read_bytes

_MOST_NAMED = 100  # paths on one command line
_BUDGET = 256 * 2**20
_ENTRY = re.compile(rb"(\w) (1[02]0\d+) (\w+) 0\t([^\0]*)\0(?:.*\n){4} *size: (\d+)")
_LFS_POINTER = re.compile(rb"version https://git-lfs\.github\.com/spec/v1\noid sha256:([0-9a-f]{64})\nsize (\d+)\n")

CleanVersions = dict[str, tuple[Version, bytes | None]]  # by path, with the bytes where they are certain


class _IndexEntry(NamedTuple):
    """One file in git's index."""

    mode: bytes
    blob: bytes
    size: int  # on disk, when git last looked; 0 also when it does not know
    skipped: bool  # marked skip-worktree, as a sparse checkout marks what it leaves out


async def clean_versions(
    repository: Repository, status: GitStatus, paths: Sequence[str], attributes_changed: bool
) -> CleanVersions:
    """Return the versions that `paths` had in the index of `status`."""
    if not (paths and status.index and (entries := await _entries(repository, status, paths))):
        return {}
    found: CleanVersions = dict.fromkeys(entries, (MISSING, None))
    entries = {path: entry for path, entry in entries.items() if not entry.skipped}
    attributes = await repository.attributes(list(entries), status.index if attributes_changed else None)
    blobs = await _blobs(repository, list(entries.values()))
    unsized = any(not entry.size and blobs.get(entry.blob) for entry in entries.values())
    autocrlf = unsized and await repository.converts_all_endings()
    lfs = await _lfs_objects(repository) if any(each.get("filter") == "lfs" for each in attributes.values()) else Path()
    for path, entry in entries.items():
        data, mode, converting = blobs.get(entry.blob), status.modes[entry.mode == b"100755"], attributes.get(path, {})
        if data is not None and entry.mode == b"120000":
            found[path] = Version("link", digest_of(data), 0, len(data), owner=status.owner), data
            continue
        if data is not None and converting.get("filter") == "lfs":
            data = await anyio.to_thread.run_sync(_from_lfs, data, entry.size, lfs)
        elif data is not None and converting.keys().isdisjoint(REWRITING):
            data = _on_disk(data, entry.size, autocrlf or bool(converting))
        else:
            data = None
        version = unread(entry.size, mode) if data is None else Version("file", digest_of(data), mode, len(data))
        found[path] = version._replace(owner=status.owner), data
    return found


async def sparse_paths(repository: Repository, status: GitStatus, paths: Sequence[str]) -> set[str]:
    """Return those of `paths` that a sparse checkout left out at the time of `status`."""
    entries = await _entries(repository, status, paths) if paths and status.index else {}
    return {path for path, entry in entries.items() if entry.skipped}


async def _lfs_objects(repository: Repository) -> Path:
    common = await repository.run_git("rev-parse", "--git-common-dir")
    storage = await repository.run_git("config", "--default=lfs", "lfs.storage")
    return Path(repository.root, *(os.fsdecode(line.removesuffix(b"\n")) for line in (common, storage)), "objects")


def _from_lfs(blob: bytes, size: int, objects: Path) -> bytes | None:
    """Read the object that a pointer names, as the LFS filter would. A file that was never fetched is its pointer."""
    if not (pointer := _LFS_POINTER.fullmatch(blob)):
        return blob if len(blob) == size else None
    if size == len(blob) != int(pointer[2]):
        return blob
    name = pointer[1].decode()
    with suppress(OSError, ToolError):
        data = read_bytes(objects / name[:2] / name[2:4] / name)
        if data is not None and size in (0, len(data)) and hashlib.sha256(data).hexdigest() == name:
            return data
    return None


def _on_disk(blob: bytes, size: int, converts_endings: bool) -> bytes | None:
    """Return the bytes that a blob had on disk, if its size there tells whether the line endings were LF or CRLF."""
    if not size:
        return None if converts_endings and b"\n" in blob else blob
    if len(blob) == size:
        return blob
    crlf = blob.replace(b"\n", b"\r\n")
    return crlf if len(crlf) == size and b"\r" not in blob else None


async def _entries(repository: Repository, status: GitStatus, paths: Sequence[str]) -> dict[str, _IndexEntry]:
    names = [f":(literal){repository.relative(path)}" for path in paths] if len(paths) <= _MOST_NAMED else []
    listing = await repository.run_git("ls-files", "-z", "-t", "--stage", "--debug", "--", *names, index=status.index)
    wanted = {os.fsencode(repository.relative(path)): path for path in paths}
    rows = (row for row in _ENTRY.findall(listing) if row[3] in wanted)
    return {wanted[name]: _IndexEntry(mode, blob, int(size), tag == b"S") for tag, mode, blob, name, size in rows}


async def _blobs(repository: Repository, entries: Sequence[_IndexEntry]) -> dict[bytes, bytes]:
    """Read the entries' blobs by object id, as many as fit the budget."""
    wanted, room = set(), _BUDGET
    for entry in entries:
        if entry.size <= min(LARGEST_FILE, room):
            wanted.add(entry.blob)
            room -= entry.size
    stream, blobs = io.BytesIO(await repository.run_git("cat-file", "--batch", stdin=b"\n".join(wanted))), {}
    while header := stream.readline().split():
        if header[1] == b"blob":
            blobs[header[0]] = stream.read(int(header[2]))
            stream.read(1)
    return blobs
