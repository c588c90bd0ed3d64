"""Saves what the user trusted a folder for: the digest of each script, server and variable that was listed."""

import hashlib
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict

from octomind_acp.core.codec import decode, encode, printable
from octomind_acp.host.files import write_private
from octomind_acp.host.signatures import UNSETTLED, FileSignature, settled, stamp


class Approved(BaseModel):
    """A `TrustItem` as it was when the user agreed to it."""

    model_config = ConfigDict(defer_build=True)

    digest: str
    description: str
    text: str


class _File(BaseModel):
    model_config = ConfigDict(defer_build=True)

    version: Literal[1] = 1
    folder: str
    items: dict[str, Approved]


class TrustedContent:
    """That of one folder, which is given by its real path. A file that cannot be used approves nothing."""

    def __init__(self, data_dir: Path, folder: Path) -> None:
        self._folder = printable(str(folder))
        self._path = data_dir / "trust" / f"{hashlib.sha256(os.fsencode(folder)).hexdigest()[:32]}.json"
        self._read: tuple[FileSignature, Mapping[str, Approved]] = UNSETTLED, {}

    def exists(self) -> bool:
        return os.path.exists(self._path)

    def read(self) -> Mapping[str, Approved]:
        if (now := stamp(str(self._path))) != self._read[0]:
            self._read = settled(now), {}
            with suppress(OSError, ValueError):
                self._read = settled(now), _File.model_validate(decode(self._path.read_bytes())).items
        return self._read[1]

    def add(self, items: Mapping[str, Approved]) -> None:
        """Raises OSError. If two agents save at once, what one of them saved is asked about again."""
        self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
        write_private(self._path, encode(_File(folder=self._folder, items={**self.read(), **items})) + b"\n")

    def clear(self) -> None:
        self._path.unlink(missing_ok=True)
