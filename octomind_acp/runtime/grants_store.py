"""Keeps one project's grants in the data folder.

Each grant is a file, named after its content. So agents that run side by side need no lock: none can lose another's
grant or bring back a revoked one.
"""

import hashlib
import os
import time
from pathlib import Path

from pydantic import BaseModel

from octomind_acp.core.codec import decode, encode, printable
from octomind_acp.core.errors import ToolError, UserError
from octomind_acp.core.markdown import code
from octomind_acp.host.files import read_bytes, write_private
from octomind_acp.host.git import find_root
from octomind_acp.runtime.grants import Grant, Scope

_VERSION = 1


class _Record(BaseModel, strict=True, extra="forbid"):
    version: int
    project: str
    scope: Scope
    target: str
    at: float


class GrantStore:
    """Nothing is cached, so a change by another session or process holds from the next call."""

    def __init__(self, data_dir: Path, cwd: Path) -> None:
        real = Path(os.path.realpath(cwd))
        self.project = find_root(real) or real
        self._folder = data_dir / "permissions" / _digest(os.fsencode(self.project))

    def read(self) -> tuple[list[Grant], list[str]]:
        """The grants, oldest first, and a message about each file that cannot be used."""
        try:
            names = sorted(os.listdir(self._folder))
        except FileNotFoundError:
            return [], []
        except OSError as error:
            return [], [f"The saved permissions cannot be read, so they allow nothing: {code(str(error))}"]
        records, faults = [], []
        for name in names:
            try:
                if name.endswith(".json") and (record := self._load(self._folder / name)):
                    records.append(record)
            except UserError as fault:
                faults.append(str(fault))
        return [Grant(each.scope, each.target) for each in sorted(records, key=lambda each: each.at)], faults

    def add(self, grant: Grant) -> None:
        """Raises UserError, also where it would replace a file that cannot be used."""
        if self._load(path := self._path(grant)):
            return
        project = printable(str(self.project))
        record = _Record(version=_VERSION, project=project, scope=grant.scope, target=grant.target, at=time.time())
        try:
            for folder in (self._folder.parent, self._folder):
                folder.mkdir(0o700, parents=True, exist_ok=True)
            write_private(path, encode(record) + b"\n")
        except OSError as error:
            raise UserError(f"The permission could not be saved: {code(str(error))}") from None

    def remove(self, grant: Grant) -> None:
        try:
            self._path(grant).unlink(missing_ok=True)
        except OSError as error:
            raise UserError(f"The permission could not be revoked: {code(str(error))}") from None

    def _path(self, grant: Grant) -> Path:
        return self._folder / f"{_digest(f'{grant.scope} {grant.target}'.encode())}.json"

    def _load(self, path: Path) -> _Record | None:
        """None when there is no such file. Raises UserError."""
        cause = "is damaged"
        try:
            if (data := read_bytes(path)) is None:
                return None
            match fields := decode(data):
                case {"version": int(version)} if version > _VERSION:
                    cause = "was written by a newer Octomind"
                case {"version": version} if version == _VERSION:
                    record = _Record.model_validate(fields)
                    # Under another name it could not be revoked.
                    in_place = self._path(Grant(record.scope, record.target)) == path
                    if in_place and record.project == printable(str(self.project)):
                        return record
        except (OSError, ToolError):
            cause = "cannot be read"
        except ValueError:
            pass
        name = code(printable(str(path)))
        raise UserError(f"The saved permission {name} {cause}, so it allows nothing. Delete the file to drop it.")


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
