"""Remembers the capabilities that have been declined."""

from octomind_acp.core.seams import State


class Refusals:
    """A person's no is kept in the capabilities' State. With nobody to ask, it lasts until the session closes."""

    def __init__(self, state: State, attended: bool) -> None:
        self._state, self._attended = state, attended
        self._unanswered: set[str] = set()

    def __contains__(self, name: str) -> bool:
        return name in self._unanswered or name in self._names()

    def add(self, name: str) -> None:
        """The user has switched it off."""
        if name not in self._names():
            self._state.put("declined", [*self._names(), name])

    def note_no(self, name: str) -> None:
        """The question about it was answered with no."""
        (self.add if self._attended else self._unanswered.add)(name)

    def lift(self, name: str) -> None:
        self._unanswered.discard(name)
        if name in self._names():
            self._state.put("declined", [each for each in self._names() if each != name])

    def _names(self) -> list[str]:
        return self._state.get("declined") or []
