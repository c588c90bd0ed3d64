"""Holds notices until a turn runs, since some editors hide text that comes outside one."""

from octomind_acp.core.events import Notice, Sink
from octomind_acp.storage.journal import Journal


class Notices:
    """A session's notices. With a `parent`, it repeats none that the parent or another subagent has shown."""

    def __init__(self, journal: Journal, frontend: Sink, parent: "Notices | None" = None) -> None:
        self._journal, self._frontend, self._in_subagent = journal, frontend, bool(parent)
        self._told: set[str] = parent._told if parent else set()
        self._waiting: dict[Notice, Sink] = {}

    def warn(self, text: str) -> None:
        self._add(Notice(text, "warning"), self._journal)

    def tell(self, text: str) -> None:
        self._add(Notice(text), self._journal)

    def warn_unsaved(self, text: str) -> None:
        """Warn without saving, for what is true of this opening only and would mislead in a replay."""
        self._add(Notice(text, "warning"), self._frontend)

    def show(self) -> None:
        """Show the notices that are waiting."""
        waiting, self._waiting = self._waiting, {}
        for notice, sink in waiting.items():
            if not (self._in_subagent and notice.text in self._told):
                sink.emit(notice)
                self._told.add(notice.text)

    def _add(self, notice: Notice, sink: Sink) -> None:
        self._waiting[notice] = sink
        if self._journal.history.in_turn:
            self.show()
