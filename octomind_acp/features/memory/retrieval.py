"""Finds the memories that bear on a text, by words and by meaning, and puts corrections before what they correct."""

import math
from collections.abc import Mapping, Sequence
from heapq import nlargest
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary

import anyio

from octomind_acp.features.memory.record import Memory, is_users
from octomind_acp.features.memory.retrieval_index import Index, place_of
from octomind_acp.semantic.embedder import Embedder
from octomind_acp.semantic.intent import intent, prose_lines

if TYPE_CHECKING:
    from octomind_acp.features.memory.store.store import Stock, Store

WAIT = 0.010  # seconds that a turn waits for the embedder
_CANDIDATES = 60  # passages from each of words and meaning
_MOST = 20  # matches in one recall, not counting their corrections
_NEAR_BEST = 0.5  # of the best score, which the others need: a paraphrase often ranks below chance matches
_ASKED = 0.65  # of the floor, which is enough in a search
_LEAST_FLOOR, _LARGE = 0.6, 1000  # of the floor, for one memory; memories that need all of it
_PAGED_BACK = 1.25  # times the floor for words, which an archived memory needs
_DISCREDITED = 0.1  # importance
_SAME_SUBJECT, _MOST_LATER = 0.2, 2
_LONGEST_QUERY = 600  # characters
# Words that any request may hold, and that say nothing about its subject.
_ASKING = """add again ahead any anything change check code continue could don't explain file find fix function get
give go good help implement just know like look looks make more need new no not now ok okay one other out put see
set show something sure tell thanks thing think try up use using want way work write yes"""
_PLAIN = frozenset(_ASKING.split())
_indexes = WeakKeyDictionary["Stock", Index]()


class Hit(NamedTuple):
    memory: Memory
    score: float = 0
    passage: int = 0  # the one that matched best


class Evidence(NamedTuple):
    """Scores by passage. There are no cosines while words alone serve."""

    words: Mapping[str, float]
    cosines: Mapping[str, float] | None


async def index_of(store: "Store", embedder: Embedder) -> Index:
    """The stock's one index, in step with what has been loaded."""
    index = _indexes.get(stock := store.stock)
    if not index or index.source.model != embedder.source.model:
        if index:
            index.matcher.close()
        index = _indexes[stock] = Index(embedder)
    async with index.turn:
        if (version := stock.version) != index.version:
            await index.update(stock.records, stock.changed_since(index.version))
            index.version = version
    return index


async def search(store: "Store", embedder: Embedder, query: str, limit: int = 10, wait: float = 1) -> list[Memory]:
    """For one who asks: the archive is included, and any shared word will do. Corrections come first."""
    index = await index_of(store, embedder)
    evidence = await gather(index, query[:_LONGEST_QUERY], query, wait)
    worded = {place_of(passage)[0] for passage in evidence.words}
    floor = index.matcher.recipe.cut.floor * _ASKED
    hits = [hit for hit in _fused(index, evidence) if hit.memory.key in worded or hit.score >= floor]
    found = {each.key: each for hit in hits for each in (index.latest(hit.memory), hit.memory)}
    return list(found.values())[:limit]


async def weigh(index: Index, prompt: str, wait: float = WAIT) -> Evidence:
    """What a prompt asks for counts, and what was pasted into it only when there is nothing else."""
    text = " ".join(prose_lines(prompt)) or prompt
    if len(text) > _LONGEST_QUERY:
        text = f"{text[: _LONGEST_QUERY // 2]} {text[-_LONGEST_QUERY // 2 :]}"
    words = " ".join(word for word in text.split() if word.strip(".,!?").lower() not in _PLAIN)
    return await gather(index, words, intent(text), wait)


async def gather(index: Index, words: str, meaning: str, wait: float) -> Evidence:
    """Words are scored here while the child works on the meaning."""
    best: dict[str, float] = {}

    async def by_words() -> None:
        scores = index.matcher.word_scores(words)
        best.update((key, scores[key]) for key in nlargest(_CANDIDATES, scores, scores.__getitem__))

    cosines = None
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(by_words)
        if index.scoped and meaning.strip():
            cosines = await index.matcher.shelves[0].cosines(meaning, wait, limit=_CANDIDATES)
    return Evidence(best, cosines)


def recall(index: Index, evidence: Evidence) -> list[list[Hit]]:
    """The best match if it clears the noise floor, and those near it. Each is led by what may have reversed it."""
    recipe, hits = index.matcher.recipe, _fused(index, evidence)
    # The best score that chance gives rises with the size of the store, and past a large one so does a word's rarity.
    size = math.log(len(index.records) or 1, _LARGE)
    words_floor = recipe.words_cut.floor * max(1, size)
    floor = words_floor * recipe.words_weight if evidence.cosines is None else recipe.cut.floor
    floor *= _LEAST_FLOOR + (1 - _LEAST_FLOOR) * min(1, size)
    if (best := max((hit.score for hit in hits if not hit.memory.archived), default=0)) >= floor:
        floor = _NEAR_BEST * best

    def clears(hit: Hit) -> bool:
        if not hit.memory.archived:
            return hit.score >= floor
        return evidence.words[f"{hit.memory.key}#{hit.passage}"] >= _PAGED_BACK * words_floor

    groups = (corrected(index, hit, hits) for hit in [hit for hit in hits if clears(hit)][:_MOST])
    return [group for group in groups if group]


def corrected(index: Index, hit: Hit, candidates: Sequence[Hit]) -> list[Hit]:
    """A superseded memory gives way. A rule that nothing names as superseded brings later rules on its subject."""
    memory = index.latest(hit.memory)
    if memory.archived and memory.importance <= _DISCREDITED:
        return []
    hit = hit if memory is hit.memory else Hit(memory, hit.score)
    if not is_users(memory):
        return [hit]
    # A later rule counts by the wording that it shares, and by how well it fits the prompt too.
    nearness = index.kindred(memory)
    for other in candidates:
        if other.memory.key in nearness and hit.score:
            nearness[other.memory.key] += _SAME_SUBJECT * min(1, other.score / hit.score)
    near = (index.records[key] for key, share in nearness.items() if share >= _SAME_SUBJECT)
    later = [each for each in near if each.created > memory.created and is_users(each) and not each.archived]
    chosen = [index.latest(each) for each in nlargest(_MOST_LATER, later, lambda each: nearness[each.key])]
    return [*(Hit(each) for each in chosen if not each.archived), hit]


def _fused(index: Index, evidence: Evidence) -> list[Hit]:
    """Each memory by its best passage."""
    words, cosines, weight = evidence.words, evidence.cosines or {}, index.matcher.recipe.words_weight
    unlisted = 0.8 * min(cosines.values(), default=0)  # a guess at a cosine that was too low to be sent
    scores = {each: cosines.get(each, unlisted) + weight * words.get(each, 0) for each in (*words, *cosines)}
    hits: dict[str, Hit] = {}
    for passage in sorted(scores, key=lambda each: (-scores[each], each)):
        key, number = place_of(passage)
        # Another session may have changed the index while this one waited for the cosines.
        if key not in hits and (memory := index.records.get(key)) and (passage in words or not memory.archived):
            hits[key] = Hit(memory, scores[passage], number)
    return list(hits.values())
