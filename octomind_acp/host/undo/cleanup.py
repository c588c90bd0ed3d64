"""Frees the shared undo copies that deleted sessions left behind."""

from pathlib import Path


def drop_unused_copies(data_dir: Path) -> int:
    """Delete the copies that no remaining session refers to, and return the bytes freed.

    Call it after deleting a session's side folder. Raises OSError or UserError.
    """
    from octomind_acp.host.undo.copies import database_in, open_copies  # saves loading SQLite and the ciphers

    if not (path := database_in(data_dir)).exists():
        return 0
    before = path.stat().st_size
    with open_copies(data_dir) as copies:
        copies.drop_deleted_sessions()
    return max(before - path.stat().st_size, 0)
