"""The messages that the model sees, each under the number that it has in the whole session."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import replace

from octomind_acp.core.events import Folded
from octomind_acp.core.messages import AssistantMessage, Message, ToolMessage, UserMessage
from octomind_acp.core.sizing import tokens_of

Numbered = tuple[int, Message]


class Conversation:
    """Numbers count from 1 and are never used again, whatever is folded or withdrawn. The lists change in place."""

    def __init__(self) -> None:
        self.messages: list[Message] = []
        self.numbers: list[int] = []  # of each of `messages`; 0 for what stands in for folded ones
        self.latest = 0  # the highest number given out
        self.tokens = 0  # a rough size of `messages`
        self.fold: Folded | None = None  # the latest, which covers all before it
        self.folds = 0

    def numbered(self, after: int = 0) -> list[Numbered]:
        """The messages in view whose number is above `after`."""
        start = bisect_right(self.numbers, after)
        return list(zip(self.numbers[start:], self.messages[start:], strict=True))

    @property
    def opening(self) -> int:
        """How many of `messages` the latest fold put there or left there."""
        return bisect_right(self.numbers, self.fold.last) if self.fold else 0

    @property
    def answered(self) -> int:
        """How many of `messages` come before those that have been in no request that a provider accepted."""
        end, opening = len(self.messages), self.opening
        while end > opening and not (isinstance(last := self.messages[end - 1], AssistantMessage) and last.model):
            end -= 1
        return end

    def latest_request(self) -> int | None:
        """The place of the user's latest message."""
        places = reversed(range(len(self.messages)))
        return next((n for n in places if isinstance(m := self.messages[n], UserMessage) and m.source == "user"), None)

    def can_part_at(self, place: int) -> bool:
        """Whether no call before this place has its result after it, or is still waiting for one."""
        if place < len(self.messages):
            return not isinstance(self.messages[place], ToolMessage)
        return not (place and isinstance(last := self.messages[-1], AssistantMessage) and last.calls)

    def append(self, message: Message) -> None:
        self.latest += 1
        self.messages.append(message)
        self.numbers.append(self.latest)
        self.tokens += tokens_of(message)

    def splice(self, start: int, stop: int, others: Sequence[Numbered]) -> None:
        messages = [message for _, message in others]
        self.tokens += size_of(messages) - size_of(self.messages[start:stop])
        self.messages[start:stop], self.numbers[start:stop] = messages, [number for number, _ in others]

    def rewrite(self, message: UserMessage) -> None:
        """Give the user's latest message these parts, or take it out if there are none."""
        if (place := self.latest_request()) is not None and isinstance(earlier := self.messages[place], UserMessage):
            rewritten = self.numbers[place], replace(earlier, parts=message.parts, expanded=True)
            self.splice(place, place + 1, [rewritten] if message.parts else [])

    def apply(self, fold: Folded) -> bool:
        """False for a range that cannot be, which only a damaged log holds. It changes nothing."""
        stop = bisect_right(self.numbers, fold.last)
        earlier = self.fold.last if self.fold else 0
        if not (fold.notes and max(earlier, 1) <= fold.last <= self.latest and self.can_part_at(stop)):
            return False
        kept = [(n, m) for n, m in self.numbered() if n == fold.kept <= fold.last and isinstance(m, UserMessage)]
        self.splice(0, stop, [*((0, note) for note in fold.notes), *kept])
        self.fold, self.folds = fold, self.folds + 1
        return True


def size_of(messages: Iterable[Message]) -> int:
    return sum(map(tokens_of, messages))
