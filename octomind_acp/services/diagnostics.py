"""The program's own log, on stderr, where editors collect it."""

import sys
import traceback
from contextlib import suppress
from weakref import WeakSet

from octomind_acp.core.errors import UpgradedError
from octomind_acp.core.redaction import Redactor

LEVELS = ("none", "info", "debug")


class Diagnostics:
    """Writes records at or above `level`, with keys taken out."""

    def __init__(self) -> None:
        self.configured = "info"
        self.chosen = ""  # by /loglevel, for this process
        self.redactors: WeakSet[Redactor] = WeakSet()  # each session has secrets of its own

    def configure(self, level: str, redact: Redactor) -> None:
        """Take the level of the latest config, and mask the secrets of its session from now on."""
        self.configured = level
        self.redactors.add(redact)

    def redact(self, text: str) -> str:
        for redactor in self.redactors:
            text = redactor(text)
        return text

    @property
    def level(self) -> str:
        return self.chosen or self.configured

    def debug(self, event: str, **fields: object) -> None:
        if self.level == "debug":
            self._write("debug", event, fields)

    def bug(self, error: BaseException) -> None:
        """Log an unexpected error with its traceback."""
        if self.level != "none" and not isinstance(error, UpgradedError):  # that is no bug, and the next prompt says it
            self._write("error", "internal error", {"traceback": "".join(traceback.format_exception(error))})

    def _write(self, level: str, event: str, fields: dict[str, object]) -> None:
        import structlog  # 62 ms that most runs never need

        record = structlog.processors.TimeStamper("iso")(None, level, {"level": level, "event": event, **fields})
        line = structlog.processors.LogfmtRenderer(key_order=["timestamp", "level", "event"])(None, level, record)
        with suppress(OSError):
            print(self.redact(line), file=sys.stderr, flush=True)
