"""Ranks specialists for a task on this machine, which is the first stage of routing."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from operator import is_

import anyio
from anyio.lowlevel import checkpoint

from octomind_acp.agents.agent import Agent
from octomind_acp.features.delegation.excerpt import TaskExcerpt, excerpt
from octomind_acp.features.delegation.passages import clauses, long_lines, split_prompt
from octomind_acp.semantic.embedder import Embedder
from octomind_acp.semantic.matcher import Entry, Matcher, Ranking, ScoreWeights, View
from octomind_acp.semantic.ranking import Threshold, ranked
from octomind_acp.semantic.words import Bm25Params

# benchmarks/routing.py fits the weights and thresholds. The views are what an agent claims, and all that it says.
# Words are repeated by how much they count, so a repeat must keep adding (k1), and length must gain nothing (b).
WEIGHTS = ScoreWeights(
    views=(View("centroid", 7.69), View("top3", 17.27)),
    words_weight=0.66,
    threshold=Threshold(6.7, 2.9),
    words_threshold=Threshold(2.7, 2.3),
    tuning=Bm25Params(k1=8, b=1, short_query=10, least_entries=12),
)
_BREVITY_WEIGHT = 1.76
DESCRIPTION_WEIGHT, _DESCRIPTION_THRESHOLD = 10.0, Threshold(3.0, 2.5)  # with words, until the prompts are embedded
_LONG_TASK_LEAD = 1.25  # times the lead, since an excerpt may have missed the point
_FEW = 3  # among fewer candidates a lead shows little, so the floor is raised
_FEW_FLOOR, _FEW_WORDS_FLOOR = 12.0, 5.0
_FITTED = 12  # candidates; among more, words are rarer and leads grow by themselves
_BOILERPLATE = 5  # a line that this many prompts share says nothing about any of them
_WAIT = 1.8  # seconds, of which the last `_QUERY_WAIT` are kept for the query itself
_QUERY_WAIT = 0.3


class AgentIndex:
    """An index of agents by their descriptions and prompts."""

    def __init__(self, embedder: Embedder) -> None:
        self.descriptions = embedder.collection("best")
        self.matcher = Matcher(embedder, WEIGHTS)
        self.brevity: dict[str, float] = {}  # by tag, for those whose prompt has been read
        self._agents: Sequence[Agent] = ()
        self._indexing: Iterator[None] = iter(())

    def update(self, agents: Sequence[Agent]) -> None:
        """Make the index hold exactly these agents. It has their descriptions embedded, but reads no prompt yet."""
        if len(agents) == len(self._agents) and all(map(is_, agents, self._agents)):
            return
        for gone in {each.tag for each in self._agents} - {each.tag for each in agents}:
            self.descriptions.drop(gone)
            self.matcher.drop(gone)
        for each in agents:
            self.descriptions.put(each.tag, [_described(each)])
        self._agents, self.brevity = list(agents), {}
        self._indexing = self._index(self._agents)
        self.descriptions.prepare()

    async def index_prompts(self) -> None:
        """Index the prompts, a few milliseconds at a time. If cancelled, the next call goes on from there."""
        for _ in self._indexing:
            await checkpoint()

    async def filled(self) -> bool:
        """Wait until everything is embedded. Returns False if there is no model."""
        await self.index_prompts()
        return all([await collection.filled() for collection in (self.descriptions, *self.matcher.collections)])

    @property
    def progress(self) -> tuple[int, int]:
        """How many agents are embedded, and how many there are."""
        return min(collection.progress[0] for collection in self.matcher.collections), len(self._agents)

    async def rank(self, task: str) -> Ranking:
        """Rank the agents by what is ready in under 2 s: everything, descriptions and words, or words alone."""
        deadline = anyio.current_time() + _WAIT
        with anyio.move_on_after(_WAIT - _QUERY_WAIT):
            await self.filled()
        task_excerpt, (embedded, total) = self.excerpt(task), self.progress
        wait = _QUERY_WAIT if embedded == total else 0
        matches, by_meaning, threshold = await self.matcher.rank(task_excerpt.text, wait)
        scores = {each.tag: 0.0 for each in self._agents} | dict(matches)
        if by_meaning:
            scores = {tag: score + _BREVITY_WEIGHT * self.brevity.get(tag, 0) for tag, score in scores.items()}
        elif cosines := await self.descriptions.cosines(task_excerpt.text, max(0.0, deadline - anyio.current_time())):
            scores = {tag: score + DESCRIPTION_WEIGHT * cosines.get(tag, 0) for tag, score in scores.items()}
            by_meaning, threshold = True, _DESCRIPTION_THRESHOLD
        return Ranking(ranked(scores), by_meaning, self._threshold(threshold, task_excerpt, by_meaning))

    def excerpt(self, task: str) -> TaskExcerpt:
        def distinctiveness(sentence: str) -> float:
            scores = self.matcher.word_scores(sentence).values()
            return max(scores, default=0) - sum(scores) / max(len(self._agents), _FEW)

        return excerpt(task, distinctiveness)

    def close(self) -> None:
        self.descriptions.close()
        self.matcher.close()

    def _threshold(self, threshold: Threshold, task_excerpt: TaskExcerpt, by_meaning: bool) -> Threshold:
        """Raise the threshold where a lead means less: with few or many agents, or a shortened task."""
        if len(self.brevity) < len(self._agents) or not task_excerpt.text:
            return Threshold(math.inf, threshold.lead)  # one that is unread might have won
        floor = threshold.floor if len(self._agents) >= _FEW else _FEW_FLOOR if by_meaning else _FEW_WORDS_FLOOR
        crowding = math.sqrt(math.log(max(len(self._agents), _FITTED), _FITTED))
        return Threshold(floor, threshold.lead * crowding * (1 if task_excerpt.whole else _LONG_TASK_LEAD))

    def _index(self, agents: Sequence[Agent]) -> Iterator[None]:
        systems, counts, brevity = [], Counter[str](), self.brevity
        for each in agents:
            systems.append(each.system)
            counts.update(long_lines(systems[-1]))
            yield
        boilerplate = {line for line, count in counts.items() if count >= _BOILERPLATE}
        for each, system in zip(agents, systems, strict=True):
            if brevity is not self.brevity:  # `update` has been called with other agents since
                return
            self.matcher.put(each.tag, entry := _entry(each, system, boilerplate))
            brevity[each.tag] = _brevity(len(entry.texts[-1]))
            yield


def _described(agent: Agent) -> str:
    return f"{agent.title}. {agent.description}"


def _entry(agent: Agent, system: str, boilerplate: set[str]) -> Entry:
    prompt, described = split_prompt(system, boilerplate), _described(agent)
    claims = (*prompt.claims, *clauses(described))
    name = f"{agent.tag.rpartition(':')[2]} {agent.title}"
    words = [name] * 6 + [described] * 5 + [*claims] * 3 + [*prompt.passages]
    return Entry(" ".join(words), (claims, (described, *claims, *prompt.passages)))


def _brevity(texts: int) -> float:
    """Return a bonus for having few texts, since the best three of many score higher by chance alone."""
    return math.log(50 / min(max(texts, 20), 120))
