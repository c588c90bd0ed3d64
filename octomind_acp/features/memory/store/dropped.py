"""Notes when rules were forgotten or deleted, as digests that keep none of their words. Everything here blocks."""

import hashlib
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from octomind_acp.core.codec import decode, encode, printable
from octomind_acp.features.memory.evidence import wording
from octomind_acp.host.files import read_bytes, write_private

_FILE = ".dropped.jsonl"


def note_dropped(home: Path, rules: Iterable[str]) -> None:
    """Record that these rules were dropped just now. The caller holds the store's lock."""
    if digests := sorted({digest for rule in rules for digest in _digests(rule)}):
        line = encode({"version": 1, "at": time.time(), "sentences": digests})
        write_private(home / _FILE, (read_bytes(home / _FILE) or b"") + line + b"\n")


def dropped_since(homes: Iterable[Path], rule: str, said: float) -> bool:
    """Say whether any sentence of a rule was dropped after `said`. Two quotes of one message may differ in length."""
    wanted = _digests(rule)
    for line in (line for home in homes for line in (read_bytes(home / _FILE) or b"").splitlines()):
        with suppress(ValueError):
            match decode(line):
                case {"version": 1, "at": float(at), "sentences": [*digests]} if at >= said:
                    if any(each in digests for each in wanted):
                        return True
    return False


def _digests(rule: str) -> list[str]:
    return [hashlib.sha256(printable(each).encode()).hexdigest()[:16] for each in wording(rule)]
