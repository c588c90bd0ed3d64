"""Vectors from a child process, which holds the model and does all the arithmetic."""

import marshal
import zlib
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from itertools import count, islice
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple
from weakref import WeakSet

import anyio

if TYPE_CHECKING:
    from octomind_acp.semantic.link import Link

# How an entry's texts make one cosine: the best, the mean of the best three, or that of their mean direction.
Pool = Literal["best", "top3", "centroid"]

_LONGEST = 1500  # characters; the model reads 256 tokens
_SMALL = 500  # entries; a query does not wait for more, and only a shelf with more compresses its texts


class Source(NamedTuple):
    """Which model to use, and what the child may know."""

    model: str  # `[matcher] model`
    data_dir: Path
    env: Mapping[str, str]  # holds no keys


class _Shared:
    """What the sessions with one source have in common."""

    def __init__(self, source: Source, start: Callable[[Callable[[], Awaitable[None]]], None]) -> None:
        self.source, self._start = source, start
        self.shelves = WeakSet["Shelf"]()
        self.numbers = count()
        self.link: Link | None = None

    def wanted(self, tell: Callable[[str], None]) -> "Link":
        if not self.link:
            from octomind_acp.semantic.link import Link  # spares a few ms when nothing is matched

            self.link = Link(self.source, self.shelves, self._start)
        self.link.want(tell)
        return self.link


class Embedders:
    """One for the process. Sessions with the same settings share a child."""

    def __init__(self, start: Callable[[Callable[[], Awaitable[None]]], None]) -> None:
        """`start` runs work that is cancelled at exit."""
        self._start = start
        self._known: list[_Shared] = []

    def get(self, source: Source, tell: Callable[[str], None]) -> "Embedder":
        """Costs nothing until it is used. `tell` is for what the session's user should hear, such as a download."""
        shared = next((each for each in self._known if each.source == source), None)
        if not shared:
            self._known.append(shared := _Shared(source, self._start))
        return Embedder(shared, tell)


class Embedder:
    def __init__(self, shared: _Shared, tell: Callable[[str], None]) -> None:
        self._shared, self._tell = shared, tell

    def shelf(self, pool: Pool) -> "Shelf":
        return Shelf(self._shared, self._tell, pool)

    @property
    def source(self) -> Source:
        return self._shared.source

    @property
    def state(self) -> str:
        """A few words for the user. It is "ready" only when nothing is left to embed."""
        if not (link := self._shared.link):
            return "off" if self._shared.source.model.strip().lower() == "none" else "not started"
        if not link.child:
            return link.state
        left = sum(shelf.left for shelf in self._shared.shelves)
        return f"indexing ({left:,} to go)" if left else "ready"

    @property
    def started(self) -> bool:
        """Whether the model runs or is on its way, so that a question that it missed is worth asking again."""
        return bool(self._shared.link and self._shared.link.busy)

    @property
    def ready(self) -> bool:
        """Whether the child runs and has its model loaded."""
        return bool(self._shared.link and self._shared.link.child)


class Shelf:
    """Texts by key. The child embeds them in the background, and starts when `prepare` or `cosines` needs it.

    The child knows an entry by its slot, a number that is never used again, so a late answer cannot be misread.
    """

    def __init__(self, shared: _Shared, tell: Callable[[str], None], pool: Pool) -> None:
        self._shared, self._tell, self.pool = shared, tell, pool
        self.number = next(shared.numbers)
        self._slots: dict[str, int] = {}
        self._keys: dict[int, str] = {}
        self._texts: dict[int, tuple[str, ...] | bytes] = {}  # kept for the next child
        self._waiting: dict[int, None] = {}  # slots with no vectors, in order

    def put(self, key: str, texts: Sequence[str], compress: bool = False) -> None:
        """Never waits. To `compress` saves memory only where nothing else holds the texts."""
        clipped = tuple(text[:_LONGEST] for text in texts)
        if key in self._slots and self._unpacked(self._slots[key]) == clipped:
            return
        self.drop(key)
        if not clipped:
            return
        self._slots[key] = slot = next(self._shared.numbers)
        self._keys[slot], self._waiting[slot] = key, None
        compress = compress and len(self._slots) > _SMALL
        self._texts[slot] = zlib.compress(marshal.dumps(clipped), 1, -11) if compress else clipped
        self._shared.shelves.add(self)
        if link := self._shared.link:
            link.nudge()

    def drop(self, key: str) -> None:
        """Never waits."""
        if (slot := self._slots.pop(key, None)) is not None:
            del self._keys[slot], self._texts[slot]
            self._waiting.pop(slot, None)
            self._release([slot])

    def prepare(self) -> None:
        """Have the texts embedded, without waiting for that."""
        if self._slots:
            self._shared.wanted(self._tell)

    @property
    def progress(self) -> tuple[int, int]:
        """How many entries have their vectors, and how many there are."""
        return len(self._slots) - self.left, len(self._slots)

    async def filled(self, progress: Callable[[int, int], None] | None = None) -> bool:
        """Wait, for the download too, until every text has its vector. False when there is no model to be had."""
        while (link := self._shared.wanted(self._tell)).busy:
            if progress:
                progress(*self.progress)
            if link.child and not self.left:
                return True
            await link.news()
        return False

    async def cosines(
        self, query: str, wait: float, among: Collection[str] | None = None, limit: int = 0, partial: bool = False
    ) -> dict[str, float] | None:
        """By key, only the best `limit` if that is set. None at once while the model loads or is not to be had, and
        after `wait` seconds with no answer. Also None while a wanted key has no vectors yet, unless `partial`.
        """
        slots = None if among is None else [self._slots[key] for key in among if key in self._slots]
        if not self._slots or slots == []:
            return {} if self._shared.link and self._shared.link.child else None
        link = self._shared.wanted(self._tell)
        with anyio.move_on_after(wait):
            # A new session's shelf comes from the disk cache in a few milliseconds.
            while not partial and self.left and (slots is None or not self._waiting.keys().isdisjoint(slots)):
                if not link.child or self.left > _SMALL:
                    return None
                await link.news()
            question = self.number, self.pool, query[:_LONGEST], slots, link.dropped, limit
            if link.child and (found := await link.child.call("ask", *question)) is not None:
                return {self._keys[slot]: cosine for slot, cosine in found if slot in self._keys}
        return None

    def close(self) -> None:
        """Free what the child holds for it."""
        self._release(self._keys)
        self._slots, self._keys, self._texts, self._waiting = {}, {}, {}, {}
        self._shared.shelves.discard(self)

    @property
    def left(self) -> int:
        return len(self._waiting)

    def next_batch(self, size: int) -> list[tuple[int, tuple[str, ...]]]:
        """For the link, like the next two."""
        return [(slot, self._unpacked(slot)) for slot in islice(self._waiting, size)]

    def embedded(self, slots: Iterable[int]) -> None:
        for slot in slots:
            self._waiting.pop(slot, None)

    def forget_vectors(self) -> None:
        self._waiting = dict.fromkeys(self._keys)

    def _unpacked(self, slot: int) -> tuple[str, ...]:
        kept = self._texts[slot]
        return marshal.loads(zlib.decompress(kept, -11)) if isinstance(kept, bytes) else kept

    def _release(self, slots: Iterable[int]) -> None:
        if (link := self._shared.link) and link.child:
            link.dropped.extend(slots)
            link.nudge()
