"""Reads one HTTP request from a connection and answers it, with h11."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from http import HTTPStatus
from typing import NamedTuple

import anyio
import h11
from anyio.abc import SocketStream

from octomind_acp.headless.daemon_socket import GONE

MOST_BYTES = 1024 * 1024
_TIMEOUT, _LINGER = 10, 1  # seconds


class RefusedError(Exception):
    """Refuses a request with this status. The message is the body of the response."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class Head(NamedTuple):
    """A request's method, target and headers, whose names are in lower case."""

    method: str
    target: str
    headers: dict[str, str]


async def exchange(
    stream: SocketStream, admit: Callable[[Head], None], take: Callable[[Head, bytes], Awaitable[int]]
) -> None:
    """Serve one request. `admit` sees its head, and `take` returns the status. Either may raise RefusedError."""
    connection = h11.Connection(h11.SERVER)
    with suppress(anyio.EndOfStream, h11.LocalProtocolError, *GONE):
        async with stream:
            try:
                with anyio.fail_after(_TIMEOUT):
                    head, body = await _read(connection, stream, admit)
                status, text = await take(head, body), "ok"
            except RefusedError as refusal:
                status, text = refusal.status, str(refusal)
            except h11.RemoteProtocolError as error:
                status, text = error.error_status_hint, "The request is malformed."
            with anyio.move_on_after(_LINGER):
                await stream.send(_response(connection, status, b"" if status == 204 else f"{text}\n".encode()))
                await stream.send_eof()
                while True:  # closing on unread bytes would reset the connection before the client has the response
                    await stream.receive()


async def _read(connection: h11.Connection, stream: SocketStream, admit: Callable[[Head], None]) -> tuple[Head, bytes]:
    head, body = Head("", "", {}), bytearray()
    while not isinstance(event := connection.next_event(), h11.EndOfMessage):
        if isinstance(event, h11.Request):
            headers = {name.decode(): value.decode("latin-1") for name, value in event.headers}
            admit(head := Head(event.method.decode(), event.target.decode("latin-1"), headers))
        elif isinstance(event, h11.Data):
            body += event.data
        else:
            if connection.they_are_waiting_for_100_continue:
                await stream.send(connection.send(h11.InformationalResponse(status_code=100, headers=[])))
            connection.receive_data(await stream.receive())
        if max(len(body), int(head.headers.get("content-length", 0))) > MOST_BYTES:
            raise RefusedError(413, f"The body is over {MOST_BYTES:,} bytes.")
    return head, bytes(body)


def _response(connection: h11.Connection, status: int, body: bytes) -> bytes:
    headers = [("Content-Type", "text/plain; charset=utf-8"), ("Connection", "close")]
    headers += [("Content-Length", str(len(body)))] if body else []
    response = h11.Response(status_code=status, headers=headers, reason=HTTPStatus(status).phrase)
    return connection.send(response) + body
