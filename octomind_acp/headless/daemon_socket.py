"""The daemon's side of `octomind send`: a private socket that takes one message for each connection."""

import hmac
import os
import secrets
import sys
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

import anyio
from anyio.abc import Listener, SocketAttribute, SocketStream
from anyio.streams.buffered import BufferedByteReceiveStream
from pydantic import BaseModel, ValidationError

from octomind_acp.core.codec import encode
from octomind_acp.core.errors import UserError
from octomind_acp.headless.address import Address, private_path, read_address
from octomind_acp.headless.stdin import MOST_BYTES, text_of
from octomind_acp.host.files import write_private

GONE = (OSError, anyio.BrokenResourceError, anyio.IncompleteRead, anyio.DelimiterNotFound)
_LONGEST_PATH = 100  # bytes; macOS allows 103
_LONGEST_LINE = 6 * MOST_BYTES + 200  # JSON spends up to six bytes on one
_TIMEOUT = 30  # seconds


class _Message(BaseModel):
    token: str
    text: str


def make_private_folder(folder: Path) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.chmod(0o700)


@asynccontextmanager
async def open_socket(data_dir: Path, name: str) -> AsyncIterator[tuple[Listener[SocketStream], str]]:
    """Yield the daemon's listener and token. The caller holds the session, so any earlier socket is stale."""
    path, token = private_path(data_dir, name, "json"), secrets.token_urlsafe(32)
    with ExitStack() as cleanup:
        try:
            make_private_folder(path.parent)
            _remove_stale(read_address(path))
            listener, place = await _listen(path.with_suffix(".sock"), cleanup)
            write_private(path, encode(Address(place, token)._asdict()), sync=False)
        except OSError as error:
            raise UserError(f"Cannot make the daemon's socket in {path.parent}: {error}.") from None
        cleanup.callback(path.unlink, missing_ok=True)
        async with listener:
            yield listener, token


def _remove_stale(address: Address | None) -> None:
    """Remove the socket that a killed daemon has left, perhaps in a temporary folder."""
    if address and (socket := Path(str(address.place))).is_socket():
        with suppress(OSError):
            socket.unlink()
            socket.parent.rmdir()  # which fails on ours, since that holds the address


async def _listen(path: Path, cleanup: ExitStack) -> tuple[Listener[SocketStream], str | int]:
    if sys.platform == "win32":
        port = await anyio.create_tcp_listener(local_host="127.0.0.1")
        return port, port.extra(SocketAttribute.local_port)
    if len(os.fsencode(path)) > _LONGEST_PATH:
        folder = tempfile.TemporaryDirectory(prefix="octomind-", dir="/tmp")  # TMPDIR may be too long as well
        path = Path(cleanup.enter_context(folder), "daemon.sock")
    listener = await anyio.create_unix_listener(path, mode=0o600)
    cleanup.callback(path.unlink, missing_ok=True)
    return listener, str(path)


async def take_message(token: str, accept: Callable[[str], None], stream: SocketStream) -> None:
    """Pass a connection's message to `accept`, which raises UserError to refuse it."""
    with suppress(ValidationError, *GONE), anyio.move_on_after(_TIMEOUT):
        async with stream:
            line = await BufferedByteReceiveStream(stream).receive_until(b"\n", _LONGEST_LINE)
            message, error = _Message.model_validate_json(line), ""
            try:
                if not hmac.compare_digest(message.token.encode(), token.encode()):
                    raise UserError("The token is wrong.")
                if not (text := text_of(message.text.encode(), "The message")):
                    raise UserError("It is empty.")
                accept(text)
            except UserError as refusal:
                error = str(refusal)
            await stream.send(encode({"error": error}) + b"\n")
