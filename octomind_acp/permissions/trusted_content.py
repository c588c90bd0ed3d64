"""Saves what the user trusted a folder for: the digest of each script, server and variable that was listed."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from octomind_acp.core.codec import decode, encode, printable
from octomind_acp.core.trust import TrustItem
from octomind_acp.host.files import name_for, write_private
from octomind_acp.host.signatures import UNSETTLED, FileSignature, settled, signature_of


class ApprovedItem(BaseModel, defer_build=True):
    """A `TrustItem` as it was when the user agreed to it."""

    digest: str
    description: str
    text: str


class _File(BaseModel, defer_build=True):
    version: Literal[1] = 1
    folder: str
    items: dict[str, ApprovedItem]


class TrustedContent:
    """Stores the approved items of one folder, given by its real path. A file that cannot be used approves nothing."""

    def __init__(self, data_dir: Path, folder: Path) -> None:
        self._folder = printable(str(folder))
        self._path = data_dir / "trust" / f"{name_for(folder)}.json"
        self._read: tuple[FileSignature, Mapping[str, ApprovedItem]] = UNSETTLED, {}

    @staticmethod
    def records_of(items: Sequence[TrustItem], redact: Callable[[str], str]) -> dict[str, ApprovedItem]:
        """Return what is to be remembered of the items that have a digest, by name."""
        return {
            printable(item.name): ApprovedItem(
                digest=item.digest, description=printable(redact(item.description)), text=printable(redact(item.text))
            )
            for item in items
            if item.digest
        }

    def exists(self) -> bool:
        return os.path.exists(self._path)

    def read(self) -> Mapping[str, ApprovedItem]:
        if (now := signature_of(str(self._path))) != self._read[0]:
            self._read = settled(now), {}
            with suppress(OSError, ValueError):
                self._read = settled(now), _File.model_validate(decode(self._path.read_bytes())).items
        return self._read[1]

    def add(self, items: Mapping[str, ApprovedItem]) -> None:
        """Save more items, or raise OSError. If two agents save at once, the items of one are asked about again."""
        self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
        write_private(self._path, encode(_File(folder=self._folder, items={**self.read(), **items})) + b"\n")

    def clear(self) -> None:
        self._path.unlink(missing_ok=True)
