"""Works out from git's objects the bytes that a clean file had on disk, or says that it cannot."""

import io
import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from octomind_acp.host.files import LARGEST_FILE
from octomind_acp.host.undo.survey import Repository, Survey
from octomind_acp.host.undo.versions import Version, digest_of, unread

_MOST_NAMED = 100  # paths on one command line
_BUDGET = 256 * 2**20
_ENTRY = re.compile(rb"(1[02]0\d+) (\w+) 0\t([^\0]*)\0(?:.*\n){4} *size: (\d+)")
_REWRITING, _ENDINGS = ("filter", "working-tree-encoding", "ident"), ("text", "eol", "crlf")


class _Entry(NamedTuple):
    mode: bytes
    blob: bytes
    size: int  # on disk, when git last looked; 0 also when it does not know


async def clean_versions(
    repository: Repository, survey: Survey, paths: Sequence[str], attributes_changed: bool
) -> dict[str, tuple[Version, bytes | None]]:
    """Those of `paths` that the survey's index has, as they were then, with their bytes where those are certain."""
    if not (paths and survey.index and (entries := await _entries(repository, survey, paths))):
        return {}
    attributes = await _attributes(repository, list(entries), survey.index if attributes_changed else None)
    blobs = await _blobs(repository, list(entries.values()))
    autocrlf = False
    if any(not entry.size and blobs.get(entry.blob) for entry in entries.values()):
        autocrlf = await repository.ask("config", "--default=false", "core.autocrlf") != b"false\n"
    found: dict[str, tuple[Version, bytes | None]] = {}
    for path, entry in entries.items():
        data, mode = blobs.get(entry.blob), survey.modes[entry.mode == b"100755"]
        if data is not None and entry.mode == b"120000":
            found[path] = Version("link", digest_of(data), 0, len(data)), data
            continue
        if data is not None and attributes[path].isdisjoint(_REWRITING):
            data = _on_disk(data, entry.size, autocrlf or bool(attributes[path]))
        else:
            data = None
        found[path] = (
            unread(entry.size, mode) if data is None else Version("file", digest_of(data), mode, len(data)),
            data,
        )
    return found


def _on_disk(blob: bytes, size: int, converts_endings: bool) -> bytes | None:
    """The size in the index tells LF from CRLF, and either from a mixture."""
    if not size:
        return None if converts_endings and b"\n" in blob else blob
    if len(blob) == size:
        return blob
    crlf = blob.replace(b"\n", b"\r\n")
    return crlf if len(crlf) == size and b"\r" not in blob else None


async def _entries(repository: Repository, survey: Survey, paths: Sequence[str]) -> dict[str, _Entry]:
    names = [f":(literal){repository.relative(path)}" for path in paths] if len(paths) <= _MOST_NAMED else []
    listing = await repository.ask("ls-files", "-z", "--stage", "--debug", "--", *names, index=survey.index)
    wanted = {os.fsencode(repository.relative(path)): path for path in paths}
    rows = _ENTRY.findall(listing)
    return {wanted[name]: _Entry(mode, blob, int(size)) for mode, blob, name, size in rows if name in wanted}


async def _attributes(repository: Repository, paths: Sequence[str], index: str | None) -> dict[str, set[str]]:
    """The attributes that convert each file, by the `.gitattributes` on disk or else in `index`."""
    names = b"\0".join(os.fsencode(repository.relative(path)) for path in paths)
    options = ("-z", "--stdin", *(["--cached"] if index else []), *_REWRITING, *_ENDINGS)
    words = os.fsdecode(await repository.ask("check-attr", *options, stdin=names, index=index)).split("\0")
    found: dict[str, set[str]] = {path: set() for path in paths}
    for name, attribute, value in zip(words[::3], words[1::3], words[2::3], strict=False):
        if value not in ("unspecified", "unset"):
            found[repository.absolute(name)].add(attribute)
    return found


async def _blobs(repository: Repository, entries: Sequence[_Entry]) -> dict[bytes, bytes]:
    wanted, room = set(), _BUDGET
    for entry in entries:
        if entry.size <= min(LARGEST_FILE, room):
            wanted.add(entry.blob)
            room -= entry.size
    stream, blobs = io.BytesIO(await repository.ask("cat-file", "--batch", stdin=b"\n".join(wanted))), {}
    while header := stream.readline().split():
        if header[1] == b"blob":
            blobs[header[0]] = stream.read(int(header[2]))
            stream.read(1)
    return blobs
