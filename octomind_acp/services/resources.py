"""Holds objects that are made on first use and closed together."""

from collections.abc import Callable
from contextlib import AsyncExitStack
from typing import Any, TypeVar

T = TypeVar("T")


class Resources:
    """At most one object of each class. A session has one of these, and so has the process."""

    def __init__(self) -> None:
        self._objects: dict[type, Any] = {}
        self._cleanup = AsyncExitStack()

    def get(self, kind: type[T], create: Callable[[], T] | None = None) -> T:
        """Return the object of this class, which `create` or else the class itself makes the first time."""
        if kind not in self._objects:
            self._objects[kind] = (create or kind)()
            if aclose := getattr(self._objects[kind], "aclose", None):
                self._cleanup.push_async_callback(aclose)
        found: T = self._objects[kind]
        return found

    async def aclose(self) -> None:
        """Await the `aclose` of each object that has one, the newest first."""
        await self._cleanup.aclose()
