"""Gives other sessions their turn during long work, in a thread or on the event loop."""

import time
from collections.abc import AsyncIterator, Iterable, Iterator
from importlib import import_module
from typing import TypeVar

import anyio.lowlevel
import anyio.to_thread

_SLICE = 0.001  # seconds

T = TypeVar("T")


def paced(items: Iterable[T]) -> Iterator[T]:
    """For a thread whose work on the items makes many quick system calls."""
    due = time.perf_counter() + _SLICE
    for item in items:
        yield item
        if time.perf_counter() > due:
            due = _pause()


async def in_turns(items: Iterable[T]) -> AsyncIterator[T]:
    """For work on the event loop, which can starve the thread that reads requests in the same way."""
    due = time.perf_counter() + _SLICE
    for item in items:
        yield item
        if time.perf_counter() > due:
            await anyio.lowlevel.checkpoint()
            due = _pause()


async def load(module: str, abandon: bool = False) -> None:
    """Import it in a thread, after which an `import` on the event loop costs nothing.

    With `abandon` a cancel does not wait for the thread, which suits a module that another task is loading too.
    """
    await anyio.to_thread.run_sync(import_module, module, abandon_on_cancel=abandon)


def _pause() -> float:
    """Returns when the next is due.

    A quick call drops the interpreter's lock, takes it back before a waiting thread has woken, and restarts that
    thread's wait for its turn. So without a real pause, the turn may never come.
    """
    time.sleep(1e-6)  # the system makes that some 50 µs
    return time.perf_counter() + _SLICE
