"""A store's memories as passages in the shared matcher, with what corrects what."""

import re
from collections.abc import Collection, Mapping

import anyio.lowlevel

from octomind_acp.features.memory.record import Memory, is_users
from octomind_acp.semantic.embedder import Embedder
from octomind_acp.semantic.matcher import Entry, Matcher, Recipe, View
from octomind_acp.semantic.ranking import Cut
from octomind_acp.semantic.words import Tuning

# Rarity is judged as in a large store, or no word of a store's only memory would count as rare.
RECIPE = Recipe((View("best", 1),), 0.03, Cut(0.39, 0), Cut(3.6, 0), Tuning(b=0.3, short_query=4, least_entries=1000))

_BATCH = 200  # memories that are indexed before other sessions get a turn; 10,000 take half a second
_WHOLE = 300  # characters of a memory that is one passage
_SHORTEST, _MOST_PASSAGES = 50, 200
_BREAK = re.compile(r"(?<=[.!?])\s|[\n。]")
_COMMONEST = 100  # passages that a word may be in, and still say that two of them have one subject


def passages(text: str) -> list[str]:
    """Sentences, the short ones joined, so that a small fact is not lost in a long text."""
    if len(text) <= _WHOLE:
        return [text]
    found, start, least = [], 0, max(_SHORTEST, len(text) // _MOST_PASSAGES)
    while start < len(text):
        most = start + least + _WHOLE
        pause = _BREAK.search(text, start + least, most)
        end = pause.end() if pause else most
        found.append(text[start:end])
        start = end
    return found


def place_of(passage: str) -> tuple[str, int]:
    """The key of a passage's memory, and its number there."""
    key, _, number = passage.rpartition("#")
    return key, int(number)


class Index:
    """Only hot, scoped memories call for the model. Archived ones are known by their words alone."""

    def __init__(self, embedder: Embedder, recipe: Recipe = RECIPE) -> None:
        self.matcher, self.source = Matcher(embedder, recipe), embedder.source
        self.records: dict[str, Memory] = {}
        self.standing: dict[str, Memory] = {}  # the user's global rules
        self.scoped: set[str] = set()  # the hot ones
        self.version = -1  # of the store
        self.turn = anyio.Lock(fast_acquire=True)
        self._sizes: dict[str, int] = {}
        self._correctors: dict[str, set[str]] = {}  # keys, by the id that they supersede

    async def update(self, records: Mapping[str, Memory], changed: Collection[str] | None = None) -> None:
        """What is done before a cancel need not be done again."""
        keys = [*records, *(self.records.keys() - records.keys())] if changed is None else changed
        for number, key in enumerate(keys, 1):
            if (memory := records.get(key)) is not self.records.get(key):
                self._replace(key, memory)
            if not number % _BATCH:
                await anyio.lowlevel.checkpoint()

    def latest(self, memory: Memory) -> Memory:
        """The end of its chain of corrections. Only the user overrules the user, and in a ring the newest stands."""
        chain = [memory]
        while keys := self._correctors.get(chain[-1].id):
            able = [each for key in keys if is_users(each := self.records[key]) or not is_users(chain[-1])]
            if not (newest := max(able, key=_age, default=None)):
                break
            if newest in chain:
                return max(chain[chain.index(newest) :], key=_age)
            chain.append(newest)
        return chain[-1]

    def kindred(self, memory: Memory) -> dict[str, float]:
        """By key, how much of a short memory's wording each other one shares."""
        if self._sizes.get(memory.key) != 1:
            return {}
        shares = self.matcher.alike(f"{memory.key}#0", _COMMONEST)
        return {place_of(passage)[0]: shares[passage] for passage in sorted(shares, key=shares.__getitem__)}

    def _replace(self, key: str, memory: Memory | None) -> None:
        if old := self.records.pop(key, None):
            self.standing.pop(key, None)
            self.scoped.discard(key)
            for name in set(old.supersedes) - {old.id}:
                self._correctors[name].discard(key)
        entries = _entries(memory) if memory else []
        for number in range(len(entries), self._sizes.pop(key, 0)):
            self.matcher.drop(f"{key}#{number}")
        for number, entry in enumerate(entries):
            self.matcher.put(f"{key}#{number}", entry)
        if not memory:
            return
        self.records[key], self._sizes[key] = memory, len(entries)
        for name in set(memory.supersedes) - {memory.id}:
            self._correctors.setdefault(name, set()).add(key)
        if not memory.archived and memory.scope == "scoped":
            self.scoped.add(key)
        elif not memory.archived and is_users(memory):
            self.standing[key] = memory


def _age(memory: Memory) -> tuple[str, str]:
    return memory.created, memory.key


def _entries(memory: Memory) -> list[Entry]:
    first, *rest = passages(memory.content)
    opening = first if memory.title in first else f"{memory.title}: {first}"
    texts = [(" ".join([opening, *memory.tags]), opening), *((text, text) for text in rest)]
    return [Entry(words, ((),) if memory.archived else ((text.strip(),),)) for words, text in texts]
