"""Frees the shared undo copies that deleted sessions left behind."""

from pathlib import Path


def drop_unused_copies(data_dir: Path) -> None:
    """Delete the copies that no remaining session refers to.

    Call it after deleting a session's side folder. Raises OSError or UserError.
    """
    from octomind_acp.features.undo.copies import database_in, open_copies  # saves loading SQLite and the ciphers

    if database_in(data_dir).exists():
        with open_copies(data_dir) as copies:
            copies.drop_deleted_sessions()
