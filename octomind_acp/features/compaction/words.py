"""Picks the user's own words that outlive a compaction. No model can reword or remove them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from octomind_acp.core.events import Quote
from octomind_acp.core.messages import Message, UserMessage
from octomind_acp.features.compaction.ranges import Range
from octomind_acp.semantic.constraints import PROSE, best, cost, fitting, plain, quotes_in

RULES_ROOM = 16_000  # characters
_SEARCHED = 1_000_000  # characters at each end of a message, which take 0.3 s


class UserWords(NamedTuple):
    """The user's whole messages and constraints that are kept, as in the fields of `Compacted` with these names."""

    said: tuple[Quote, ...] = ()
    rules: tuple[Quote, ...] = ()
    dropped: int = 0


def user_text(message: Message) -> str:
    """Return what the user wrote in a message, which excludes tool results, attachments and our own notes."""
    if not (isinstance(message, UserMessage) and (message.source == "user" or message.cancelled)):
        return ""
    return message.written().strip()


def _ends(text: str) -> str:
    """Cut a huge text down to its two ends, at line breaks, so that no sentence is parted from its "not"."""
    if len(text) <= 2 * _SEARCHED:
        return text
    head, tail = text[:_SEARCHED], text[-_SEARCHED:]
    return "\n\n".join([head.rsplit("\n", 1)[0], tail.split("\n", 1)[-1]])


def keep_words(span: Range, nominated: Sequence[str], room: int) -> UserWords:
    """Choose the words to keep, with `room` characters for whole messages.

    A nomination counts only if the user wrote it.
    """
    base = UserWords(span.base.said, span.base.rules, span.base.dropped) if span.base else UserWords()
    new = [Quote(number, text) for number, message in span.taken if (text := user_text(message))]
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
    return UserWords((*said,), tuple(rule for rule in rules.values() if rule in chosen), dropped)
