"""Lets the event loop have the interpreter's lock while a thread does long work."""

import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

_SLICE = 0.001  # seconds

T = TypeVar("T")


def paced(items: Iterable[T]) -> Iterator[T]:
    """For a thread whose work on the items makes many quick system calls.

    Each call drops the lock and takes it back before the loop has woken, and restarts the loop's wait for its turn.
    So without a real pause, the loop may get none until the thread ends.
    """
    pause = time.perf_counter() + _SLICE
    for item in items:
        yield item
        if time.perf_counter() > pause:
            time.sleep(1e-6)  # the system makes that some 50 µs
            pause = time.perf_counter() + _SLICE
