"""One session's files: where a path leads, and its current text, on disk or in the editor."""

import os
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from weakref import WeakValueDictionary

import anyio
import anyio.to_thread

from octomind_acp.core.codec import printable
from octomind_acp.core.errors import ToolError
from octomind_acp.core.seams import EditorFiles, State
from octomind_acp.core.tool import Zone
from octomind_acp.host import files
from octomind_acp.host.buffers import BufferHistory, Verdict, flat
from octomind_acp.host.secrets import is_secret
from octomind_acp.host.seen import Seen
from octomind_acp.host.text import Document, digest

_LARGEST_BUFFER = 4 * 2**20  # a larger file would cross the wire whole for every page
_CLOCK_SLACK = 0.01  # file times come from a clock that lags by up to a tick

# Shared by all sessions of the process, since the files are.
_LOCKS: WeakValueDictionary[Path, anyio.Lock] = WeakValueDictionary()


@dataclass(frozen=True)
class Place:
    """Where a path leads. `path` is absolute and as named, `real` has its links resolved."""

    path: Path
    real: Path
    zone: Zone


@dataclass(frozen=True)
class Snapshot:
    """A file at one moment. `document` is its current text, and None when it is missing or binary."""

    data: bytes | None  # on disk; None when the file is missing
    document: Document | None = None
    digest: str = ""  # of the document's text
    verdict: Verdict = "saved"
    in_editor: bool = False  # the editor answered for it

    def require_text(self, place: Place) -> Document:
        if self.data is None:
            raise ToolError(f"{place.path} does not exist.")
        if self.document is None:
            raise ToolError(f"{place.path} is binary or UTF-16 ({len(self.data):,} bytes), not UTF-8 text.")
        return self.document


class Workspace:
    """`roots` are workspace folders besides `cwd`; `private` are our own folders, secret wherever they lie."""

    def __init__(
        self, cwd: Path, roots: Sequence[Path], private: Sequence[Path], editor: EditorFiles | None, state: State
    ) -> None:
        self.cwd = cwd
        self.roots = roots
        self.editor = editor
        self.seen = Seen(state)
        # Lower case, since a file system may ignore case without the platform saying so.
        self._private = tuple(os.path.join(os.path.realpath(folder), "").lower() for folder in private)
        self._real_roots: dict[Path, Path] = {}
        self._buffers: defaultdict[Path, BufferHistory] = defaultdict(BufferHistory)
        self._commands: list[tuple[float, float]] = []

    def locate(self, path: str, follow: bool = True) -> Place:
        """Resolve a path against the session's folder. Without `follow`, a link at its end stands for itself."""
        if "\0" in path:
            raise ToolError("A path cannot contain a NUL character.")
        named = Path(os.path.normpath(os.path.join(self.cwd, os.path.expanduser(path))))
        real = _real(named, follow)
        if is_secret(named) or self.holds_secrets(real):
            return Place(named, real, "secret")
        return Place(named, real, "workspace" if self.root_of(real) else "outside")

    def require_unmoved(self, place: Place, follow: bool = True) -> None:
        """Consent is for the place that a path led to when it was asked for."""
        if _real(place.path, follow) != place.real:
            raise ToolError(f"{place.path} leads elsewhere than when this call was made. Nothing was done; call again.")

    def holds_secrets(self, real: Path) -> bool:
        return is_secret(real) or os.path.join(real, "").lower().startswith(self._private)

    def root_of(self, real: Path) -> Path | None:
        """The real path of the workspace folder that holds a real path."""
        for root in (self.cwd, *self.roots):
            if root not in self._real_roots:
                self._real_roots[root] = _real(root)
            if real.is_relative_to(self._real_roots[root]):
                return self._real_roots[root]
        return None

    def label(self, path: Path) -> str:
        """A path for titles and results: relative to the session's folder when inside it."""
        try:
            return printable(path.relative_to(self.cwd).as_posix())
        except ValueError:
            return printable(str(path))

    def note_command_ran(self, started: float) -> None:
        """A command that began at `started`, by time.time(), has ended: editors may lag behind what it wrote."""
        self._commands.append((started - _CLOCK_SLACK, time.time()))

    async def read(self, place: Place) -> str:
        """The current text, with LF, which the model is from now on taken to have seen. Raises ToolError, OSError."""
        snapshot = await self.snapshot(place)
        text = snapshot.require_text(place).text
        self.seen.note(place.real, text, snapshot.digest)
        return printable(text)

    async def snapshot(self, place: Place) -> Snapshot:
        """The file as it is now, with the editor's unsaved text where that is newer than the disk's."""
        status = files.regular_status(place.real)
        if status is None:
            return Snapshot(None)
        # The disk is read last, so that a save during the round trip does not look like an unsaved change.
        buffer = await self.editor.read(str(place.path)) if self.editor and status.st_size <= _LARGEST_BUFFER else None
        saved = await files.sized_work(status.st_size, lambda: _from_disk(place.real))
        disk = saved.document
        if self.editor is None or disk is None or status.st_size > _LARGEST_BUFFER or not _is_utf8(disk.body):
            return saved
        history = self._buffers[place.real]
        if buffer is None:
            history.saw_disk(disk.text)
            return saved
        verdict = history.judge(disk.text, buffer, self._changed_by_command(place.real), self.seen.text(place.real))
        if verdict != "unsaved":
            return replace(saved, verdict=verdict, in_editor=True)
        text = Document.of(buffer).text
        if disk.text.endswith("\n") and not text.endswith("\n"):
            text += "\n"
        return Snapshot(saved.data, disk.rewritten(text), digest(text), verdict, in_editor=True)

    def lock(self, place: Place) -> anyio.Lock:
        """To hold from the last look at a file until it is written."""
        return _LOCKS.setdefault(place.real, anyio.Lock())

    async def write(self, place: Place, before: Snapshot, document: Document) -> bool:
        """Save over `before`, taken under the lock. False when the editor saved other text, as a formatter does."""
        data = document.encode()
        wanted_in_editor = before.in_editor or (before.data is None and place.zone == "workspace")
        if self.editor is None or not self.editor.writable or not wanted_in_editor:
            await anyio.to_thread.run_sync(files.write_atomic, place.real, data)
            return True
        place.real.parent.mkdir(parents=True, exist_ok=True)
        await self.editor.write(str(place.path), document.text)
        written = await files.sized_work(len(data), lambda: files.read_bytes(place.real))
        if written != data:
            # An editor that left the disk alone may have the text in its buffer, where no command would find it.
            kept = await self.editor.read(str(place.path)) if written == before.data else None
            if kept is None and written not in (None, before.data):
                kept = Document.decode(written or b"").text
            if kept is not None and written is not None and flat(kept).rstrip("\n") != flat(document.text).rstrip("\n"):
                self._buffers[place.real].agreed(Document.decode(written).text)
                return False
            await anyio.to_thread.run_sync(files.write_atomic, place.real, data)
        self._buffers[place.real].agreed(document.text)
        return True

    def _changed_by_command(self, real: Path) -> bool:
        if not self._commands:
            return False
        status = os.stat(real)
        # A file that was moved into place keeps its mtime, but not its ctime.
        return any(start <= when <= end for start, end in self._commands for when in (status.st_mtime, status.st_ctime))


def _real(path: Path, follow: bool = True) -> Path:
    if not follow:
        return _real(path.parent) / path.name
    real = os.path.realpath(path)
    if real == str(path):
        return path
    # At a loop of links realpath gives up and returns the rest unresolved, which may lead anywhere.
    if os.path.realpath(real) != real:
        raise ToolError(f"{path} leads through a loop of links.")
    return Path(real)


def _from_disk(real: Path) -> Snapshot:
    data = files.read_bytes(real)
    if data is None or data.find(b"\0", 0, 8000) >= 0:  # git's test for a binary file
        return Snapshot(data)
    document = Document.decode(data)
    return Snapshot(data, document, digest(document.text))


def _is_utf8(body: str) -> bool:
    return printable(body) == body
