"""Narrow services that a front end or the runtime lends to the code below it."""

from typing import Any, Protocol


class EditorFiles(Protocol):
    """An editor's own view of files, unsaved text included. Paths are absolute."""

    async def read(self, path: str) -> str | None:
        """The editor's text, or None when it has none to give: an error, or no answer in time."""

    async def write(self, path: str, text: str) -> None:
        """Have the editor apply and save `text`. Raises ToolError with the editor's reason."""


class State(Protocol):
    """One owner's JSON values, saved in the session's log and back after a restart."""

    def get(self, key: str) -> Any:
        """The value, or None."""

    def put(self, key: str, value: Any) -> None:
        """Save the value at once."""
