"""Where a daemon can be reached, and the sender's side of the exchange: a line of JSON each way."""

import hashlib
import json
import os
import socket
import sys
from pathlib import Path
from typing import NamedTuple

from octomind_acp.core.errors import UserError

VERSION = 1
_PATIENCE = 30  # seconds


class Address(NamedTuple):
    """`place` is a socket's path, or on Windows a loopback port, where only the token keeps other users out."""

    place: str | int
    token: str
    version: int = VERSION


def private_path(data_dir: Path, name: str, suffix: str) -> Path:
    """A digest keeps any name short enough for a socket, and inside the folder."""
    return data_dir / "acp-daemons" / f"{hashlib.sha256(os.fsencode(name)).hexdigest()[:16]}.{suffix}"


def read_address(path: Path) -> Address | None:
    try:
        address = Address(**json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return None
    return address if address.version == VERSION else None


def send(data_dir: Path, name: str, text: str) -> None:
    """Return once the daemon has queued the text. Raises UserError."""
    start = f"Start one with `octomind run --daemon --name {name}`."
    if not (address := read_address(private_path(data_dir, name, "json"))):
        raise UserError(f"No daemon is named {name}. {start}")
    try:
        connection = _connect(address.place)
    except OSError:
        raise UserError(f"The daemon {name} is no longer running, so nothing was sent. {start}") from None
    try:
        with connection, connection.makefile("rb") as replies:
            connection.sendall(json.dumps({"token": address.token, "text": text}).encode() + b"\n")
            error = json.loads(replies.readline(4096))["error"]
    except (OSError, ValueError, KeyError, TypeError):
        raise UserError(f"The daemon {name} did not confirm the message, which may not have been queued.") from None
    if error:
        raise UserError(f"The daemon {name} refused the message. {error}")


def _connect(place: str | int) -> socket.socket:
    if sys.platform == "win32":
        return socket.create_connection(("127.0.0.1", int(place)), _PATIENCE)
    if os.stat(place).st_uid != os.getuid():  # a temporary folder was cleared, and someone else has made it anew
        raise PermissionError(place)
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(_PATIENCE)
    connection.connect(str(place))
    return connection
