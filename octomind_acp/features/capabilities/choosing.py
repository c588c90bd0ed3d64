"""Which capability a message calls for."""

import re
from collections.abc import Collection, Mapping

from octomind_acp.agents.capabilities import Capability
from octomind_acp.features.capabilities.ordinary import ORDINARY
from octomind_acp.semantic.embedder import Embedder
from octomind_acp.semantic.intent import intent
from octomind_acp.semantic.matcher import Entry, Matcher, Ranking, Recipe, View
from octomind_acp.semantic.ranking import Cut
from octomind_acp.semantic.words import Tuning

# benchmarks/capabilities.py fits the weights and cuts. Triggers are short, so that a word is there matters more than
# how often, and one shared word must not count for more because the message is brief.
RECIPE = Recipe(
    views=(View("centroid", 15.69),),
    words_weight=1.97,
    cut=Cut(7.0, 2.3),
    words_cut=Cut(4.6, 2.0),
    tuning=Tuning(k1=0.5, b=0, short_query=10, least_entries=64),
)
# What kind of thing a message points at says more than the words inside an address do.
_KINDS = (
    (re.compile(r"\bhttps?://\S+", re.IGNORECASE), "URL"),
    (re.compile(r"(?<![\w.+-])[\w.+-]+@[\w-]+\.[a-z][\w.]*", re.IGNORECASE), "email address"),
    (re.compile(r"(?<![^\s`])[\w/+.-]{2,}\.(?!(?:com|org|net|io)\b)[a-z]{2,6}\b(?![(\w]|\.\w)"), r"file \g<0>"),
)


class Chooser:
    """The capabilities that have triggers, ready to be ranked for a message."""

    def __init__(self, embedder: Embedder, recipe: Recipe = RECIPE) -> None:
        self.matcher = Matcher(embedder, recipe)
        self._names: frozenset[str] = frozenset()

    def update(self, capabilities: Mapping[str, Capability]) -> None:
        """Hold exactly these. One with no triggers never switches itself on."""
        entries = {
            name: _entry((*each.triggers, each.title, each.description), name)
            for name, each in capabilities.items()
            if each.triggers
        }
        self._names = frozenset(entries)
        self.matcher.update(entries | {key: _entry(texts) for key, texts in ORDINARY.items()})

    def prepare(self) -> None:
        """Have the catalogue embedded, without waiting for that."""
        for shelf in self.matcher.shelves:
            shelf.prepare()

    async def rank(self, text: str, wait: float, among: Collection[str] | None = None, start: bool = True) -> Ranking:
        """Words alone serve unless the model answers within `wait` seconds. Only `start` may start it.

        The more the message looks like ordinary work, the higher the floor of the ranking's cut.
        """
        names = self._names if among is None else self._names.intersection(among)
        if not names or not (asked := query(text)):
            return Ranking([], False, self.matcher.recipe.words_cut)
        matches, by_meaning, cut = await self.matcher.rank(asked, wait, names.union(ORDINARY), start)
        ordinary = next((match.score for match in matches if match.key in ORDINARY), 0.0)
        cut = Cut(max(cut.floor, ordinary + cut.lead), cut.lead)
        return Ranking([match for match in matches if match.key in names], by_meaning, cut)

    def close(self) -> None:
        self.matcher.close()


def query(text: str) -> str:
    """What is matched of a message."""
    text = intent(text)
    for pattern, kind in _KINDS:
        text = pattern.sub(kind, text)
    return text.lower()


def _entry(texts: tuple[str, ...], name: str = "") -> Entry:
    # In lower case a name such as LinkedIn stays one word, however the user types it.
    return Entry(" ".join((name, *texts)).lower(), (tuple(filter(None, texts)),))
