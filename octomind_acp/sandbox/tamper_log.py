"""Reads the notes in which the first release recorded the project files that a sandboxed command may have written.

None is written now, since trust goes by content. One that is left suspends a folder's trust until the user renews it.
"""

import glob
import os
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from octomind_acp.config.paths import GUARDRAILS
from octomind_acp.core.codec import decode, printable
from octomind_acp.host.files import name_for
from octomind_acp.host.signatures import FileSignature, signature_of

_WATCHED = (".env", GUARDRAILS, ".agents/tools/*", ".agents/skills/*/validate")
_UNKNOWN = "a file that can no longer be told"


class _Note(BaseModel, defer_build=True):
    version: Literal[1]
    before: dict[str, FileSignature]
    planted: dict[str, FileSignature] | None = None  # None if the agent was killed while a command ran


class TamperLog:
    """Reads the notes about one folder, which is given by its real path."""

    def __init__(self, data_dir: Path, project: Path) -> None:
        self._project = project
        self._folder = data_dir / "sandbox" / name_for(project)

    def changed_files(self) -> list[str]:
        """List the project's files that a sandboxed command may have written."""
        return sorted({name for path in self._paths() for name in self._changed_in(path)})

    def clear(self) -> None:
        """Delete the notes. Raises OSError."""
        for path in self._paths():
            path.unlink(missing_ok=True)

    def _paths(self) -> list[Path]:
        with suppress(FileNotFoundError, NotADirectoryError):
            return [self._folder / name for name in os.listdir(self._folder) if name.endswith(".json")]
        return []

    def _changed_in(self, path: Path) -> list[str]:
        try:
            note = _Note.model_validate(decode(path.read_bytes()))
        except (OSError, ValueError):
            return [_UNKNOWN]
        if note.planted is not None:
            return [name for name in note.planted if signature_of(f"{self._project}/{name}")]
        names = {*note.before, *(name for pattern in _WATCHED for name in glob.glob(pattern, root_dir=self._project))}
        files = {printable(name): str(self._project / name) for name in names}
        return [
            name for name, file in files.items() if os.path.isfile(file) and signature_of(file) != note.before.get(name)
        ]
