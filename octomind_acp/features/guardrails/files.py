"""The places where a session's guardrails files may be, and the cheap checks on them."""

import os
from pathlib import Path

from octomind_acp.config.paths import GUARDRAILS
from octomind_acp.host.signatures import FileSignature, stamp

STATE_OWNER = "guardrails"  # the name under which the feature's state is saved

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
        return (stamp(str(self.path)) or _UNREACHABLE) if self.exists() else ()
