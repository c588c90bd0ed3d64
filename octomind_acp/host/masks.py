"""Keeps the mask that the model sees in place of a key out of the user's files."""

from octomind_acp.core.errors import ToolError
from octomind_acp.core.redaction import MARKER, Redactor


def refuse_new_mask(old: str, new: str, redact: Redactor) -> None:
    """Raise ToolError if replacing the text `old` with `new` writes a mask. Text that has those words keeps them."""
    if MARKER in new and (new.count(MARKER) > old.count(MARKER) or _masks_a_key(old, new, redact)):
        raise ToolError(
            f"{MARKER} stands for a key that you cannot see, and is never written to a file. Nothing was changed. "
            "Edit the text around the key, read the key from the environment, or ask the user to fill it in."
        )


def _masks_a_key(old: str, new: str, redact: Redactor) -> bool:
    """Whether a key is lost while a line gains the words, which the count misses if another line loses them."""
    if redact(new).count(MARKER) - new.count(MARKER) >= redact(old).count(MARKER) - old.count(MARKER):
        return False
    return any(MARKER in line for line in set(new.splitlines()) - set(old.splitlines()))
