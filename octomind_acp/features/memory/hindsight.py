"""What learning is lent: sessions' logs, and metered questions to a model that may outlast the session."""

from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import anyio

from octomind_acp.config.profiles import resolve_profile
from octomind_acp.config.settings import Settings
from octomind_acp.core.codec import Json
from octomind_acp.core.errors import UserError
from octomind_acp.core.events import Event, Spent
from octomind_acp.core.history import all_messages
from octomind_acp.core.messages import Message
from octomind_acp.core.model import Provider
from octomind_acp.core.redaction import Redactor
from octomind_acp.services.engine import Engine
from octomind_acp.services.side_query import side_query
from octomind_acp.services.usage import MeteredProvider, UsageTracker
from octomind_acp.storage.journal import Journal
from octomind_acp.storage.log import SessionLog, read_events


class Payer(Journal):
    """Stands for a session's journal, whose file may have been closed by the time that an answer comes."""

    def __init__(self, journal: Journal) -> None:
        super().__init__(journal.log, None)
        self.history = journal.history
        self._open: Journal | None = journal

    def emit(self, event: Event) -> None:
        if self._open:
            self._open.emit(event)
        elif isinstance(event, Spent):
            self.history.apply(event)
            with suppress(OSError, UserError), closing(SessionLog(self.log.path, create=False)) as log:
                log.append(event)

    async def aclose(self) -> None:
        self._open = None


class _LearningLock:
    """Makes the sessions of a process learn one at a time."""

    def __init__(self) -> None:
        self.lock = anyio.Lock()


class SessionHindsight:
    """What it asks is charged to the session that it belongs to, and held to that session's limits."""

    def __init__(self, settings: Settings, gateway: Provider, payer: Payer, engine: Engine, redact: Redactor) -> None:
        self._settings, self._redact = settings, redact
        self.turn, self.open_here = engine.resources.get(_LearningLock).lock, engine.open_sessions
        self._meter = MeteredProvider(gateway, "supervisor", settings, UsageTracker(payer), engine)

    async def ask(self, model: str, system: str, question: str, schema: Json | None = None) -> str:
        profile = replace(resolve_profile(self._settings, "supervisor"), name=model)
        return await side_query(self._meter, profile, self._redact, "supervisor", system, question, schema)

    def messages(self, log: Path) -> dict[int, Message]:
        return all_messages(read_events(log), ended=True)  # no running turn is learnt from

    def is_open(self, log: Path) -> bool:
        try:
            SessionLog(log, create=False).close()
        except (OSError, UserError) as error:
            return isinstance(error, UserError)
        return False
