"""Picks the user's own words that outlive a fold. No model can reword or remove them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from octomind_acp.core.events import Quote
from octomind_acp.core.messages import Message, UserMessage
from octomind_acp.features.compaction.ranges import Range
from octomind_acp.semantic.constraints import PROSE, best, cost, fitting, plain, quotes_in

RULES_ROOM = 16_000  # characters
_SEARCHED = 1_000_000  # characters at each end of a message, which take 0.3 s


class Words(NamedTuple):
    """The fields of Folded that have these names."""

    said: tuple[Quote, ...] = ()
    rules: tuple[Quote, ...] = ()
    dropped: int = 0


def typed(message: Message) -> str:
    """Nothing of a tool's result, an attachment or a note of ours counts as the user's word."""
    if not (isinstance(message, UserMessage) and (message.source == "user" or message.cancelled)):
        return ""
    return message.written().strip()


def _ends(text: str) -> str:
    """Whole lines where there are any, so that a cut does not part a sentence from its "not"."""
    if len(text) <= 2 * _SEARCHED:
        return text
    head, tail = text[:_SEARCHED], text[-_SEARCHED:]
    return "\n\n".join([head.rsplit("\n", 1)[0], tail.split("\n", 1)[-1]])


def keep_words(span: Range, nominated: Sequence[str], room: int) -> Words:
    """`room` is for whole messages, in characters. A nomination counts only where the user did write it."""
    base = Words(span.base.said, span.base.rules, span.base.dropped) if span.base else Words()
    new = [Quote(number, text) for number, message in span.taken if (text := typed(message))]
    rules = {plain(rule.text): rule for rule in base.rules}
    cancelled = {number for number, message in span.taken if isinstance(message, UserMessage) and message.cancelled}
    for message in new:
        for quote in quotes_in(message.number, _ends(message.text), nominated):
            if quote.rank != PROSE or cost(message) > room:  # a shorter message is kept whole instead
                # A constraint that is said again keeps its place in the queue, and takes the later number.
                key = plain(quote.text)
                if key in rules and message.number in cancelled:  # it still holds from the earlier message
                    continue
                rules[key] = replace(quote, rank=min(quote.rank, rules.get(key, quote).rank))
    constraints = [rule for rule in rules.values() if rule.rank < PROSE]
    kept = best(constraints, RULES_ROOM)
    spare = min(room, RULES_ROOM - sum(map(cost, kept)))
    chosen = {*kept, *best([rule for rule in rules.values() if rule.rank >= PROSE], spare)}
    messages = [each for each in (*base.said, *new) if each.number != span.kept and cost(each) <= room]
    said = fitting(messages[::-1], room)[::-1]
    dropped = base.dropped + len(constraints) - len(kept)
    return Words((*said,), tuple(rule for rule in rules.values() if rule in chosen), dropped)
