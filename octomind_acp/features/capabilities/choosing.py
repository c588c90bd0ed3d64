"""Which capability a message calls for."""

from collections.abc import Collection, Mapping

from octomind_acp.config.capabilities import Capability
from octomind_acp.semantic.embedder import Embedder
from octomind_acp.semantic.intent import intent
from octomind_acp.semantic.matcher import Entry, Matcher, Ranking, Recipe, View
from octomind_acp.semantic.ranking import Cut

RECIPE = Recipe((View("centroid", 14.18),), 1.36, Cut(7.03, 2.27), Cut(5.0, 3.0))


class Chooser:
    """The capabilities that have triggers, ready to be ranked for a message."""

    def __init__(self, embedder: Embedder) -> None:
        self.matcher = Matcher(embedder, RECIPE)
        self._names: frozenset[str] = frozenset()

    def update(self, capabilities: Mapping[str, Capability]) -> None:
        """Hold exactly these. One with no triggers never switches itself on."""
        entries = {name: _entry(capability) for name, capability in capabilities.items() if capability.triggers}
        self._names = frozenset(entries)
        self.matcher.update(entries)

    def prepare(self) -> None:
        """Have the catalogue embedded, without waiting for that."""
        for shelf in self.matcher.shelves:
            shelf.prepare()

    async def rank(self, text: str, wait: float, among: Collection[str] | None = None) -> Ranking:
        """Words alone serve unless the model answers within `wait` seconds."""
        return await self.matcher.rank(intent(text), wait, None if among is None else self._names.intersection(among))

    def close(self) -> None:
        self.matcher.close()


def _entry(capability: Capability) -> Entry:
    return Entry(" ".join(capability.triggers), (tuple(capability.triggers),))
