"""Notes on disk which sessions have something left to learn, so that a kill loses none of it."""

import os
import zlib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from octomind_acp.core.codec import decode, encode
from octomind_acp.core.errors import UserError
from octomind_acp.storage.log import SessionLog

PENDING = "learning-pending"  # the queues' folder, in the data folder
VERSION = 1


class Marker(NamedTuple):
    """What learning needs to know about a session, and cannot read from its log."""

    model: str  # the model of its supervisor
    tag: str
    verdicts: dict[int, str]  # the supervisor's, by the number of the reply that it judged


class LearningQueue:
    """The sessions of one project folder that have something left to learn.

    Each has a marker file with a line for each change, so that it is written without being read.
    """

    def __init__(self, data_dir: Path, cwd: Path) -> None:
        self.folder = data_dir / PENDING / f"{zlib.crc32(os.fsencode(cwd)):08x}"
        self._cwd = os.fsencode(cwd).decode(errors="replace")

    def path(self, session: str) -> Path:
        return self.folder / f"{session}.jsonl"

    def waiting(self) -> list[str]:
        """List the queued sessions. It reads only file names, since every session that opens asks."""
        with suppress(OSError):
            return [name.removesuffix(".jsonl") for name in os.listdir(self.folder) if name.endswith(".jsonl")]
        return []

    def oldest_first(self, sessions: list[str]) -> list[str]:
        """Sort those still queued by age, so that a correction is learnt after what it corrects."""
        marked = {}
        for session in sessions:
            with suppress(OSError):
                marked[session] = os.path.getmtime(f"{self.folder}{os.sep}{session}.jsonl")
        return sorted(marked, key=marked.__getitem__)

    def mark(self, session: str, model: str, tag: str, number: int, verdict: str) -> None:
        """Add a line to a session's marker. Raises OSError."""
        line = {"version": VERSION, "cwd": self._cwd, "model": model, "tag": tag, "number": number, "verdict": verdict}
        self._append(self.path(session), line)

    def marker(self, session: str) -> Marker | None:
        """Read a marker, or return None if no line is whole and of this version and folder. Raises OSError."""
        found, verdicts = None, dict[int, str]()
        for line in _lines(self.path(session)):
            match line:
                case {"version": 1, "cwd": self._cwd, "model": str(model), "tag": str(tag), "number": int(number)}:
                    found = Marker(model, tag, verdicts)
                    if verdict := line.get("verdict"):
                        verdicts[number] = str(verdict)
        return found

    def leave_notice(self, text: str) -> None:
        """Keep a notice for the next session in this folder, since the one that it is about has closed."""
        with suppress(OSError):
            self._append(self.folder / "untold", {"version": VERSION, "text": text})

    def take_notices(self) -> list[str]:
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


def is_open(log: Path) -> bool:
    """Say whether any process has this session open."""
    try:
        SessionLog(log, create=False).close()
    except (OSError, UserError) as error:
        return isinstance(error, UserError)
    return False


def _lines(path: Path) -> list[dict[str, object]]:
    found = []
    for line in path.read_bytes().splitlines():
        with suppress(ValueError):
            found.append(decode(line))
    return [each for each in found if isinstance(each, dict)]
