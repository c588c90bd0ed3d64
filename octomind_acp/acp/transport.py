"""The seam between JSON-RPC and whatever carries its messages."""

from collections.abc import Callable
from typing import Protocol

MAX_MESSAGE = 64 * 2**20
HIGH_WATER = 2**20  # bytes not yet written, above which producers wait
FAREWELL_SECONDS = 5  # how long an editor that has stopped reading can delay our exit

OnMessage = Callable[[bytes | None], None]  # None stands for one over MAX_MESSAGE


class Transport(Protocol):
    """Carries whole messages, in order."""

    def send(self, message: bytes) -> None:
        """Never waits."""

    async def drain(self) -> None:
        """Wait while the other side is behind."""

    async def aclose(self) -> None:
        """Deliver what is left, within FAREWELL_SECONDS."""


# Is given what to call, on the event loop, for each message and when the other side has gone.
Connect = Callable[[OnMessage, Callable[[], None]], Transport]
