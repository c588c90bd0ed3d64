"""Decides which memories are archived, and keeps the archive's catalog."""

import os
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from octomind_acp.core.codec import decode, encode
from octomind_acp.features.memory.record import Memory, timestamp
from octomind_acp.features.memory.store.files import ARCHIVE, folders_of
from octomind_acp.host.files import read_bytes, write_private

BUDGETS = {  # tokens of active memories
    ("learning", "scoped"): 16_000,
    ("learning", "global"): 4_000,
    ("orientation", "scoped"): 24_000,
    ("orientation", "global"): 8_000,
    ("experience", "scoped"): 48_000,
    ("experience", "global"): 16_000,
}
_LEFT = 0.8  # of a budget, once it has been passed
_IDLE_DAYS = 90
_WORTHLESS = 0.1
_CATALOG = "catalog.jsonl"


def due_for_archive(memories: Iterable[Memory], now: datetime, decay_days: float) -> list[Memory]:
    """Return what has faded or is over a budget. A user's rule never fades, and is the last to go for room."""
    due: list[Memory] = []
    groups: defaultdict[tuple[str, str], list[Memory]] = defaultdict(list)
    for memory in memories:
        if not memory.archived:
            (due if _faded(memory, now, decay_days) else groups[memory.memory_type, memory.scope]).append(memory)
    for group, members in groups.items():
        if (total := sum(memory.tokens for memory in members)) > BUDGETS[group]:
            members.sort(key=lambda memory: (memory.user_rule, memory.strength(now), memory.created), reverse=True)
            while total > _LEFT * BUDGETS[group]:
                due.append(members.pop())
                total -= due[-1].tokens
    return due


def _faded(memory: Memory, now: datetime, decay_days: float) -> bool:
    if memory.user_rule:
        return False
    idle = memory.idle_days(now)
    if memory.memory_type == "orientation" and 0 < decay_days <= idle:
        return True
    return memory.importance <= (0.4 if memory.scope == "scoped" and idle >= _IDLE_DAYS else _WORTHLESS)


def promoted(home: Path) -> list[Path]:
    """List the active files that the catalog still names, which have left the archive, perhaps while no agent ran."""
    names = set()
    for line in (read_bytes(home / ARCHIVE / _CATALOG) or b"").splitlines():
        with suppress(ValueError, KeyError, TypeError):
            names.add(Path(decode(line)["file"]).name)
    *archives, _ = folders_of(home)
    active = names.intersection(os.listdir(home)) if names else ()
    return [home / name for name in active if not any((folder / name).exists() for folder in archives)]


def revived(memory: Memory) -> Memory:
    """Mark a memory as just used, or whatever sent it to the archive would send it straight back."""
    importance = memory.importance if memory.importance > _WORTHLESS else 0.3
    return replace(memory, last_used=timestamp(), forgotten=False, importance=importance)


def write_catalog(home: Path, archived: Iterable[Memory]) -> None:
    """Write the catalog, which is for Octomind itself and for people. Recall searches the files instead."""
    lines = (
        {
            "memory_type": memory.memory_type,
            "file": Path(memory.path).name,
            "title": memory.title,
            "preview": memory.content[:240],
            "tags": memory.tags,
            "importance": memory.importance,
            "created": memory.created,
        }
        for memory in archived
    )
    write_private(home / ARCHIVE / _CATALOG, b"".join(encode(line) + b"\n" for line in lines), sync=False)
