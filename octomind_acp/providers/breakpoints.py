"""Where Claude's cache is marked inside a history that holds a memory pack.

Claude finds a cached prefix only at a mark, or some 20 blocks before one. A pack leaves the history with its turn, so
without marks of its own the next turn would find nothing but the system prompt.
"""

from collections.abc import Sequence

from octomind_acp.core.messages import Message, UserMessage

MARK = UserMessage((), "breakpoint")  # stands after the user message that is to be marked, and is never sent


class Breakpoints:
    """Marks what comes before the latest pack, to write it, and before the one it replaced, to read it.

    With the marks on the system prompt and on the history's end, that makes the four that are allowed.
    """

    def __init__(self) -> None:
        self._anchors: list[tuple[int, Message]] = []

    def marked(self, messages: Sequence[Message]) -> Sequence[Message]:
        for place in range(len(messages) - 1, 0, -1):
            if type(pack := messages[place]) is UserMessage and pack.source == "memory":
                if isinstance(anchor := messages[place - 1], UserMessage):
                    earlier = [each for each in self._anchors if each[0] < place - 1]
                    self._anchors = [*earlier[-1:], (place - 1, anchor)]
                break
        for place, anchor in reversed(self._anchors):
            if place < len(messages) and messages[place] is anchor:
                messages = [*messages[: place + 1], MARK, *messages[place + 1 :]]
        return messages
