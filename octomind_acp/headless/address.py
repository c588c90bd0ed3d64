"""Where a daemon can be reached, and the sender's side of the exchange: a line of JSON each way."""

import hashlib
import json
import os
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from octomind_acp.core.errors import UserError

VERSION = 1
_TIMEOUT = 30  # seconds
_TO_START, _PAUSE = 5, 0.05  # seconds


class Address(NamedTuple):
    """Where a daemon listens: a socket's path, or on Windows a loopback port that only the token guards."""

    place: str | int
    token: str
    version: int = VERSION


def private_path(data_dir: Path, name: str, suffix: str) -> Path:
    """Return the path of a daemon's or hook's file. A digest keeps any name short and inside the folder."""
    return data_dir / "acp-daemons" / f"{hashlib.sha256(os.fsencode(name)).hexdigest()[:16]}.{suffix}"


def read_address(path: Path) -> Address | None:
    try:
        address = Address(**json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return None
    return address if address.version == VERSION else None


def send(data_dir: Path, name: str, text: str) -> None:
    """Return once the daemon has queued the text. Raises UserError."""
    address, connection = _reach(private_path(data_dir, name, "json"), name)
    try:
        with connection, connection.makefile("rb") as replies:
            connection.sendall(json.dumps({"token": address.token, "text": text}).encode() + b"\n")
            error = json.loads(replies.readline(4096))["error"]
    except (OSError, ValueError, KeyError, TypeError):
        raise UserError(f"The daemon {name} did not confirm the message, which may not have been queued.") from None
    if error:
        raise UserError(f"The daemon {name} refused the message. {error}")


def _reach(path: Path, name: str) -> tuple[Address, socket.socket]:
    """Connect to a daemon, retrying while one that is starting has no address yet, or a killed one's."""
    deadline = time.monotonic() + _TO_START
    while True:
        if address := read_address(path):
            with suppress(OSError):
                return address, _connect(address.place)
        if time.monotonic() >= deadline:
            cause = f"The daemon {name} is no longer running" if address else f"No daemon is named {name}"
            start = f"Start one with `octomind run --daemon --name {name}`."
            raise UserError(f"{cause}, and none started within {_TO_START} s, so nothing was sent. {start}")
        time.sleep(_PAUSE)


def _connect(place: str | int) -> socket.socket:
    if sys.platform == "win32":
        return socket.create_connection(("127.0.0.1", int(place)), _TIMEOUT)
    if os.stat(place).st_uid != os.getuid():  # a temporary folder was cleared, and someone else has made it anew
        raise PermissionError(place)
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(_TIMEOUT)
    try:
        connection.connect(str(place))
    except OSError:
        connection.close()
        raise
    return connection
