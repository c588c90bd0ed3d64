"""Remembers the capabilities that have been declined."""

from octomind_acp.core.interfaces import DECLINED, UNANSWERED, State


class Refusals:
    """Remembers declined capabilities. A no is saved, and an unanswered question counts until the session closes."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._unanswered: set[str] = set()

    def __contains__(self, name: str) -> bool:
        return bool(self.of(name))

    def of(self, name: str) -> str:
        """Return the result that the question about a capability had, or "" if it may be asked."""
        return DECLINED if name in self._names() else UNANSWERED if name in self._unanswered else ""

    def add(self, name: str) -> None:
        """Record that the user declined the capability or switched it off."""
        if name not in self._names():
            self._state.put("declined", [*self._names(), name])

    def note(self, name: str, result: str) -> None:
        """Record the result of a call that asked about the capability and was not approved."""
        (self.add if result == DECLINED else self._unanswered.add)(name)

    def lift(self, name: str) -> None:
        """Let the capability be asked about again."""
        self._unanswered.discard(name)
        if name in self._names():
            self._state.put("declined", [each for each in self._names() if each != name])

    def _names(self) -> list[str]:
        return self._state.get("declined") or []
