"""Moves large work to a worker thread, so that the event loop goes on serving other sessions."""

from collections.abc import Callable
from importlib import import_module
from typing import TypeVar

import anyio.to_thread

_LARGEST_INLINE = 256 * 2**10  # bytes; for less, handing the work over takes longer than doing it

T = TypeVar("T")


async def offload_if_large(size: int, work: Callable[[], T]) -> T:
    """Run work on `size` bytes of input: in a thread if that is a lot, and otherwise at once."""
    return work() if size <= _LARGEST_INLINE else await anyio.to_thread.run_sync(work)


async def import_in_thread(module: str, abandon_on_cancel: bool = False) -> None:
    """Import a module that takes 100 ms or more to load, so that a later `import` on the event loop costs nothing."""
    await anyio.to_thread.run_sync(import_module, module, abandon_on_cancel=abandon_on_cancel)
