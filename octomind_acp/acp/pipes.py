"""Reads and writes the protocol's descriptors on two threads, which works alike for pipes, files and Windows."""

import asyncio
import contextvars
import os
import queue
import select
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress

import anyio

from octomind_acp.acp.rpc import CLOSE_TIMEOUT, HIGH_WATER, MAX_MESSAGE, OnMessage
from octomind_acp.acp.stdio import Stdio

READS_AHEAD = 32  # reads handed to the event loop and not yet handled


class PipeTransport:
    """A Transport over stdio, with one message a line."""

    def __init__(self, stdio: Stdio, on_line: OnMessage, on_end: Callable[[], None]) -> None:
        self._stdio, self._on_line, self._on_end = stdio, on_line, on_end
        self._loop = asyncio.get_running_loop()
        self._context = contextvars.copy_context()  # anyio finds its event loop through this
        self._outbox: queue.SimpleQueue[bytes | Callable[[], None]] = queue.SimpleQueue()
        self._queued = self._written = 0  # each is changed by one thread only
        self._reads = threading.Semaphore(READS_AHEAD)
        threading.Thread(target=self._read, name="acp-read", daemon=True).start()
        threading.Thread(target=self._write, name="acp-write", daemon=True).start()

    def send(self, message: bytes) -> None:
        if self._queued == self._written and self._fits_at_once(len(message) + 1):
            self._put(message + b"\n")  # the thread would have to wait for the interpreter's lock
        else:
            self._queued += len(message) + 1
            self._outbox.put(message)

    async def drain(self, above: int = HIGH_WATER) -> None:
        if self._queued - self._written > above:
            written = anyio.Event()
            self._outbox.put(written.set)
            await written.wait()

    async def aclose(self) -> None:
        with anyio.move_on_after(CLOSE_TIMEOUT):
            await self.drain(above=0)

    def _fits_at_once(self, size: int) -> bool:
        """Whether a write cannot block: a pipe that polls as writable takes PIPE_BUF bytes at once."""
        if sys.platform == "win32":
            return False
        return size <= select.PIPE_BUF and bool(select.select([], [self._stdio.output], [], 0)[1])

    def _put(self, data: bytes) -> None:
        try:
            self._stdio.write(data)
        except OSError:
            self._call(self._on_end)

    def _call(self, function: Callable[..., None], *args: object) -> None:
        with suppress(RuntimeError):  # the loop has closed: we are exiting
            self._loop.call_soon_threadsafe(function, *args, context=self._context)

    def _chunks(self) -> Iterator[bytes]:
        yield self._stdio.unread
        with suppress(OSError):
            while chunk := os.read(self._stdio.input, 65536):
                yield chunk
        yield b"\n"  # a last line needs no newline

    def _read(self) -> None:
        line, too_long = bytearray(), False
        for chunk in self._chunks():
            *ends, rest = chunk.split(b"\n")
            lines: list[bytes | None] = []
            for end in ends:
                if not too_long:
                    line += end
                    lines.append(bytes(line) if len(line) <= MAX_MESSAGE else None)
                line, too_long = bytearray(), False
            if not too_long:
                line += rest
            if len(line) > MAX_MESSAGE:
                lines.append(None)
                line, too_long = bytearray(), True
            if lines:
                self._reads.acquire()
                self._call(self._deliver, lines)
        self._call(self._on_end)

    def _deliver(self, lines: list[bytes | None]) -> None:
        self._reads.release()
        for line in lines:
            self._on_line(line)

    def _write(self) -> None:
        while True:
            items = [self._outbox.get()]
            while not self._outbox.empty():
                items.append(self._outbox.get())
            data = b"\n".join([*(item for item in items if isinstance(item, bytes)), b""])
            self._put(data)
            self._written += len(data)
            for item in items:
                if not isinstance(item, bytes):
                    self._call(item)
