"""Remembers the capabilities that the user has said no to."""

from collections.abc import Collection

from octomind_acp.core.seams import State


class Refusals:
    """Kept in the capabilities' State."""

    def __init__(self, state: State) -> None:
        self._state = state

    def __contains__(self, name: str) -> bool:
        return name in self._names()

    def add(self, name: str) -> None:
        if name not in self:
            self._state.put("declined", [*self._names(), name])

    def lift(self, names: Collection[str]) -> None:
        if any(name in self for name in names):
            self._state.put("declined", [name for name in self._names() if name not in names])

    def _names(self) -> list[str]:
        return self._state.get("declined") or []
