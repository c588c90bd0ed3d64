"""Messages in and out of one WebSocket, each in a text frame."""

import math
from collections.abc import Callable
from contextlib import suppress

import anyio
from anyio.abc import TaskGroup
from websockets.asyncio.server import ServerConnection
from websockets.exceptions import ConnectionClosed
from websockets.frames import CloseCode
from websockets.protocol import State

from octomind_acp.acp.rpc import FAREWELL_SECONDS, HIGH_WATER, MAX_MESSAGE, OnMessage


def cut_off(socket: ServerConnection) -> None:
    if socket.state is not State.CLOSED:  # asyncio fails to abort a transport that closed with data still to write
        socket.transport.abort()


class Frames:
    """A Transport. Once the socket has closed, what is sent is dropped and nobody waits."""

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
        with anyio.move_on_after(FAREWELL_SECONDS):
            await self.drain(above=0)
            if self._socket.state is not State.CLOSED:
                await self._socket.close(CloseCode.GOING_AWAY)
        cut_off(self._socket)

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
