"""Where session logs live, and what they are called."""

import errno
import os
import re
import time
from pathlib import Path

from octomind_acp.core.errors import UserError
from octomind_acp.runtime.log import SessionLog


class UnknownSessionError(UserError):
    """No session has that id."""

    def __init__(self, session_id: str) -> None:
        super().__init__(f"There is no session {session_id[:100]!r}.")


class SessionStore:
    """A folder of its own, apart from the `sessions` folder in which upstream Octomind keeps another format."""

    def __init__(self, data_dir: Path) -> None:
        self._folder = data_dir / "acp-sessions"

    def create(self, cwd: Path) -> SessionLog:
        session_id = f"{time.strftime('%y%m%d-%H%M')}-{os.urandom(5).hex()}"
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            log = SessionLog(self._path(session_id), create=True)
        except OSError as error:
            advice = "Close a session" if error.errno == errno.EMFILE else "OCTOMIND_DATA_DIR can name another folder"
            raise UserError(f"Cannot save sessions in {self._folder}: {error.strerror}. {advice}.") from None
        log.start({"cwd": str(cwd), "created": time.time()})
        return log

    def open(self, session_id: str) -> SessionLog:
        try:
            return SessionLog(self._path(session_id), create=False)
        except FileNotFoundError:
            raise UnknownSessionError(session_id) from None
        except OSError as error:
            raise UserError(f"Cannot open {self._path(session_id)}: {error.strerror}.") from None

    def _path(self, session_id: str) -> Path:
        if not re.fullmatch(r"[\w-]{1,100}", session_id):
            raise UnknownSessionError(session_id)
        return self._folder / f"{session_id}.jsonl"
