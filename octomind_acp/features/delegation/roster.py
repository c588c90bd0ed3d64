"""The first stage of routing: ranks specialists for a task, on this machine."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from operator import is_

import anyio
from anyio.lowlevel import checkpoint

from octomind_acp.agents.agent import Agent
from octomind_acp.features.delegation.gist import Gist, gist
from octomind_acp.features.delegation.passages import clauses, cut_prompt, long_lines
from octomind_acp.semantic.embedder import Embedder
from octomind_acp.semantic.matcher import Entry, Matcher, Ranking, Recipe, View
from octomind_acp.semantic.ranking import Cut, ranked
from octomind_acp.semantic.words import Tuning

# benchmarks/routing.py fits the weights and cuts. The views are what an agent claims, and all that it says. Its words
# are repeated by how much they count, so a repeat must keep adding (k1), and a long prompt gains nothing by length (b).
RECIPE = Recipe(
    views=(View("centroid", 7.69), View("top3", 17.27)),
    words_weight=0.66,
    cut=Cut(6.7, 2.9),
    words_cut=Cut(2.7, 2.3),
    tuning=Tuning(k1=8, b=1, short_query=10, least_entries=12),
)
_BREVITY_WEIGHT = 1.76
DESCRIPTION_WEIGHT, _DESCRIPTION_CUT = 10.0, Cut(3.0, 2.5)  # with words, until the prompts are embedded
_LONG_TASK_LEAD = 1.25  # times the lead, since a gist may have missed the point
_FEW = 3  # among fewer candidates a lead shows little, so the floor is raised
_FEW_FLOOR, _FEW_WORDS_FLOOR = 12.0, 5.0
_FITTED = 12  # candidates; among more, words are rarer and leads grow by themselves
_STOCK = 5  # a line that this many prompts share says nothing about any of them
_WAIT = 1.8  # seconds, of which the last `_ANSWER` are kept for the query itself
_ANSWER = 0.3


class Roster:
    def __init__(self, embedder: Embedder) -> None:
        self.descriptions = embedder.shelf("best")
        self.matcher = Matcher(embedder, RECIPE)
        self.brevity: dict[str, float] = {}  # by tag, for those whose prompt has been read
        self._members: Sequence[Agent] = ()
        self._unread: Iterator[None] = iter(())

    def hold(self, members: Sequence[Agent]) -> None:
        """Exactly these. It starts the model and has the descriptions embedded, but reads no prompt."""
        if len(members) == len(self._members) and all(map(is_, members, self._members)):
            return
        for gone in {each.tag for each in self._members} - {each.tag for each in members}:
            self.descriptions.drop(gone)
            self.matcher.drop(gone)
        for each in members:
            self.descriptions.put(each.tag, [_described(each)])
        self._members, self.brevity = list(members), {}
        self._unread = self._read(self._members)
        self.descriptions.prepare()

    async def read(self) -> None:
        """Index the prompts, a few milliseconds at a time. If cancelled, the next call goes on from there."""
        for _ in self._unread:
            await checkpoint()

    async def filled(self) -> bool:
        """Wait until everything is embedded. False when there is no model to be had."""
        await self.read()
        return all([await shelf.filled() for shelf in (self.descriptions, *self.matcher.shelves)])

    @property
    def progress(self) -> tuple[int, int]:
        """How many members are embedded, and how many there are."""
        return min(shelf.progress[0] for shelf in self.matcher.shelves), len(self._members)

    async def rank(self, task: str) -> Ranking:
        """By whatever is ready in under 2 s: everything, descriptions and words, or words alone."""
        deadline = anyio.current_time() + _WAIT
        with anyio.move_on_after(_WAIT - _ANSWER):
            await self.filled()
        asked = self.gist(task)
        matches, by_meaning, cut = await self.matcher.rank(asked.text, _ANSWER if self._embedded() else 0)
        scores = {each.tag: 0.0 for each in self._members} | dict(matches)
        if by_meaning:
            scores = {tag: score + _BREVITY_WEIGHT * self.brevity.get(tag, 0) for tag, score in scores.items()}
        elif cosines := await self.descriptions.cosines(asked.text, max(0.0, deadline - anyio.current_time())):
            scores = {tag: score + DESCRIPTION_WEIGHT * cosines.get(tag, 0) for tag, score in scores.items()}
            by_meaning, cut = True, _DESCRIPTION_CUT
        return Ranking(ranked(scores), by_meaning, self._stricter(cut, asked, by_meaning))

    def gist(self, task: str) -> Gist:
        def telling(sentence: str) -> float:
            scores = self.matcher.word_scores(sentence).values()
            return max(scores, default=0) - sum(scores) / max(len(self._members), _FEW)

        return gist(task, telling)

    def close(self) -> None:
        self.descriptions.close()
        self.matcher.close()

    def _embedded(self) -> bool:
        return self.progress[0] == len(self._members)

    def _stricter(self, cut: Cut, asked: Gist, by_meaning: bool) -> Cut:
        if len(self.brevity) < len(self._members) or not asked.text:
            return Cut(math.inf, cut.lead)  # one that is unread might have won
        floor = cut.floor if len(self._members) >= _FEW else _FEW_FLOOR if by_meaning else _FEW_WORDS_FLOOR
        crowding = math.sqrt(math.log(max(len(self._members), _FITTED), _FITTED))
        return Cut(floor, cut.lead * crowding * (1 if asked.whole else _LONG_TASK_LEAD))

    def _read(self, members: Sequence[Agent]) -> Iterator[None]:
        systems, counts, brevity = [], Counter[str](), self.brevity
        for each in members:
            systems.append(each.system)
            counts.update(long_lines(systems[-1]))
            yield
        stock = {line for line, count in counts.items() if count >= _STOCK}
        for each, system in zip(members, systems, strict=True):
            if brevity is not self.brevity:  # another roster is held by now
                return
            self.matcher.put(each.tag, entry := _entry(each, system, stock))
            brevity[each.tag] = _brevity(len(entry.texts[-1]))
            yield


def _described(member: Agent) -> str:
    return f"{member.title}. {member.description}"


def _entry(member: Agent, system: str, stock: set[str]) -> Entry:
    prompt, described = cut_prompt(system, stock), _described(member)
    claims = (*prompt.claims, *clauses(described))
    name = f"{member.tag.rpartition(':')[2]} {member.title}"
    words = [name] * 6 + [described] * 5 + [*claims] * 3 + [*prompt.passages]
    return Entry(" ".join(words), (claims, (described, *claims, *prompt.passages)))


def _brevity(texts: int) -> float:
    """The best three of many texts score higher than those of a few by chance alone, which this makes up for."""
    return math.log(50 / min(max(texts, 20), 120))
