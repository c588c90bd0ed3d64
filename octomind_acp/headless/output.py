"""The two streams of an unattended run: stdout for what was asked for, and stderr for the person who watches."""

import errno
import os
import sys
from collections.abc import Callable
from typing import TextIO

from octomind_acp.core.codec import Json, encode, printable
from octomind_acp.core.text import escape_controls
from octomind_acp.headless.exit_codes import Exit
from octomind_acp.headless.records import progress_of


class Output:
    """Writes both streams in UTF-8, whatever the locale. `on_closed` is called when nobody reads stdout."""

    def __init__(self, jsonl: bool, on_closed: Callable[[], None] = lambda: None) -> None:
        self.jsonl, self._on_closed = jsonl, on_closed
        self._failed = False

    def record(self, record: Json) -> None:
        """Write a record as a line of JSON, or else as a line of progress if it merits one."""
        if self.jsonl:
            self.answer(encode(record).decode())
        elif line := progress_of(record):
            self.note("  " * ("specialist" in record) + line)

    def note(self, text: str) -> None:
        _write(sys.stderr, escape_controls(text))

    def answer(self, text: str) -> None:
        """Write to stdout: escaped for a terminal, and as it is for a program."""
        if error := _write(sys.stdout, escape_controls(text) if sys.stdout and sys.stdout.isatty() else text):
            if not isinstance(error, BrokenPipeError):  # a full disk must not pass for success
                self._failed = True
                self.note(f"octomind: Cannot write to stdout: {error.strerror}.")
            self._on_closed()

    def result(self, code: Exit, answer: str = "", error: str = "", **more: object) -> Exit:
        """Write the final result and return the exit code. `more` goes only into the JSON."""
        if self.jsonl:
            ending = {"status": code.name.lower(), "exit_code": int(code), "answer": answer, "error": error}
            self.record({"type": "result", **ending, **more})
        elif answer:
            self.answer(answer)
        if error:
            self.note(f"octomind: {error}")
        return Exit.FAILED if self._failed else code


def _write(stream: TextIO | None, text: str) -> OSError | None:
    """Write a line, and return the error if that fails. The stream then discards all further output."""
    if stream is None:  # the process was started with it closed
        return OSError(errno.EBADF, "it is closed")
    try:
        stream.buffer.write(printable(text).removesuffix("\n").encode() + b"\n")
        stream.buffer.flush()
    except OSError as error:
        with open(os.devnull, "wb") as nowhere:  # or Python would complain as it flushes at exit
            os.dup2(nowhere.fileno(), stream.fileno())
        return error
    return None
