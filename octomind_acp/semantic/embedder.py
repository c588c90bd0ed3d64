"""Vectors from a child process, which holds the model and does all the arithmetic."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

# How an entry's texts make one cosine: the best, the mean of the best three, or that of their mean direction.
Pool = Literal["best", "top3", "centroid"]


class Source(NamedTuple):
    """Which model to use, and what the child may know."""

    model: str  # `[matcher] model`
    data_dir: Path
    env: Mapping[str, str]  # holds no keys


class Embedders:
    """One for the process. Sessions with the same settings share a child."""

    def __init__(self, start: Callable[[Callable[[], Awaitable[None]]], None]) -> None:
        """`start` runs work that is cancelled at exit."""

    def get(self, source: Source, tell: Callable[[str], None]) -> "Embedder":
        """Costs nothing until it is used. `tell` is for what the session's user should hear, such as a download."""
        return Embedder()


class Embedder:
    def shelf(self, pool: Pool) -> "Shelf":
        return Shelf()

    @property
    def state(self) -> str:
        """A few words for the user."""
        return "off"

    @property
    def ready(self) -> bool:
        """Whether the child runs and has its model loaded."""
        return False


class Shelf:
    """Texts by key. The child embeds them in the background, and starts when `prepare` or `cosines` needs it."""

    def put(self, key: str, texts: Sequence[str]) -> None:
        """Never waits."""

    def drop(self, key: str) -> None:
        """Never waits."""

    def prepare(self) -> None:
        """Have the texts embedded, without waiting for that."""

    async def filled(self, progress: Callable[[int, int], None] | None = None) -> bool:
        """Wait, for the download too, until every text has its vector. False when there is no model to be had."""
        return False

    async def cosines(
        self, query: str, wait: float, among: Collection[str] | None = None, limit: int = 0, partial: bool = False
    ) -> dict[str, float] | None:
        """By key, only the best `limit` if that is set. None at once while the model loads or is not to be had, and
        after `wait` seconds with no answer. Also None while a wanted key has no vectors yet, unless `partial`.
        """
        return None

    def close(self) -> None:
        """Free what the child holds for it."""
