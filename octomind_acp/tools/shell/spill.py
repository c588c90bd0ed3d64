"""Saves output that is too long for a result in a side file."""

import anyio.to_thread

from octomind_acp.core.redaction import Redactor, before_cut
from octomind_acp.host.side_files import SideFiles
from octomind_acp.tools.shell.output import HEAD, TAIL

LONGEST = 4_000_000  # characters; the result itself has the end


class OutputFile:
    """One command's."""

    def __init__(self, files: SideFiles, redact: Redactor) -> None:
        self._files, self._redact = files, redact
        self._kept = bytearray()  # a list of tiny pieces would take many times the room
        self._length = 0

    def add(self, text: str) -> None:
        self._kept += text[: max(0, LONGEST - self._length)].encode()
        self._length += len(text)

    async def note(self) -> str:
        """Where the output is, or nothing when the result holds all of it."""
        return await anyio.to_thread.run_sync(self._save) if self._length > HEAD + TAIL else ""

    def _save(self) -> str:
        text, what = self._kept.decode(), "The whole output is"
        if self._length > LONGEST:
            text, what = before_cut(text), f"The first {LONGEST:,} characters are"
        try:
            return f"[{what} in {self._files.save(self._redact(text))}; read it with view.]"
        except OSError as error:
            return f"[The whole output could not be saved: {error.strerror}.]"
