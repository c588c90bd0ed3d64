"""Holds notices until a turn runs, since some editors hide text that comes outside one."""

from octomind_acp.core.events import Notice, Sink
from octomind_acp.session.seat import Seat


class Notices:
    """`told` has the texts that any session of the tree has shown, which a `child` does not repeat."""

    def __init__(self, seat: Seat, told: set[str], child: bool) -> None:
        self._journal, self._frontend = seat.journal, seat.frontend
        self._told, self._child = told, child
        self._waiting: dict[Notice, Sink] = {}

    def warn(self, text: str) -> None:
        self._add(Notice(text, "warning"), self._journal)

    def tell(self, text: str) -> None:
        self._add(Notice(text), self._journal)

    def warn_unsaved(self, text: str) -> None:
        """For what is true of this opening only, and would mislead in a replay."""
        self._add(Notice(text, "warning"), self._frontend)

    def show(self) -> None:
        waiting, self._waiting = self._waiting, {}
        for notice, sink in waiting.items():
            if not (self._child and notice.text in self._told):
                sink.emit(notice)
                self._told.add(notice.text)

    def _add(self, notice: Notice, sink: Sink) -> None:
        self._waiting[notice] = sink
        if self._journal.history.in_turn:
            self.show()
