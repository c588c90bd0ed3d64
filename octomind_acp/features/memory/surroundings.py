"""What the parts of the memory are lent."""

import os
from collections.abc import Callable
from dataclasses import field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import anyio.to_thread

from octomind_acp.config.loading import Config
from octomind_acp.config.settings import Learning
from octomind_acp.context import FeatureContext
from octomind_acp.core.codec import Json
from octomind_acp.core.events import Sink
from octomind_acp.core.history import History
from octomind_acp.core.interfaces import State
from octomind_acp.core.messages import Message
from octomind_acp.core.model import SideQuery
from octomind_acp.core.record import record
from octomind_acp.core.redaction import Redactor
from octomind_acp.semantic.embedder import Embedder

if TYPE_CHECKING:
    from octomind_acp.features.memory.store.store import Stock, Store

PENDING = "learning-pending"  # the folder, in the data folder, of extractions that have yet to end


class Hindsight(Protocol):
    """For learning from any session, even once this one has closed."""

    turn: anyio.Lock  # of the whole process
    open_here: set[str]  # the sessions that this process has open

    async def ask(self, model: str, system: str, question: str, schema: Json | None = None) -> str:
        """Metered, and charged to this session. Raises UserError."""

    def messages(self, log: Path) -> dict[int, Message]:
        """By number, folded ones too. It blocks, and raises OSError."""

    def is_open(self, log: Path) -> bool:
        """In any process."""


@record
class Surroundings:
    """`stocks` belongs to the process, and the rest to one session."""

    config: Config
    cwd: Path
    stocks: dict[Any, "Stock"]
    embedder: Embedder
    consult: SideQuery
    upkeep: FeatureContext
    state: State
    sink: Sink
    history: History
    session_id: Callable[[], str]
    log_path: Path
    redact: Redactor
    tag: Callable[[], str]
    mode: Callable[[], str]
    child: bool
    hindsight: Hindsight
    _by_tag: dict[str, "Store"] = field(default_factory=dict)

    @property
    def settings(self) -> Learning:
        return self.config.settings.supervisor.learning

    @cached_property
    def root(self) -> Path:
        return self.config.data_dir / "learning"

    def anything_stored(self) -> bool:
        """One stat, with nothing imported."""
        return os.path.isdir(self.root)

    def store(self) -> "Store":
        """That of the current agent. Its `refresh` is the caller's to await."""
        if (tag := self.tag()) not in self._by_tag:
            # A session with no memories does without the parser and the watcher.
            from octomind_acp.features.memory.store.places import locate
            from octomind_acp.features.memory.store.store import Stock, Store

            place = locate(self.root, self.cwd, tag)
            stock = self.stocks.get(place) or self.stocks.setdefault(place, Stock(place))
            decay_days = self.config.settings.supervisor.orientation.decay_days
            self._by_tag[tag] = Store(stock, self.redact, self.upkeep, decay_days)
        return self._by_tag[tag]
