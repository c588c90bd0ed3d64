"""Decides who may open a WebSocket, and carries messages over one, each in a text frame."""

import hmac
import math
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import field
from http import HTTPStatus
from urllib.parse import parse_qsl

import anyio
from anyio.abc import TaskGroup
from websockets.asyncio.server import ServerConnection
from websockets.exceptions import ConnectionClosed
from websockets.frames import CloseCode
from websockets.http11 import Request, Response
from websockets.protocol import State

from octomind_acp.acp.rpc import CLOSE_TIMEOUT, HIGH_WATER, MAX_MESSAGE, OnMessage
from octomind_acp.core.record import record

PATH = "/acp"


@record
class WebSocketAuth:
    """Checks a request's origin and token. `origins` are in lower case; only web pages send an Origin."""

    token: str = field(repr=False)
    origins: Collection[str]

    def refusal(self, socket: ServerConnection, request: Request) -> Response | None:
        path, _, query = request.path.partition("?")
        if any(origin.lower() not in self.origins for origin in request.headers.get_all("Origin")):
            return socket.respond(HTTPStatus.FORBIDDEN, "This origin is not allowed. See --allow-origin.\n")
        if not any(hmac.compare_digest(each, self.token) for each in _tokens(request, query) if each.isascii()):
            advice = "Send the server's token as `Authorization: Bearer TOKEN`, or as `?token=TOKEN`.\n"
            response = socket.respond(HTTPStatus.UNAUTHORIZED, advice)
            response.headers["WWW-Authenticate"] = "Bearer"
            return response
        return None if path == PATH else socket.respond(HTTPStatus.NOT_FOUND, f"ACP is served at {PATH}.\n")


def _tokens(request: Request, query: str) -> list[str]:
    """Return the tokens that a request offers. The query counts too, since a browser cannot set this header."""
    headers = (value.partition(" ") for value in request.headers.get_all("Authorization"))
    bearers = [token.strip() for scheme, _, token in headers if scheme.lower() == "bearer"]
    return bearers + [value for name, value in parse_qsl(query) if name == "token"]


def abort_connection(socket: ServerConnection) -> None:
    if socket.state is not State.CLOSED:  # asyncio fails to abort a transport that closed with data still to write
        socket.transport.abort()


class WebSocketTransport:
    """A Transport over one WebSocket. Once it has closed, what is sent is dropped and nobody waits."""

    def __init__(
        self, socket: ServerConnection, tasks: TaskGroup, on_message: OnMessage, on_end: Callable[[], None]
    ) -> None:
        self._socket = socket
        self._outbox, self._queue = anyio.create_memory_object_stream[bytes](math.inf)
        self._unsent = 0
        self._progress = anyio.Event()
        tasks.start_soon(self._read, on_message, on_end)
        tasks.start_soon(self._write)

    def send(self, message: bytes) -> None:
        with suppress(anyio.ClosedResourceError):
            self._outbox.send_nowait(message)
            self._unsent += len(message)

    async def drain(self, above: int = HIGH_WATER) -> None:
        while self._unsent > above:
            await self._progress.wait()

    async def aclose(self) -> None:
        with anyio.move_on_after(CLOSE_TIMEOUT):
            await self.drain(above=0)
            if self._socket.state is not State.CLOSED:
                await self._socket.close(CloseCode.GOING_AWAY)
        abort_connection(self._socket)

    async def _read(self, on_message: OnMessage, on_end: Callable[[], None]) -> None:
        with self._outbox, suppress(ConnectionClosed):
            async for frame in self._socket:
                if isinstance(frame, str):  # ACP has binary frames ignored
                    on_message(frame.encode())
                await anyio.lowlevel.checkpoint()  # a burst must not keep other clients waiting
                await self.drain(above=MAX_MESSAGE)  # so late that a client which is merely behind can still cancel
        on_end()

    async def _write(self) -> None:
        with self._queue:
            async for message in self._queue:
                with suppress(ConnectionClosed):
                    await self._socket.send(message, text=True)
                self._unsent -= len(message)
                self._progress.set()
                self._progress = anyio.Event()
