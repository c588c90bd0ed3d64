"""Time limits for child processes, which do not run down while the agent is suspended."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

import anyio

_STEP = 0.25  # seconds


class Timeout:
    """Cancels a block once the agent has been awake in it for `seconds`. None is no limit.

    A deadline on the clock would fire on waking from Ctrl-Z or sleep, before the event loop has seen that the child
    ended meanwhile. So the time is counted in short steps, and a suspend of any length costs one step.
    """

    def __init__(self, seconds: float | None = None) -> None:
        self.scope = anyio.CancelScope()
        self._seconds = seconds
        self._timer: asyncio.TimerHandle | None = None
        self._running = False

    @contextmanager
    def running(self) -> Iterator[anyio.CancelScope]:
        """Limit the block, as `anyio.move_on_after` does."""
        self._running = True
        self.restart(self._seconds)
        try:
            with self.scope:
                yield self.scope
        finally:
            self._running = False
            self.restart(None)

    def restart(self, seconds: float | None) -> None:
        """Allow `seconds` from now, in place of what was left."""
        self._seconds = seconds
        if self._timer:
            self._timer.cancel()
        if self._running and seconds is not None:
            loop, step = asyncio.get_running_loop(), min(seconds, _STEP)
            self._timer = loop.call_later(step, self._count, seconds - step, loop.time() + step)

    def _count(self, left: float, due: float) -> None:
        if asyncio.get_running_loop().time() - due > _STEP:
            left = max(left, _STEP)  # we have just woken, and must first read what came meanwhile
        if left > 0:
            self.restart(left)
        else:
            self.scope.cancel()


@contextmanager
def fail_after(seconds: float) -> Iterator[None]:
    """Limit the block with a Timeout, and raise TimeoutError if that runs out."""
    with Timeout(seconds).running() as scope:
        yield
    if scope.cancelled_caught:
        raise TimeoutError
