"""What a session is given as it opens."""

from pathlib import Path

from octomind_acp.core.record import record
from octomind_acp.core.seams import Frontend
from octomind_acp.runtime.journal import Journal
from octomind_acp.runtime.listing import Listing
from octomind_acp.runtime.services import Services


@record
class Seat:
    """None of it depends on the config."""

    services: Services
    journal: Journal
    frontend: Frontend
    listing: Listing
    side_folder: Path  # for what is too large for the log
