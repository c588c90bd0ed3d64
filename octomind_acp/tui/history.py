"""Keeps earlier inputs in a file that only the user can read."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from prompt_toolkit.history import History

VERSION = 1
_KEPT, _LONGEST = 1000, 20_000  # inputs, and the characters of one


class InputHistory(History):
    """Stores inputs as JSON lines. A damaged line is skipped, and an unusable file costs only the history."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path

    def load_history_strings(self) -> Iterator[str]:
        for line in reversed(self._lines()):
            with suppress(ValueError, RecursionError):
                match json.loads(line):
                    case {"version": 1, "text": str(text)}:
                        yield text

    def store_string(self, string: str) -> None:
        from octomind_acp.host.files import write_private  # the prompt is shown without it

        line = json.dumps({"version": VERSION, "text": string}).encode()
        if len(string) <= _LONGEST and (lines := self._lines())[-1:] != [line]:
            with suppress(OSError):
                os.makedirs(self._path.parent, 0o700, exist_ok=True)
                write_private(self._path, b"\n".join([*lines[1 - _KEPT :], line, b""]), sync=False)

    def _lines(self) -> list[bytes]:
        try:
            return self._path.read_bytes().splitlines()
        except OSError:
            return []
