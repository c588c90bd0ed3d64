"""What a session is given as it opens."""

from pathlib import Path

from octomind_acp.core.interfaces import Frontend
from octomind_acp.core.record import record
from octomind_acp.services.engine import Engine
from octomind_acp.storage.info import SessionInfo
from octomind_acp.storage.journal import Journal


@record
class Seat:
    """None of it depends on the config."""

    engine: Engine
    journal: Journal
    frontend: Frontend
    listing: SessionInfo
    side_folder: Path  # for what is too large for the log
