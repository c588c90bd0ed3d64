"""Splits text into terms, and ranks texts by BM25."""

import math
import re
from collections import Counter
from collections.abc import Collection
from functools import lru_cache
from typing import NamedTuple

# A hump of camelCase, a run of capitals or digits, or a word in a script that has no case.
_WORD = re.compile(r"[A-Z]?[a-zß-öø-ÿ]+|[A-Z]+(?![a-z])|\d+|[^\W\d_]+")
# Thai, Lao, Burmese, Khmer, kana and Han. It takes milliseconds to compile, so that waits for text that is not ASCII.
_UNSPACED = (
    "([\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005\u3041-\u30fa\u30fc-\u30ff\u3400-\u9fff\uf900-\ufaff"
    "\uff66-\uff9f\U00020000-\U000323af]+)"
)
_FILLER = """a about all also am an and any are as at be been but by can could did do does for from had has have he her
here him his how i if in into is it its just let me my of on or our please s she should so some t than that the their
them then there these they this those to too us was we were what when where which who why will with would you your"""
_STOP = frozenset(_FILLER.split())


def terms(text: str) -> list[str]:
    """Return a text's stems in order, with identifiers taken apart and stop words left out.

    A script without spaces gives each pair of neighbouring characters.
    """
    found: list[str] = []
    for place, run in enumerate([text] if text.isascii() else re.split(_UNSPACED, text)):
        if place % 2:
            found += [run[start : start + 2] for start in range(max(1, len(run) - 1))]
        else:
            found += [stem for word in _WORD.findall(run) if (stem := _stem(word))]
    return found


def is_unspaced(character: str) -> bool:
    """Return whether the character's script puts no spaces between words."""
    return not character.isascii() and bool(re.match(_UNSPACED, character))


@lru_cache(maxsize=50_000)
def _stem(word: str) -> str:
    word = word.casefold()
    if word in _STOP or len(word) > 40:
        return ""
    import snowballstemmer  # type: ignore[import-untyped]  # a session that matches nothing never loads it

    # A new one each time, since a stemmer cannot be shared between threads.
    stem: str = snowballstemmer.stemmer("english").stemWord(word)
    return stem


class Bm25Params(NamedTuple):
    """The parameters of BM25. The defaults are the usual ones."""

    k1: float = 1.2  # how much a repeated word adds
    b: float = 0.75  # how much a long text is marked down
    short_query: int = 0  # queries with up to this many terms are all treated as that long
    least_entries: int = 0  # rarity is judged as if among at least this many


BM25 = Bm25Params()


class WordIndex:
    """An inverted index of texts by key. A query costs as much as the entries that share a term with it."""

    def __init__(self, tuning: Bm25Params = BM25) -> None:
        self._tuning = tuning
        self._postings: dict[str, dict[str, int]] = {}
        self._terms: dict[str, tuple[str, ...]] = {}
        self._lengths: dict[str, int] = {}

    def put(self, key: str, text: str) -> None:
        self.drop(key)
        counts = Counter(terms(text))
        self._terms[key], self._lengths[key] = tuple(counts), counts.total()
        for term, count in counts.items():
            self._postings.setdefault(term, {})[key] = count

    def drop(self, key: str) -> None:
        self._lengths.pop(key, None)
        for term in self._terms.pop(key, ()):
            del self._postings[term][key]
            if not self._postings[term]:
                del self._postings[term]

    def alike(self, key: str, commonest: int) -> dict[str, float]:
        """Return each other entry's share of this one's terms, by rarity. Those in over `commonest` count as 0."""
        entries, shares, whole = max(len(self._lengths), self._tuning.least_entries), dict[str, float](), 0.0
        for term in self._terms.get(key, ()):
            found = self._postings[term]
            whole += (rarity := math.log((entries + 1) / (len(found) + 0.5)))
            for other in found if len(found) <= commonest else ():
                shares[other] = shares.get(other, 0) + rarity
        return {other: share / whole for other, share in shares.items() if other != key}

    def scores(self, query: str, among: Collection[str] | None = None) -> dict[str, float]:
        """Return BM25 scores, normalised for the query's length. Rarity is judged only `among` those keys."""
        lengths = self._lengths
        if among is not None:
            lengths = {key: lengths[key] for key in among if key in lengths}
        wanted, scores = set(terms(query)), dict[str, float]()
        usual = sum(lengths.values()) / (len(lengths) or 1)
        k1, b, short_query, least_entries = self._tuning
        entries, evened = max(len(lengths), least_entries), math.sqrt(max(len(wanted), short_query) + 1)
        for term in sorted(wanted):
            found = self._postings.get(term, {})
            found = found if among is None else {key: count for key, count in found.items() if key in lengths}
            rarity = math.log((entries + 1) / (len(found) + 0.5)) * (k1 + 1) / evened
            for key, count in found.items():
                scores[key] = scores.get(key, 0) + rarity * count / (count + k1 * (1 - b + b * lengths[key] / usual))
        return scores
