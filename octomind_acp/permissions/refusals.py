"""Remembers the capabilities that have been declined."""

from octomind_acp.core.interfaces import DECLINED, UNANSWERED, State


class Refusals:
    """A person's no is kept in the capabilities' State. An unanswered question counts until the session closes."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._unanswered: set[str] = set()

    def __contains__(self, name: str) -> bool:
        return bool(self.of(name))

    def of(self, name: str) -> str:
        """The result that the question about it had, or nothing if it may be asked."""
        return DECLINED if name in self._names() else UNANSWERED if name in self._unanswered else ""

    def add(self, name: str) -> None:
        """The user has switched it off."""
        if name not in self._names():
            self._state.put("declined", [*self._names(), name])

    def note(self, name: str, result: str) -> None:
        """The call that asked about it was not approved, and had this result."""
        (self.add if result == DECLINED else self._unanswered.add)(name)

    def lift(self, name: str) -> None:
        self._unanswered.discard(name)
        if name in self._names():
            self._state.put("declined", [each for each in self._names() if each != name])

    def _names(self) -> list[str]:
        return self._state.get("declined") or []
