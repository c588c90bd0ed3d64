"""Merges one pair of similar memories, if a verifier finds that nothing is added or lost."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from anyio.to_thread import run_sync

from octomind_acp.features.memory.evidence import similarity
from octomind_acp.features.memory.record import Memory
from octomind_acp.features.memory.side_model import SideModel
from octomind_acp.features.memory.store.store import Store

_SIMILAR = 0.5


async def merge_one(store: Store, model: SideModel, new: Sequence[Memory]) -> None:
    """Merge a new memory with its closest match, and archive both. So a refused pair is never asked about again."""
    if not (pair := await run_sync(_closest, new, store.records.values())):
        return
    first, second = pair
    sources = [{"title": each.title, "content": each.content} for each in pair]
    match await model.ask("memory_merging", {"sources": sources}):
        case {"title": str(title), "content": str(content)} if 0 < len(content) <= len(first.content + second.content):
            merged = {"title": " ".join(title.split())[:100], "content": content.strip()}
        case _:
            return
    if await model.objections("merge", {"sources": sources, "merged": merged}):
        return
    await store.refresh()
    if all(store.records.get(each.key) == each for each in pair):  # neither was edited meanwhile
        combined = replace(
            first,
            title=merged["title"],
            content=merged["content"],
            importance=max(first.importance, second.importance),
            tags=tuple(dict.fromkeys(first.tags + second.tags)),
            evidence=tuple(dict.fromkeys(second.evidence + first.evidence)),
            related=(second.id, first.id),
            use_count=first.use_count + second.use_count,
            last_used=max(first.last_used, second.last_used),
        )
        await store.add(combined)
        await store.archive(first.key, second.key)


def _closest(new: Sequence[Memory], every: Iterable[Memory]) -> tuple[Memory, Memory] | None:
    """Return the most similar pair of extracted memories. One with no evidence may be the user's own, and is left."""
    active = [each for each in every if each.evidence and not (each.is_rule or each.archived)]
    pairs = [
        (similarity(one.content, other.content), one, other)
        for one in new
        if one in active
        for other in active
        if other.key != one.key and _kind(other) == _kind(one)
    ]
    best = max(pairs, key=lambda pair: pair[0], default=None)
    return best[1:] if best and best[0] >= _SIMILAR else None


def _kind(memory: Memory) -> tuple[str, ...]:
    return memory.memory_type, memory.scope, memory.outcome, memory.author
