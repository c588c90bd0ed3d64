"""Decisions on ranked lists: who wins clearly, how lists combine, and which names are near."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

_DAMPING = 60  # the usual constant of reciprocal rank fusion


class Match(NamedTuple):
    key: str
    score: float


class Cut(NamedTuple):
    """What the best match needs: this score, and this much more than the second."""

    floor: float
    lead: float


def ranked(scores: Mapping[str, float]) -> list[Match]:
    """The best first, and ties by key."""
    return [Match(*item) for item in sorted(scores.items(), key=lambda item: (-item[1], item[0]))]


def clear_winner(matches: Sequence[Match], cut: Cut) -> Match | None:
    """The best match, or nothing when it is weak or the call is close."""
    if not matches or matches[0].score < cut.floor:
        return None
    if len(matches) > 1 and matches[0].score - matches[1].score < cut.lead:
        return None
    return matches[0]


def fuse(*orders: Iterable[str]) -> list[Match]:
    """Reciprocal rank fusion of lists that each have their best key first."""
    scores: defaultdict[str, float] = defaultdict(float)
    for order in orders:
        for place, key in enumerate(order, 1):
            scores[key] += 1 / (_DAMPING + place)
    return ranked(scores)


def near_names(wanted: str, names: Iterable[str], limit: int = 5) -> list[str]:
    """What a mistyped name may have meant, the nearest first."""
    from rapidfuzz import process, utils  # 20 ms that only a slip needs

    return [
        name for name, *_ in process.extract(wanted[:200], list(names), processor=utils.default_process, limit=limit)
    ]
