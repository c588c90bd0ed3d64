"""The one door for a session's events: each is saved, folded into the history, then shown."""

from collections.abc import Callable
from typing import Any

from octomind_acp.core.events import Derived, Event, FeatureState, Live, Saved, Sink, TurnEnded
from octomind_acp.core.history import History, loose_ends
from octomind_acp.storage.log import SessionLog


class Journal:
    """A Sink. Saving comes first, so a kill can lose nothing that the user saw."""

    def __init__(self, log: SessionLog, audience: Sink | None) -> None:
        self.log = log
        self.history = History()
        self._listeners: list[Callable[[Saved | Derived], None]] = []
        self._audience = audience

    def subscribe(self, listener: Callable[[Saved | Derived], None]) -> None:
        """Tell `listener` of each event once it has been shown, apart from streamed pieces."""
        self._listeners.append(listener)

    def restore(self) -> list[Saved]:
        """Read the log, close the turn that a kill left open, and return every event."""
        events = self.log.read()
        for event in events:
            self.history.apply(event)
        ends = loose_ends(events, self.log.read_live(), self.history, self.log.last_written())
        for event in ends:
            self._save(event)
        return events + ends

    def emit(self, event: Event) -> None:
        if isinstance(event, Live):
            self.log.append_live(event)
        elif isinstance(event, Saved):
            self._save(event)
        if self._audience:
            self._audience.emit(event)
        if not isinstance(event, Live):
            for listener in self._listeners:
                listener(event)

    async def drain(self) -> None:
        self.log.flush()
        if self._audience:
            await self._audience.drain()

    def _save(self, event: Saved) -> None:
        self.log.append(event)
        self.history.apply(event)
        if isinstance(event, TurnEnded):
            self.log.forget_live()


class OwnedState:
    """One owner's State, kept in a journal."""

    def __init__(self, journal: Journal, owner: str) -> None:
        self._journal, self._owner = journal, owner

    def get(self, key: str) -> Any:
        return self._journal.history.state[self._owner].get(key)

    def put(self, key: str, value: Any) -> None:
        self._journal.emit(FeatureState(self._owner, key, value))
