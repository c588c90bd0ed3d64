"""Notes on disk which sessions have something left to learn, so that a kill loses none of it."""

import os
import zlib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from octomind_acp.core.codec import decode, encode
from octomind_acp.features.memory.surroundings import PENDING

VERSION = 1


class Marker(NamedTuple):
    """What a session's log does not tell."""

    model: str  # its supervisor's
    tag: str
    verdicts: dict[int, str]  # the gate's, by the number of the reply that it judged


class Queue:
    """One folder's sessions. A marker has a line for each change, so it is never read in order to be written."""

    def __init__(self, data_dir: Path, cwd: Path) -> None:
        self.folder = data_dir / PENDING / f"{zlib.crc32(os.fsencode(cwd)):08x}"
        self._cwd = os.fsencode(cwd).decode(errors="replace")

    def path(self, session: str) -> Path:
        return self.folder / f"{session}.jsonl"

    def waiting(self) -> list[str]:
        """By name alone, since every session that opens asks."""
        with suppress(OSError):
            return [name.removesuffix(".jsonl") for name in os.listdir(self.folder) if name.endswith(".jsonl")]
        return []

    def oldest_first(self, sessions: list[str]) -> list[str]:
        """Those that still wait, so ordered that a correction is learnt after what it corrects."""
        marked = {}
        for session in sessions:
            with suppress(OSError):
                marked[session] = os.path.getmtime(f"{self.folder}{os.sep}{session}.jsonl")
        return sorted(marked, key=marked.__getitem__)

    def mark(self, session: str, model: str, tag: str, number: int, verdict: str) -> None:
        """Raises OSError."""
        line = {"version": VERSION, "cwd": self._cwd, "model": model, "tag": tag, "number": number, "verdict": verdict}
        self._append(self.path(session), line)

    def marker(self, session: str) -> Marker | None:
        """None when no line is whole, of this version and of this folder. Raises OSError."""
        found, verdicts = None, dict[int, str]()
        for line in _lines(self.path(session)):
            match line:
                case {"version": 1, "cwd": self._cwd, "model": str(model), "tag": str(tag), "number": int(number)}:
                    found = Marker(model, tag, verdicts)
                    if verdict := line.get("verdict"):
                        verdicts[number] = str(verdict)
        return found

    def leave_word(self, text: str) -> None:
        """For the next session here, when the one that learnt something has closed."""
        with suppress(OSError):
            self._append(self.folder / "untold", {"version": VERSION, "text": text})

    def take_word(self) -> list[str]:
        with suppress(OSError):
            lines = _lines(self.folder / "untold")
            (self.folder / "untold").unlink()
            return [str(line.get("text")) for line in lines if line.get("version") == VERSION]
        return []

    def _append(self, path: Path, line: object) -> None:
        self.folder.parent.mkdir(0o700, exist_ok=True)
        self.folder.mkdir(0o700, exist_ok=True)
        with path.open("ab") as file:
            file.write(b"\n" + encode(line))  # the break comes first, to end any line that a kill tore


def _lines(path: Path) -> list[dict[str, object]]:
    found = []
    for line in path.read_bytes().splitlines():
        with suppress(ValueError):
            found.append(decode(line))
    return [each for each in found if isinstance(each, dict)]
