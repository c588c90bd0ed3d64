"""Chooses what fits in a pack, and writes it."""

import json
import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from octomind_acp.config.prompt_files import prompt
from octomind_acp.core.quoting import tagged
from octomind_acp.core.redaction import Redactor
from octomind_acp.core.sizing import CHARACTERS_PER_TOKEN
from octomind_acp.features.memory.record import Memory, is_users
from octomind_acp.features.memory.retrieval import Evidence, Hit, corrected, recall
from octomind_acp.features.memory.retrieval_index import Index, passages

TOKENS, GLOBAL_TOKENS = 2000, 512
_LONGEST = 1600  # characters of one item
_MOST_STANDING = 60  # global rules that are tried; more could not fit
_ID_SIZE = len("m99 \n")
_WRAPPER = re.compile(r"<(?=[\s/]*memory)", re.IGNORECASE)


class Pack(NamedTuple):
    text: str
    items: dict[str, Memory]  # by their short ids


def pack_for(index: Index, evidence: Evidence, redact: Redactor) -> Pack | None:
    """A group goes in whole or not at all, so that no rule is parted from its correction.

    Sizes are in bytes, since a character outside ASCII is most of a token.
    """
    room, global_room = TOKENS * CHARACTERS_PER_TOKEN - _size(_wrapped("")), GLOBAL_TOKENS * CHARACTERS_PER_TOKEN
    chosen: dict[str, tuple[Memory, str]] = {}
    for group in _groups(index, evidence):
        new = {hit.memory.key: (hit.memory, _line(hit, redact)) for hit in group if hit.memory.key not in chosen}
        size = sum(_size(line) + _ID_SIZE for _, line in new.values())
        global_size = sum(_size(line) + _ID_SIZE for memory, line in new.values() if memory.scope == "global")
        if size <= room and global_size <= global_room:
            chosen |= new
            room, global_room = room - size, global_room - global_size
    if not chosen:
        return None
    newest_first = sorted(chosen.values(), key=lambda item: (item[0].created, item[0].key), reverse=True)
    items = {f"m{number}": item for number, item in enumerate(newest_first, 1)}
    text = _wrapped("".join(f"{name} {line}\n" for name, (_, line) in items.items()))
    return Pack(text, {name: memory for name, (memory, _) in items.items()})


def _groups(index: Index, evidence: Evidence) -> Iterator[Sequence[Hit]]:
    """Global rules take their share before scoped memories can fill the pack, and those that match go first."""
    matches, now = recall(index, evidence), datetime.now(UTC)
    yield from (group for group in matches if group[-1].memory.key in index.standing)
    for memory in sorted(index.standing.values(), key=lambda each: -each.strength(now))[:_MOST_STANDING]:
        latest = index.latest(memory)  # a project's correction stands in for it, and so needs no match either
        yield [hit for hit in corrected(index, Hit(memory), ()) if hit.memory.scope == "global" or hit.memory is latest]
    yield from matches


def _line(hit: Hit, redact: Redactor) -> str:
    """The text is a JSON string, so it can neither start an item of its own nor close the wrapper."""
    memory = hit.memory
    text = redact(memory.content).strip()
    if len(text) > _LONGEST:
        parts = passages(text)
        start = max(0, min(hit.passage, len(parts)) - 2)
        text = f"Excerpt of: {redact(memory.heading)}\n{'… ' * bool(start)}{''.join(parts[start : start + 5])}"
        text = f"{text[:_LONGEST].rstrip()} …"
    quoted = _WRAPPER.sub(r"\\u003c", json.dumps(text, ensure_ascii=False))
    return f"[{_label(memory)}, {memory.created[:10]}] {quoted}"


def _label(memory: Memory) -> str:
    if is_users(memory):
        return "user's rule"
    if memory.memory_type == "experience" and memory.outcome == "failed":
        return "warning: this failed before"
    if memory.memory_type == "experience":
        return "verified experience" if memory.outcome == "verified" else "unverified experience"
    return "agent's own note, unchecked" if memory.author == "agent" else "working assumption, check before relying"


def _size(text: str) -> int:
    return len(text.encode(errors="replace"))


def _wrapped(lines: str) -> str:
    return tagged("memory", f"{prompt('memory_pack')}\n{lines}".removesuffix("\n"))
