"""Decides whether an editor's buffer or the disk holds a file's current text when the two differ."""

from dataclasses import dataclass, field
from typing import Literal

from octomind_acp.host.text import BOM, digest, with_lf

Verdict = Literal["saved", "unsaved", "conflict"]  # the disk is current; the buffer is; each may hold something new


def flat(text: str) -> str:
    """Text without what editors change on their own: the BOM and the kind of line ending, a lone CR included."""
    return with_lf(text.removeprefix(BOM)).replace("\r", "\n")


@dataclass
class BufferHistory:
    """What one file's buffer and disk text have been since they last agreed, as digests of flat text."""

    _disks: list[str] = field(default_factory=list)
    _base: str | None = None  # the disk text that the buffer is known to start from
    _unsaved: str | None = None

    def agreed(self, disk: str) -> None:
        """The editor has this disk text. If an older one comes back, the user has undone something."""
        self._base = digest(flat(disk))
        self._disks, self._unsaved = [self._base], None

    def saw_disk(self, disk: str) -> str:
        key = digest(flat(disk))
        if key not in self._disks:
            self._disks.append(key)
        return key

    def judge(self, disk: str, buffer: str, changed_by_command: bool, last_read: str | None) -> Verdict:
        disk, buffer = flat(disk), flat(buffer)
        if disk in (buffer, buffer + "\n"):  # avante leaves out the final newline
            self.agreed(disk)
            return "saved"
        on_disk, in_buffer = self.saw_disk(disk), (digest(buffer), digest(buffer + "\n"))
        # Editors answer "" for a file that they have not noticed yet.
        if not buffer or any(key in self._disks for key in in_buffer):
            return "saved"
        if on_disk not in (self._base, self._unsaved):
            left_behind = self._unsaved in in_buffer
            if left_behind or (changed_by_command and not _takes_in(buffer, last_read, disk)):
                return "conflict"
        self._disks, self._base, self._unsaved = [on_disk], on_disk, in_buffer[0]
        return "unsaved"


def _takes_in(buffer: str, before: str | None, after: str) -> bool:
    """Whether the buffer visibly holds the change from `before` to `after`, so was reloaded before it was typed in."""
    if before is None:
        return False
    old, new, typed = (set(text.split("\n")) for text in (before, after, buffer))
    return old != new and new - old <= typed and typed.isdisjoint(old - new)
