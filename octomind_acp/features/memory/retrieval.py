"""Finds the memories that bear on a text, by words and by meaning, and puts corrections before what they correct."""

import math
from collections.abc import Mapping, Sequence
from heapq import nlargest
from typing import NamedTuple

import anyio

from octomind_acp.features.memory.record import Memory, is_users
from octomind_acp.features.memory.retrieval_index import Index, parse_passage_key
from octomind_acp.semantic.intent import intent, prose_lines

WAIT = 0.010  # seconds that a turn waits for the embedder
_SEARCH_WAIT = 3.0  # seconds that a search waits for it, after which words alone serve
_CANDIDATES = 60  # passages from each of words and meaning
_MAX_MATCHES = 20  # matches in one recall, not counting their corrections
_NEAR_BEST = 0.5  # of the best score, which the others need: a paraphrase often ranks below chance matches
_SEARCH_FLOOR = 0.65  # the share of the noise floor that is enough in a search
_LEAST_FLOOR, _LARGE = 0.6, 1000  # the floor rises from this share of itself to all of it at this many memories
_ARCHIVED_FLOOR = 1.25  # times the floor for words, which an archived memory needs
_DISCREDITED = 0.1  # the importance at which an archived memory is never recalled
_SAME_SUBJECT, _MAX_LATER = 0.2, 2
_LONGEST_QUERY = 600  # characters
# Words that any request may hold, and that say nothing about its subject.
_ASKING = """add again ahead any anything change check code continue could don't explain file find fix function get
give go good help implement just know like look looks make more need new no not now ok okay one other out put see
set show something sure tell thanks thing think try up use using want way work write yes"""
_PLAIN = frozenset(_ASKING.split())


class Hit(NamedTuple):
    memory: Memory
    score: float = 0
    passage: int = 0  # the one that matched best


class PassageScores(NamedTuple):
    """The word scores and the cosines of passages. There are no cosines until the embedder is ready."""

    words: Mapping[str, float]
    cosines: Mapping[str, float] | None


async def search(index: Index, query: str, limit: int) -> list[Memory]:
    """Search for `remember` or `/learning`: the archive counts, any shared word will do, and corrections lead."""
    scores = await _score(index, query[:_LONGEST_QUERY], query, _SEARCH_WAIT)
    worded = {parse_passage_key(passage)[0] for passage in scores.words}
    floor = index.matcher.weights.threshold.floor * _SEARCH_FLOOR
    hits = [hit for hit in _fused(index, scores) if hit.memory.key in worded or hit.score >= floor]
    found = {each.key: each for hit in hits for each in (index.latest(hit.memory), hit.memory)}
    return list(found.values())[:limit]


async def score_prompt(index: Index, prompt: str, wait: float = WAIT) -> PassageScores:
    """Score the passages against a prompt's prose. What was pasted into it counts only if there is nothing else."""
    text = " ".join(prose_lines(prompt)) or prompt
    if len(text) > _LONGEST_QUERY:
        text = f"{text[: _LONGEST_QUERY // 2]} {text[-_LONGEST_QUERY // 2 :]}"
    words = " ".join(word for word in text.split() if word.strip(".,!?").lower() not in _PLAIN)
    return await _score(index, words, intent(text), wait)


async def _score(index: Index, words: str, meaning: str, wait: float) -> PassageScores:
    """Score the passages by `words` here, while the embedder's process scores them by `meaning`."""
    best: dict[str, float] = {}

    async def by_words() -> None:
        scores = index.matcher.word_scores(words)
        best.update((key, scores[key]) for key in nlargest(_CANDIDATES, scores, scores.__getitem__))

    cosines = None
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(by_words)
        if index.scoped and meaning.strip():
            cosines = await index.matcher.collections[0].cosines(meaning, wait, limit=_CANDIDATES)
    return PassageScores(best, cosines)


def recall(index: Index, scores: PassageScores) -> list[list[Hit]]:
    """Return the best match if it clears the noise floor, and those near it, each after what may have reversed it."""
    weights, hits = index.matcher.weights, _fused(index, scores)
    # The best score that chance gives rises with the size of the store, and past a large one so does a word's rarity.
    size = math.log(len(index.records) or 1, _LARGE)
    words_floor = weights.words_threshold.floor * max(1, size)
    floor = words_floor * weights.words_weight if scores.cosines is None else weights.threshold.floor
    floor *= _LEAST_FLOOR + (1 - _LEAST_FLOOR) * min(1, size)
    if (best := max((hit.score for hit in hits if not hit.memory.archived), default=0)) >= floor:
        floor = _NEAR_BEST * best

    def clears(hit: Hit) -> bool:
        if not hit.memory.archived:
            return hit.score >= floor
        return scores.words[f"{hit.memory.key}#{hit.passage}"] >= _ARCHIVED_FLOOR * words_floor

    groups = (with_corrections(index, hit, hits) for hit in [hit for hit in hits if clears(hit)][:_MAX_MATCHES])
    return [group for group in groups if group]


def with_corrections(index: Index, hit: Hit, candidates: Sequence[Hit]) -> list[Hit]:
    """Return the hit or what supersedes it. A rule of the user's comes after their later rules on its subject."""
    memory = index.latest(hit.memory)
    if memory.archived and memory.importance <= _DISCREDITED:
        return []
    hit = hit if memory is hit.memory else Hit(memory, hit.score)
    if not is_users(memory):
        return [hit]
    # A later rule counts by the wording that it shares, and by how well it fits the prompt too.
    nearness = index.similar_to(memory)
    for other in candidates:
        if other.memory.key in nearness and hit.score:
            nearness[other.memory.key] += _SAME_SUBJECT * min(1, other.score / hit.score)
    near = (index.records[key] for key, share in nearness.items() if share >= _SAME_SUBJECT)
    later = [each for each in near if each.created > memory.created and is_users(each) and not each.archived]
    chosen = [index.latest(each) for each in nlargest(_MAX_LATER, later, lambda each: nearness[each.key])]
    return [*(Hit(each) for each in chosen if not each.archived), hit]


def _fused(index: Index, scores: PassageScores) -> list[Hit]:
    """Rank the memories by the combined score of their best passage."""
    words, cosines, weight = scores.words, scores.cosines or {}, index.matcher.weights.words_weight
    unlisted = 0.8 * min(cosines.values(), default=0)  # a guess at a cosine that was too low to be sent
    fused = {each: cosines.get(each, unlisted) + weight * words.get(each, 0) for each in (*words, *cosines)}
    hits: dict[str, Hit] = {}
    for passage in sorted(fused, key=lambda each: (-fused[each], each)):
        key, number = parse_passage_key(passage)
        # Another session may have changed the index while this one waited for the cosines.
        if key not in hits and (memory := index.records.get(key)) and (passage in words or not memory.archived):
            hits[key] = Hit(memory, fused[passage], number)
    return list(hits.values())
