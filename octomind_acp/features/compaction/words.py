"""Picks the user's own words that outlive a fold. No model can reword or remove them."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from octomind_acp.core.events import Quote
from octomind_acp.core.messages import Message, Text, UserMessage
from octomind_acp.features.compaction.ranges import Range

RULES_ROOM = 16_000  # characters
_LONGEST, _LEAD = 800, 200  # characters of one constraint, and of what precedes its key word if it has to be cut
_SHORTEST_NOMINATION = 6
_OVERHEAD = 30  # characters that frame a quote
_CONSTRAINT = re.compile(
    r"\b(?:(?:do|must|should)(?:n['\u2019]?t| not)|(?:may|shall|are|is) not (?:to|be|allowed)|never|always|must"
    r"|avoid|only|forbid\w*|off.limits|hands off|no longer|from now on|make sure|be sure|remember|ensure|prefer"
    r"|instead of|rather than|without|under no|at (?:most|least)|ha(?:ve|s) to|stick (?:to|with)|keep|preserve"
    r"|unchanged|untouched|leave\b.{1,100}?\b(?:alone|as is)|stop \w+ing|you (?:can|may) now|feel free)\b"
    r"|(?:^|[,;:] )(?:[-*] )?(?:please )?(?:no|use) \w",
    re.IGNORECASE,
)
_CODE = re.compile(r"^```.*?^```", re.DOTALL | re.MULTILINE)
_PARAGRAPH_END = re.compile(r"\n\s*\n(?![ \t]*[-*] )")
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\.[ge]\.)\s+|(?<=\u3002)|\n(?=[ \t]*(?:[-*]|\d+[.)]) )")


class Words(NamedTuple):
    """The fields of Folded that have these names."""

    said: tuple[Quote, ...] = ()
    rules: tuple[Quote, ...] = ()
    dropped: int = 0


def typed(message: Message) -> str:
    """Nothing of a tool's result, an attachment or a note of ours counts as the user's word."""
    if not (isinstance(message, UserMessage) and message.source == "user"):
        return ""
    return "\n".join(part.text for part in message.parts if isinstance(part, Text)).strip()


def keep_words(span: Range, nominated: Sequence[str], room: int) -> Words:
    """`room` is for whole messages, in characters. A nomination counts only where the user did write it."""
    base = Words(span.base.said, span.base.rules, span.base.dropped) if span.base else Words()
    new = [Quote(number, text) for number, message in span.taken if (text := typed(message))]
    quotes = [quote for each in nominated if len(quote := _plain(each)) >= _SHORTEST_NOMINATION]
    # A constraint that is said again keeps its place in the queue, and takes the later number.
    rules = {_plain(rule.text): rule for rule in base.rules}
    rules |= {_plain(text): Quote(each.number, text) for each in new for text in _constraints(each.text, quotes)}
    queue = list(rules.values())
    earliest = _fitting(queue, RULES_ROOM // 2)
    latest = _fitting(queue[len(earliest) :][::-1], RULES_ROOM - sum(map(_cost, earliest)))[::-1]
    messages = [each for each in (*base.said, *new) if each.number != span.kept and _cost(each) <= room]
    said = _fitting(messages[::-1], room)[::-1]
    return Words((*said,), (*earliest, *latest), base.dropped + len(queue) - len(earliest) - len(latest))


def _constraints(text: str, quotes: Sequence[str]) -> Iterator[str]:
    """Whole sentences, so that a nomination cannot leave out a "not". Pasted code needs a nomination."""
    plain, prose = _plain(text), _CODE.sub("\n", text)
    quotes = [quote for quote in quotes if quote in plain]
    spoken = set(_sentences(prose))
    for sentence in _sentences(_CODE.sub(lambda code: f"\n{code[0]}\n", text)):
        starts = [found.start() for found in _CONSTRAINT.finditer(sentence)] if sentence in spoken else []
        own = _plain(sentence)
        for quote in (quote for quote in quotes if quote in own or own in quote):
            place = re.search(r"\s+".join(map(re.escape, quote.split())), sentence, re.IGNORECASE)
            starts.append(place.start() if place else 0)
        yield from _around(sentence, sorted(starts))


def _around(sentence: str, starts: Sequence[int]) -> Iterator[str]:
    end = 0
    for start in starts:
        if end < len(sentence) and start + _LEAD > end:
            begin = max(0, min(start - _LEAD, len(sentence) - _LONGEST))
            end = begin + _LONGEST
            yield sentence[begin:end]


def _sentences(text: str) -> Iterator[str]:
    """A short list stays with the line that introduces it."""
    for paragraph in _PARAGRAPH_END.split(text):
        is_list = len(paragraph) <= _LONGEST and re.search(r":[ \t\r]*\n", paragraph)
        yield from filter(None, map(str.strip, [paragraph] if is_list else _SENTENCE_END.split(paragraph)))


def _fitting(quotes: Sequence[Quote], room: int) -> list[Quote]:
    """As many from the start as fit."""
    return [quote for quote in quotes if (room := room - _cost(quote)) >= 0]


def _cost(quote: Quote) -> int:
    return len(quote.text) + _OVERHEAD


def _plain(text: str) -> str:
    return " ".join(text.lower().split())
