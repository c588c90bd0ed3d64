"""Splits what a user typed into passages, and ranks each by how likely it is to be a constraint on the agent."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import groupby
from typing import NamedTuple

from octomind_acp.core.events import Quote
from octomind_acp.semantic.intent import prose_lines

NOMINATED, FORBIDS, DIRECTS, PROSE, PASTED = range(5)  # the ranks; the first three are constraints
# All sizes are in characters.
_LONGEST, _LEAD = 800, 200  # of one sentence, and of what precedes its key word if it has to be cut
_LONGEST_BLOCK = 3000  # of a list or fenced block that stays with a constraint
_SHARES = {PROSE: 6000, PASTED: 1500}  # of one message
_OVERHEAD = 30  # what frames a quote
_SHORTEST_NOMINATION = 6
# Words that lift a prohibition rank with it, or it would outlive them.
_FORBIDS = re.compile(
    r"\b(?:(?:do|must|should)(?:n['\u2019]?t| not)|(?:may|shall|are|is) not (?:to|be|allowed)|never|can['\u2019]?t"
    r"|can ?not|avoid|forbid\w*|off.limits|hands off|under no|(?:stay|keep) (?:out of|away from)|(?:is|are) frozen"
    r"|nothing\b.{1,100}?\b(?:should|must|may)|rather you (?:did ?n['\u2019o]?t|not)|unchanged|untouched"
    r"|leave\b.{1,100}?\b(?:alone|as is)|stop \w+ing|no longer|you (?:can|may) now|feel free)\b"
    r"|(?:^|[,;:] )(?:[-*] )?(?:please )?no \w",
    re.IGNORECASE,
)
_DIRECTS = re.compile(
    r"\b(?:always|must|only|from now on|make sure|be sure|remember|ensure|prefer|instead of|rather than|without"
    r"|at (?:most|least)|ha(?:ve|s) to|stick (?:to|with)|keep|preserve)\b"
    r"|(?:^|[,;:] )(?:[-*] )?(?:please )?use \w",
    re.IGNORECASE,
)
_ITEM = r"[ \t]*(?:[-*+•]|\d+[.)]) .*(?:\n[ \t]+\S.*)*"
_BLOCK = re.compile(
    rf"^[ \t]*(?P<fence>```|~~~)(?s:.*?)^[ \t]*(?P=fence)|^{_ITEM}(?:\n(?:[ \t\r]*\n)?{_ITEM})*", re.MULTILINE
)
_LINE = re.compile(r".*\n|.+")
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\.[ge]\.)(?<!\d\.)\s+|(?<=\u3002)|\n(?=[ \t]*(?:[-*+•]|\d+[.)]) )")


class _Passage(NamedTuple):
    start: int
    end: int
    kind: str  # prose, pasted, fenced, or led: a sentence with the list or fenced block that it introduces


def quotes_in(number: int, text: str, nominated: Sequence[str] = ()) -> list[Quote]:
    """Return the ranked quotes of message `number`, in order and each once.

    `nominated` holds quotes that a model picked. Whole sentences are kept, so that it cannot leave out a "not".
    """
    whole = plain(text) if nominated else ""
    wanted = {quote for each in nominated if len(quote := plain(each)) >= _SHORTEST_NOMINATION and quote in whole}
    places = (re.search(r"\s+".join(map(re.escape, quote.split())), text, re.IGNORECASE) for quote in wanted)
    spans = [place.span() for place in places if place]
    found: dict[str, Quote] = {}
    for passage in _passages(text):
        for rank, words in _ranked(text, passage, spans):
            if (key := plain(words)) and (key not in found or rank < found[key].rank):
                found[key] = Quote(number, words, rank)
    quotes = list(found.values())
    minor = {each for rank, room in _SHARES.items() for each in best([q for q in quotes if q.rank == rank], room)}
    return [quote for quote in quotes if quote.rank < PROSE or quote in minor]


def best(quotes: Sequence[Quote], room: int) -> list[Quote]:
    """Return the best-ranked quotes that fit, in order. Of a rank that does not fit, the earliest and latest stay."""
    chosen: set[Quote] = set()
    for rank in sorted({quote.rank for quote in quotes}):
        queue = [quote for quote in quotes if quote.rank == rank]
        earliest = fitting(queue, room // 2)
        room -= sum(map(cost, earliest))
        latest = fitting(queue[len(earliest) :][::-1], room)
        room -= sum(map(cost, latest))
        chosen.update(earliest, latest)
    return [quote for quote in quotes if quote in chosen]


def fitting(quotes: Sequence[Quote], room: int) -> list[Quote]:
    """Return as many quotes from the start as fit in `room` characters."""
    return [quote for quote in quotes if (room := room - cost(quote)) >= 0]


def cost(quote: Quote) -> int:
    return len(quote.text) + _OVERHEAD


def plain(text: str) -> str:
    return " ".join(text.lower().split())


def _passages(text: str) -> Iterator[_Passage]:
    place = 0
    for block in _BLOCK.finditer(text):
        before, (start, place) = list(_sentences(text, place, block.start())), block.span()
        if before and before[-1].kind == "prose" and before[-1].end - before[-1].start <= _LONGEST:
            lead = text[before[-1].start : before[-1].end].strip()
            binds = _FORBIDS.search(lead) or _DIRECTS.search(lead)
            if binds or (lead.endswith((":", "\uff1a")) and place - start <= _LONGEST):
                end = place if place - start <= _LONGEST_BLOCK else text.rfind("\n", start, start + _LONGEST_BLOCK)
                start = max(start, end)
                before[-1] = _Passage(before[-1].start, start, "led")
        yield from before
        yield from [_Passage(start, place, "fenced")] if block["fence"] else _sentences(text, start, place)
    yield from _sentences(text, place, len(text))


def _sentences(text: str, start: int, end: int) -> Iterator[_Passage]:
    """Yield the sentences of prose, which may run over several lines, and each pasted line on its own."""
    is_prose = cache(lambda line: bool(prose_lines(line)))
    for prose, group in groupby(_LINE.finditer(text, start, end), lambda line: is_prose(line[0])):
        lines = list(group)
        if not prose:
            yield from (_Passage(*line.span(), "pasted") for line in lines if line[0].strip())
            continue
        place, last = lines[0].start(), lines[-1].end()
        for gap in _SENTENCE_END.finditer(text, place, last):
            if text[place : gap.start()].strip():
                yield _Passage(place, gap.start(), "prose")
            place = gap.end()
        if text[place:last].strip():
            yield _Passage(place, last, "prose")


def _ranked(text: str, passage: _Passage, nominated: Sequence[tuple[int, int]]) -> Iterator[tuple[int, str]]:
    """Yield the quotes of a passage with their ranks. Fenced text needs a nomination, and pasted text a key word."""
    start, end, kind = passage
    words = text[start:end]
    marks = [
        (at - start, NOMINATED) for first, last in nominated for at in range(max(first, start), min(last, end), _LEAD)
    ]
    for pattern, rank in () if kind == "fenced" else ((_FORBIDS, FORBIDS), (_DIRECTS, DIRECTS)):
        marks += [(found.start(), PASTED if kind == "pasted" else rank) for found in pattern.finditer(words)]
    if not marks:
        if kind in ("prose", "led") and len(words) <= _LONGEST_BLOCK:
            yield PROSE, words.strip()
    elif kind == "led" or len(words) <= _LONGEST:
        yield min(rank for _, rank in marks), words.strip()
    else:
        yield from _around(words, sorted(marks))


def _around(sentence: str, marks: Sequence[tuple[int, int]]) -> Iterator[tuple[int, str]]:
    """Cut an overlong sentence into windows around its key words."""
    ranks: dict[int, int] = {}  # of each window, by where it begins
    begin = -_LONGEST
    for at, rank in marks:
        if at + _LEAD > begin + _LONGEST:
            begin = max(0, min(at - _LEAD, len(sentence) - _LONGEST))
        ranks[begin] = min(rank, ranks.get(begin, rank))
    return ((rank, sentence[at : at + _LONGEST].strip()) for at, rank in ranks.items())
