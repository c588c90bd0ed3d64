"""Stores a rule of the user's, for `memorize` and for extraction alike. What they said or did last holds."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, datetime
from typing import NamedTuple

from anyio.to_thread import run_sync

from octomind_acp.features.memory.evidence import handles, holds_everywhere, unasked, wording
from octomind_acp.features.memory.record import Memory, is_users, timestamp
from octomind_acp.features.memory.store.dropped import dropped_since
from octomind_acp.features.memory.store.store import Store


class Statement(NamedTuple):
    """Whole sentences that the user typed, with where and at what Unix time."""

    words: str
    session: str
    number: int
    at: float

    def rule(self, everywhere: bool) -> Memory:
        """It has none of the model's words, not even a title."""
        return Memory(
            unasked(self.words),
            importance=0.9,
            confidence="high",
            scope="global" if everywhere and holds_everywhere(self.words) else "scoped",
            created=timestamp(datetime.fromtimestamp(self.at, UTC)),
            source=self.session,
            evidence=handles(self.session, [self.number]),
            user_rule=True,
            quote=self.words,
        )


def standing(memories: Iterable[Memory]) -> list[Memory]:
    """Those that nothing has corrected."""
    every = list(memories)
    corrected = {name for memory in every for name in memory.supersedes}
    return [memory for memory in every if memory.id not in corrected]


async def twins_of(store: Store, rule: Memory) -> list[Memory]:
    """The records with its wording, forgotten and corrected ones too."""
    wanted, every = wording(rule.content), store.everything.values()
    return await run_sync(lambda: [each for each in every if is_users(each) and wording(each.content) == wanted])


async def keep_rule(store: Store, rule: Memory, said: float, twins: list[Memory]) -> Memory | None:
    """The new record, or the twin that took it in. None if it was forgotten, deleted or corrected after it was said."""
    homes = [store.place.root / home for home in store.place.homes]
    live = any(each.key in store.records for each in twins)
    if not live and await run_sync(dropped_since, homes, rule.content, said):
        return None
    reversals = await run_sync(lambda: [_reversals(store.records.values(), twin) for twin in twins])
    if twin := next((twin for twin, found in zip(twins, reversals, strict=True) if not found), None):
        await store.promote(twin.key)
        return await store.update(twin.key, lambda known: _repeated(known, rule))
    later = [each for found in reversals for each in found]
    if any(each.created > rule.created for each in later) or any(rule.evidence[0] in each.evidence for each in twins):
        return None
    overruled = (*rule.supersedes, *(each.id for each in standing(later)))
    return await store.add(replace(rule, supersedes=tuple(dict.fromkeys(overruled))))


def _reversals(memories: Iterable[Memory], rule: Memory) -> list[Memory]:
    """The rules that corrected it, those that corrected them, and so on."""
    correctors = [each for each in memories if each.supersedes and is_users(each)]
    chain = [rule]
    for link in chain:
        chain += [each for each in correctors if link.id in each.supersedes and each not in chain]
    return chain[1:]


def _repeated(known: Memory, rule: Memory) -> Memory:
    return replace(
        known,
        created=max(known.created, rule.created),
        evidence=tuple(dict.fromkeys(known.evidence + rule.evidence)),
        supersedes=tuple(dict.fromkeys(known.supersedes + rule.supersedes)),
    )
