"""Ranks entries for a query by a weighted sum of embedding cosines and BM25."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import anyio

from octomind_acp.semantic.embedder import Embedder, Pool
from octomind_acp.semantic.ranking import Match, Threshold, clear_winner, ranked
from octomind_acp.semantic.words import BM25, Bm25Params, WordIndex


class View(NamedTuple):
    """One way to compare an entry's meaning with a query, and what its cosine counts for."""

    pool: Pool
    weight: float


class ScoreWeights(NamedTuple):
    """The weights and thresholds of a matcher, which are fitted to the default model's pinned revision."""

    views: tuple[View, ...]
    words_weight: float
    threshold: Threshold
    words_threshold: Threshold  # for when words alone serve
    tuning: Bm25Params = BM25


class Entry(NamedTuple):
    """The texts by which one item is found."""

    words: str
    texts: tuple[tuple[str, ...], ...]  # for each of `ScoreWeights.views`


class Ranking(NamedTuple):
    matches: list[Match]  # the best first
    by_meaning: bool  # False when words alone served
    threshold: Threshold

    @property
    def winner(self) -> Match | None:
        return clear_winner(self.matches, self.threshold)


class Matcher:
    """An index of entries that is searched by meaning and by words."""

    def __init__(self, embedder: Embedder, weights: ScoreWeights) -> None:
        self.weights, self._embedder = weights, embedder
        self.collections = [embedder.collection(view.pool) for view in weights.views]
        self._words = WordIndex(weights.tuning)
        self._entries: dict[str, Entry] = {}

    def update(self, entries: Mapping[str, Entry]) -> None:
        """Make the index hold exactly these entries. Only those that changed are indexed again."""
        for key in self._entries.keys() - entries.keys():
            self.drop(key)
        for key, entry in entries.items():
            self.put(key, entry)

    def put(self, key: str, entry: Entry) -> None:
        if self._entries.get(key) != entry:
            self._entries[key] = entry
            self._words.put(key, entry.words)
            for collection, texts in zip(self.collections, entry.texts, strict=True):
                collection.put(key, texts)

    def drop(self, key: str) -> None:
        self._entries.pop(key, None)
        self._words.drop(key)
        for collection in self.collections:
            collection.drop(key)

    def word_scores(self, query: str) -> dict[str, float]:
        """Return the unweighted BM25 score of each entry that shares a term with the query."""
        return self._words.scores(query)

    def alike(self, key: str, commonest: int) -> dict[str, float]:
        """Score the entries that share rare words with this one, from 0 to 1."""
        return self._words.alike(key, commonest)

    async def rank(self, query: str, wait: float, among: Collection[str] | None = None, start: bool = True) -> Ranking:
        """Rank the entries, by words alone unless the model answers in `wait` seconds. `start` lets it start."""
        weights, deadline = self.weights, anyio.current_time() + wait
        by_words = {key: weights.words_weight * score for key, score in self._words.scores(query, among).items()}
        scores = dict(by_words)
        for view, collection in zip(weights.views, self.collections, strict=True):
            left = max(0.0, deadline - anyio.current_time())
            cosines = await collection.cosines(query, left, among) if start or self._embedder.ready else None
            if cosines is None:
                return Ranking(ranked(by_words), False, weights.words_threshold)
            for key, cosine in cosines.items():
                scores[key] = scores.get(key, 0) + view.weight * cosine
        return Ranking(ranked(scores), True, weights.threshold)

    def close(self) -> None:
        for collection in self.collections:
            collection.close()
