"""Ranks scores, picks a clear winner, combines rankings, and suggests names for a mistyped one."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

_DAMPING = 60  # the usual constant of reciprocal rank fusion


class Match(NamedTuple):
    key: str
    score: float


class Threshold(NamedTuple):
    """A threshold that the best match must pass: a lowest score, and a lead over the second."""

    floor: float
    lead: float


def ranked(scores: Mapping[str, float]) -> list[Match]:
    """Sort scores with the best first, and ties by key."""
    return [Match(*item) for item in sorted(scores.items(), key=lambda item: (-item[1], item[0]))]


def clear_winner(matches: Sequence[Match], threshold: Threshold) -> Match | None:
    """Return the best match, or None when it is weak or the call is close."""
    if not matches or matches[0].score < threshold.floor:
        return None
    if len(matches) > 1 and matches[0].score - matches[1].score < threshold.lead:
        return None
    return matches[0]


def fuse(*orders: Iterable[str]) -> list[Match]:
    """Combine lists that each have their best key first, by reciprocal rank fusion."""
    scores: defaultdict[str, float] = defaultdict(float)
    for order in orders:
        for place, key in enumerate(order, 1):
            scores[key] += 1 / (_DAMPING + place)
    return ranked(scores)


def near_names(wanted: str, names: Iterable[str], limit: int = 5) -> list[str]:
    """Return the names that a mistyped one may have meant, the nearest first."""
    from rapidfuzz import process, utils  # 20 ms that only a mistyped name needs

    return [
        name for name, *_ in process.extract(wanted[:200], list(names), processor=utils.default_process, limit=limit)
    ]
