"""Opens and reads the logs of subagents, which lie in the side folder of the user's session."""

import re
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

from octomind_acp.core.errors import UserError
from octomind_acp.core.events import Delegated, FeatureState, Saved
from octomind_acp.core.redaction import Redactor
from octomind_acp.storage.journal import Journal
from octomind_acp.storage.log import SessionLog

_OWNER = "runs"


def open_log(side_folder: Path, run: Delegated, create: bool, redact: Redactor | None = None) -> SessionLog:
    if not re.fullmatch(r"tap-[A-Za-z0-9-]+", run.child):
        raise UserError(f"{run.child[:100]!r} is not the id of a specialist.")
    path = side_folder / "agents" / f"{run.child}.jsonl"
    try:
        for folder in (side_folder, path.parent) if create else ():
            folder.mkdir(mode=0o700, exist_ok=True)
        log = SessionLog(path, create, redact)
    except OSError as error:
        raise UserError(f"Cannot open {path}: {error.strerror}.") from None
    if create:
        log.start({"cwd": run.cwd, "created": time.time()})
    return log


def mark_run(journal: Journal, run: Delegated) -> None:
    """Note in a subagent's log that the events of this prompt begin here."""
    journal.emit(FeatureState(_OWNER, "latest", run.id))


async def transcript(side_folder: Path, run: Delegated) -> Sequence[Saved]:
    """Return a subagent's events for one prompt. An unreadable log gives none, since the report is saved apart."""
    events, in_run = [], False
    with suppress(UserError), closing(open_log(side_folder, run, create=False)) as log:
        for event in await Journal(log, None).load():
            if isinstance(event, FeatureState) and event.owner == _OWNER:
                in_run = event.value == run.id
            if in_run:
                events.append(event)
    return events
