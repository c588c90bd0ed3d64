"""What guardrails keep track of before any rule is read: where the files may be, and a subagent's saved state."""

import os
from pathlib import Path
from typing import Any

from octomind_acp.config.paths import GUARDRAILS
from octomind_acp.core.interfaces import State
from octomind_acp.host.signatures import FileSignature, signature_of

_UNREACHABLE = (-1,)


class RuleFile:
    """The guardrails file of one folder, which need not exist. `below` is the path from there to the session's."""

    def __init__(self, folder: Path, below: str) -> None:
        self.folder, self.below, self.path = folder, below, folder / GUARDRAILS
        self.state_key = f"texts {below}".rstrip()  # of its last valid texts

    def exists(self) -> bool:
        """Return whether the file is there. One that cannot be reached counts, since it is broken and not gone."""
        try:
            os.lstat(self.path)
        except OSError as error:
            return not isinstance(error, FileNotFoundError | NotADirectoryError)
        return True

    def signature(self) -> FileSignature:
        """Return a value that changes when the file does, and is empty only if there is no file."""
        return (signature_of(str(self.path)) or _UNREACHABLE) if self.exists() else ()


class SubagentState:
    """A subagent's guardrails state, which shares the calls and the saved rules of the user's session.

    Its validators see only the calls that are made after this is built.
    """

    _SHARED = ("call", "latest ")

    def __init__(self, own: State, root: State) -> None:
        self._own, self._root, self._joined_at = own, root, root.get("calls")

    def get(self, key: str) -> Any:
        if key.startswith(self._SHARED):
            return self._root.get(key)
        if key.startswith("ran "):
            return max(self._own.get(key) or 0, self._joined_at or 0)
        return self._root.get(key) if key.startswith("texts") else self._own.get(key)

    def put(self, key: str, value: Any) -> None:
        (self._root if key.startswith(self._SHARED) else self._own).put(key, value)
