"""What the editor said about itself in `initialize`."""

from typing import Any

from octomind_acp.core.record import record


@record
class Client:
    """The schema has a malformed capability count as absent, so reading one never fails."""

    hello: Any

    @property
    def name(self) -> str:
        return str(self._at("clientInfo", "name") or "")

    @property
    def is_codecompanion(self) -> bool:
        return "codecompanion" in self.name.lower()

    def can(self, *path: str) -> bool:
        """A capability is offered as `true` or as an object."""
        value = self._at("clientCapabilities", *path)
        return value is True or isinstance(value, dict)

    def _at(self, *path: str) -> Any:
        value = self.hello
        for key in path:
            value = value.get(key) if isinstance(value, dict) else None
        return value
