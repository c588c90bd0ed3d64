"""Says how well a message meets the `semantic` checks of skills: by meaning, or by words when there is no model."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from octomind_acp.semantic.embedder import Embedder
from octomind_acp.semantic.intent import MAX_INTENT, intent
from octomind_acp.semantic.ranking import Threshold, clear_winner, ranked
from octomind_acp.semantic.thresholds import SEMANTIC_FLOOR, SEMANTIC_LEAD, our_threshold
from octomind_acp.semantic.words import Bm25Params, WordIndex, terms

PhraseChecks = tuple[tuple[str, float | None], ...]  # the phrases of one line, each with its threshold

_WORDS_FLOOR = 0.8  # the share of a phrase's words that the message must have, rare ones counting for more
# Only whether a word is there counts, so a score divided by the phrase's own is that share.
_PRESENCE = Bm25Params(k1=0, b=0, short_query=MAX_INTENT, least_entries=64)


class Nearest(NamedTuple):
    name: str  # empty when no skill is a clear winner
    final: bool  # False when words found none, and the model may yet answer


class PhraseMatcher:
    """Matches messages against the phrases of one session's rules."""

    def __init__(self, embedder: Embedder) -> None:
        self._embedder, self._vectors, self._words = embedder, embedder.collection("best"), WordIndex(_PRESENCE)
        self._known: set[str] = set()
        self._full_scores: dict[str, float] = {}  # what each phrase scores for its own words

    def update(self, phrases: Collection[str]) -> None:
        """Index exactly these phrases, and start the embedder if there are any."""
        for phrase in self._known.difference(phrases):
            self._vectors.drop(phrase)
            self._words.drop(phrase)
        for phrase in set(phrases) - self._known:
            self._vectors.put(phrase, [phrase])
            if " " not in phrase or len(set(terms(phrase))) > 1:  # "how do I start" is more than its one stem
                self._words.put(phrase, phrase)
        self._known, self._full_scores = set(phrases), {}
        self._vectors.prepare()

    async def nearest(self, text: str, lines: Iterable[tuple[str, PhraseChecks]], wait: float) -> Nearest:
        """Return the skill whose line clearly fits the text best. Each line comes with the name of its skill."""
        if not (query := intent(text)):
            return Nearest("", True)
        cosines = await self._vectors.cosines(query, wait)
        found, floor = (self._shares(query), _words_floor) if cosines is None else (cosines, _meaning_floor)
        scores: dict[str, float] = {}
        for name, wanted in lines:
            if all(found.get(phrase, -1) >= floor(given) for phrase, given in wanted):
                scores[name] = max(scores.get(name, 0), min(found[phrase] for phrase, _ in wanted))
        if winner := clear_winner(ranked(scores), Threshold(0, SEMANTIC_LEAD)):
            return Nearest(winner.key, True)
        return Nearest("", cosines is not None or not self._embedder.started)

    def close(self) -> None:
        self._vectors.close()

    def _shares(self, query: str) -> dict[str, float]:
        """Return the share of each phrase's words that the query has."""
        scores = self._words.scores(query)
        return {phrase: score / self._full_score(phrase) for phrase, score in scores.items()}

    def _full_score(self, phrase: str) -> float:
        if phrase not in self._full_scores:
            self._full_scores[phrase] = self._words.scores(phrase)[phrase]
        return self._full_scores[phrase]


def _meaning_floor(given: float | None) -> float:
    return SEMANTIC_FLOOR if given is None else our_threshold(given)


def _words_floor(given: float | None) -> float:
    return max(_WORDS_FLOOR, given or 0)
