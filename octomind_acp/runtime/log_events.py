"""Reads the events of a log that its session may be adding to."""

from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from octomind_acp.core.errors import UserError
from octomind_acp.core.events import Saved
from octomind_acp.runtime.log import _reader


def read_events(path: Path) -> list[Saved]:
    """It blocks and takes no lock. Unlike `SessionLog.read` it repairs nothing, so any thread may call it."""
    events = []
    try:
        with path.open("rb") as file:
            for line in file:
                with suppress(ValidationError):  # the header, a damaged fold, or a line that is being written
                    events.append(_reader(Saved).validate_json(line))
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    return events
