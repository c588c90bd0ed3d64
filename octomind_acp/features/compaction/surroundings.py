"""What compaction is lent."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import NamedTuple

from octomind_acp.config.settings import Settings
from octomind_acp.core.events import Sink
from octomind_acp.core.feature import Upkeep
from octomind_acp.core.history import History
from octomind_acp.core.messages import Message, UserMessage
from octomind_acp.core.model import SideQuery


class Surroundings(NamedTuple):
    settings: Settings
    history: History
    sink: Sink
    consult: SideQuery
    upkeep: Upkeep
    pinned: Callable[[], Sequence[str]]  # what the model must still know after a fold
    after_compaction: Callable[[Sequence[Message]], Sequence[UserMessage]]  # likewise, given the messages that stay
    archive: Callable[[], Awaitable[Mapping[int, Message]]]  # every message of the session, by number
    show_usage: Callable[[], None]
    allows: Callable[[str], bool]  # whether the agent may have the core tool of that name
