"""Keeps the whole of a result that the model sees only in part, where `view` can read it."""

import re
from pathlib import Path

from octomind_acp.host.files import write_private
from octomind_acp.host.text import digest

_ROW = 2000  # characters; `view` cuts a longer line


class SideFiles:
    """One session's, shared with its children and deleted with it."""

    def __init__(self, side_folder: Path) -> None:
        self.folder = side_folder / "results"

    def save(self, text: str) -> Path:
        """`text` must be redacted and printable. Raises OSError.

        The same text gets the same path, so that a repeated result still looks repeated.
        """
        path = self.folder / f"{digest(text)[:16]}.txt"
        for folder in (self.folder.parent, self.folder):
            folder.mkdir(mode=0o700, exist_ok=True)
        write_private(path, text.encode(), sync=False)
        return path

    def holds(self, real: Path) -> bool:
        return real.parent.name == self.folder.name and real.parent == self.folder.resolve()


def in_rows(text: str) -> str:
    """With long lines broken, so that all of a result such as one line of JSON can be paged through."""
    rows = (re.findall(f".{{1,{_ROW}}}", line) if len(line) > _ROW else [line] for line in text.split("\n"))
    return "\n".join(row for line in rows for row in line)
