"""Ranks entries for a query by a weighted sum of embedding cosines and BM25."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import anyio

from octomind_acp.semantic.embedder import Embedder, Pool
from octomind_acp.semantic.ranking import Cut, Match, clear_winner, ranked
from octomind_acp.semantic.words import BM25, Tuning, WordIndex


class View(NamedTuple):
    """One way to compare an entry's meaning with a query, and what its cosine counts for."""

    pool: Pool
    weight: float


class Recipe(NamedTuple):
    """The weights and thresholds of a matcher, which are fitted to the default model's pinned revision."""

    views: tuple[View, ...]
    words_weight: float
    cut: Cut
    words_cut: Cut  # for when words alone serve
    tuning: Tuning = BM25


class Entry(NamedTuple):
    """The texts by which one item is found."""

    words: str
    texts: tuple[tuple[str, ...], ...]  # for each view of the recipe


class Ranking(NamedTuple):
    matches: list[Match]  # the best first
    by_meaning: bool  # False when words alone served
    cut: Cut

    @property
    def winner(self) -> Match | None:
        return clear_winner(self.matches, self.cut)


class Matcher:
    """An index of entries that is searched by meaning and by words."""

    def __init__(self, embedder: Embedder, recipe: Recipe) -> None:
        self.recipe, self._embedder = recipe, embedder
        self.shelves = [embedder.shelf(view.pool) for view in recipe.views]
        self._words = WordIndex(recipe.tuning)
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
            for shelf, texts in zip(self.shelves, entry.texts, strict=True):
                shelf.put(key, texts)

    def drop(self, key: str) -> None:
        self._entries.pop(key, None)
        self._words.drop(key)
        for shelf in self.shelves:
            shelf.drop(key)

    def word_scores(self, query: str) -> dict[str, float]:
        """Return the unweighted BM25 score of each entry that shares a term with the query."""
        return self._words.scores(query)

    def alike(self, key: str, commonest: int) -> dict[str, float]:
        """Score the entries that share rare words with this one, from 0 to 1."""
        return self._words.alike(key, commonest)

    async def rank(self, query: str, wait: float, among: Collection[str] | None = None, start: bool = True) -> Ranking:
        """Rank the entries, by words alone unless the model answers in `wait` seconds. `start` lets it start."""
        recipe, deadline = self.recipe, anyio.current_time() + wait
        by_words = {key: recipe.words_weight * score for key, score in self._words.scores(query, among).items()}
        scores = dict(by_words)
        for view, shelf in zip(recipe.views, self.shelves, strict=True):
            left = max(0.0, deadline - anyio.current_time())
            cosines = await shelf.cosines(query, left, among) if start or self._embedder.ready else None
            if cosines is None:
                return Ranking(ranked(by_words), False, recipe.words_cut)
            for key, cosine in cosines.items():
                scores[key] = scores.get(key, 0) + view.weight * cosine
        return Ranking(ranked(scores), True, recipe.cut)

    def close(self) -> None:
        for shelf in self.shelves:
            shelf.close()
