"""Reads sessions' logs in such a way that a long one stalls no other session."""

from collections.abc import Sequence

from octomind_acp.core.events import Saved
from octomind_acp.host.threads import offload_if_large
from octomind_acp.storage.journal import Journal
from octomind_acp.storage.log import read_events


async def restore(journal: Journal) -> Sequence[Saved]:
    """See `Journal.restore`. Nothing else may use the journal meanwhile."""
    return await offload_if_large(journal.log.path.stat().st_size, journal.restore)


async def reread(journal: Journal) -> Sequence[Saved]:
    """The events of a session that is open, and whose background work may add to them meanwhile."""
    journal.log.flush()
    path = journal.log.path
    return await offload_if_large(path.stat().st_size, lambda: list(read_events(path)))
