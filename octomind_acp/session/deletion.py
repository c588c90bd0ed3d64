"""Deletes a saved session, with what features keep for it outside its own files."""

from contextlib import suppress
from pathlib import Path

from octomind_acp.core.errors import UserError
from octomind_acp.features.undo.cleanup import drop_unused_copies
from octomind_acp.storage.store import SessionStore


def delete_session(data_dir: Path, session_id: str, unchanged_since: float | None = None) -> None:
    """Delete a session, unless it is open or has changed since the given time. It blocks, and raises UserError."""
    SessionStore(data_dir).delete(session_id, unchanged_since)
    with suppress(OSError, UserError):  # the session is gone, and `prune` frees its copies or says why not
        drop_unused_copies(data_dir)
