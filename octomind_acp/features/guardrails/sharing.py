"""Says which of the guardrails' saved keys a child shares with the session at the top."""

from typing import Any

from octomind_acp.core.interfaces import State


class SharedCalls:
    """The guardrails' State for a child: the whole tree has one history of calls, which its validators join late."""

    _SHARED = ("call", "latest ")

    def __init__(self, own: State, top: State) -> None:
        self._own, self._top, self._joined_at = own, top, top.get("calls")

    def get(self, key: str) -> Any:
        if key.startswith(self._SHARED):
            return self._top.get(key)
        if key.startswith("ran "):
            return max(self._own.get(key) or 0, self._joined_at or 0)
        return self._top.get(key) if key.startswith("texts") else self._own.get(key)

    def put(self, key: str, value: Any) -> None:
        (self._top if key.startswith(self._SHARED) else self._own).put(key, value)
