"""Writes the files of an undo to disk, and puts everything back as it was if one of them fails."""

import os
import stat
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from octomind_acp.core.errors import ToolError
from octomind_acp.features.undo.backups import Backup
from octomind_acp.features.undo.versions import MISSING, ModeAndOwner, Version, VersionReader, permissions_of
from octomind_acp.host.files import write_atomic
from octomind_acp.host.signatures import signature_text


class Writer:
    """Writes the files of one undo. `backup` has the present files, and `folders` the removed folders' permissions."""

    def __init__(self, targets: Mapping[str, Version], folders: Mapping[str, ModeAndOwner], backup: Backup) -> None:
        self._targets, self._folders, self._backup = targets, dict(folders), backup
        self._begun: list[str] = []
        self._made: list[Path] = []
        self._removed: list[Path] = []

    def begin(self, path: str) -> None:
        """Note a file that is about to be written, here or by the editor."""
        self._begun.append(path)

    def write(self, content: Callable[[Version], bytes | None]) -> list[str]:
        """Write every target, and return those that could not be given their earlier owner. Raises OSError."""
        # Removals come first, since a file may have taken a folder's place.
        for path in (path for path, target in self._targets.items() if target == MISSING):
            self.begin(path)
            os.unlink(path)
        wrong_owner = []
        for path, target in self._targets.items():
            if target == MISSING:
                continue
            self.begin(path)
            if not VersionReader().holds(path, target):
                if (data := content(target)) is None:
                    raise OSError(f"the copy of {path} is gone or damaged")
                self._put(Path(path), target.kind == "link", data)
            if not _set_permissions(Path(path), ModeAndOwner(target.mode, target.owner)):
                wrong_owner.append(path)
        for folder in reversed(self._made):  # last, since a folder may have been read-only
            if known := self._folders.get(str(folder)):
                _set_permissions(folder, known)
        return wrong_owner

    def roll_back(self) -> list[str]:
        """Put back the files as they were before the undo, and return those for which that failed."""
        failed, statuses, begun = [], self._backup.statuses, list(dict.fromkeys(reversed(self._begun)))
        for path in begun:
            try:
                if path not in statuses and VersionReader().read(path) != MISSING:
                    os.unlink(path)
            except OSError:
                failed.append(path)
        remove_empty(map(str, self._made))
        for folder in reversed(self._removed):
            with suppress(OSError):
                folder.mkdir()
                _set_permissions(folder, self._folders[str(folder)])
        for path in (path for path in begun if path in statuses):
            try:
                self._put_back(path, statuses[path])
            except (OSError, ToolError):
                failed.append(path)
        return failed

    def _put_back(self, path: str, status: os.stat_result) -> None:
        if (now := VersionReader().status(path)) and signature_text(now) == signature_text(status):
            return
        is_link = stat.S_ISLNK(status.st_mode)
        self._put(Path(path), is_link, self._backup.content(path))
        _set_permissions(Path(path), permissions_of(status))
        if not is_link:
            with suppress(PermissionError):  # only its owner may set a file's time
                os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))

    def _put(self, path: Path, is_link: bool, data: bytes) -> None:
        """Write a file or a link, in place of whatever is there, and make the folders that it needs."""
        if path.is_dir() and not path.is_symlink():
            for folder, _, _ in os.walk(path, topdown=False):
                self._folders[folder] = permissions_of(os.lstat(folder))
                os.rmdir(folder)
                self._removed.append(Path(folder))
        elif path.is_symlink() or not path.is_file() or is_link or _is_read_only_hard_link(path):
            path.unlink(missing_ok=True)
        for parent in reversed(path.parents):
            if not parent.exists():
                parent.mkdir()
                self._made.append(parent)
        if is_link:
            path.symlink_to(os.fsdecode(data))
            return
        if not path.exists():
            path.touch(0o600)  # nobody else may read it until it has its mode
        write_atomic(path, data)


def remove_empty(folders: Iterable[str]) -> None:
    for folder in sorted(folders, reverse=True):
        with suppress(OSError):  # it holds something else
            if os.path.realpath(folder) == folder:
                os.rmdir(folder)


def _is_read_only_hard_link(path: Path) -> bool:
    return path.stat().st_nlink > 1 and not os.access(path, os.W_OK)


def _set_permissions(path: Path, wanted: ModeAndOwner) -> bool:
    """Set the owner and the mode, and say whether the owner is right. Only root can give a file away."""
    owned = True
    if sys.platform != "win32" and wanted.owner and wanted.owner != permissions_of(path.lstat()).owner:
        try:
            os.chown(path, *wanted.owner, follow_symlinks=False)
        except OSError:
            owned = False
    if not path.is_symlink() and stat.S_IMODE(path.stat().st_mode) != wanted.mode:
        path.chmod(wanted.mode)
    return owned
