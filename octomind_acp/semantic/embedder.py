"""Compares texts by meaning. A child process holds the model and does all the arithmetic."""

import marshal
import zlib
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from inspect import ismethod
from itertools import count, islice
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple
from weakref import WeakMethod, WeakSet

import anyio

if TYPE_CHECKING:
    from octomind_acp.semantic.process import EmbedderProcess

# How an entry's texts make one cosine: the best, the mean of the best three, or that of their mean direction.
Pool = Literal["best", "top3", "centroid"]
# Returns the function that shows the user a notice, or None once its session is gone.
Listener = Callable[[], Callable[[str], None] | None]

_LONGEST = 1500  # characters; the model reads 256 tokens
_SMALL = 500  # entries; a query does not wait for more, and only a collection with more compresses its texts


class EmbedderConfig(NamedTuple):
    """Says which model to use, and in what environment its process runs."""

    model: str  # `[matcher] model`
    data_dir: Path
    env: Mapping[str, str]  # holds no keys


class _Shared:
    """Holds what the sessions with the same model settings have in common."""

    def __init__(self, source: EmbedderConfig, start: Callable[[Callable[[], Awaitable[None]]], None]) -> None:
        self.source, self._start = source, start
        self.collections: WeakSet[VectorCollection] = WeakSet()
        self.numbers = count()
        self.process: EmbedderProcess | None = None

    def request_process(self, listener: Listener) -> "EmbedderProcess":
        """Start the embedding process, or put off its idle exit."""
        if not self.process:
            from octomind_acp.semantic.process import EmbedderProcess  # saves a few ms when nothing is matched

            self.process = EmbedderProcess(*self.source, self.collections, self._start)
        self.process.request(listener)
        return self.process


class VectorCollection:
    """Holds texts by key, which the embedding process embeds in the background once `prepare` or `cosines` starts it.

    That process knows an entry by its slot, a number that is never used again, so a late answer cannot be misread.
    """

    def __init__(self, shared: _Shared, listener: Listener, pool: Pool) -> None:
        self._shared, self._listener, self.pool = shared, listener, pool
        self.number = next(shared.numbers)
        self._slots: dict[str, int] = {}
        self._keys: dict[int, str] = {}
        self._texts: dict[int, tuple[str, ...] | bytes] = {}  # kept, since the process may be restarted
        self._waiting: dict[int, None] = {}  # slots with no vectors, in order

    def put(self, key: str, texts: Sequence[str], compress: bool = False) -> None:
        """Add or replace an entry, without waiting. `compress` saves memory only if nothing else holds the texts."""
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
        self._shared.collections.add(self)
        if process := self._shared.process:
            process.wake()

    def drop(self, key: str) -> None:
        """Remove an entry if it is there, without waiting."""
        if (slot := self._slots.pop(key, None)) is not None:
            del self._keys[slot], self._texts[slot]
            self._waiting.pop(slot, None)
            self._release([slot])

    def prepare(self) -> None:
        """Have the texts embedded, without waiting for that."""
        if self._slots:
            self._shared.request_process(self._listener)

    @property
    def progress(self) -> tuple[int, int]:
        """How many entries have their vectors, and how many there are."""
        return len(self._slots) - self.left, len(self._slots)

    async def filled(self, progress: Callable[[int, int], None] | None = None) -> bool:
        """Wait, through a download too, until every text has its vector. Returns False if there is no model."""
        while (process := self._shared.request_process(self._listener)).busy:
            if progress:
                progress(*self.progress)
            if process.child and not self.left:
                return True
            await process.changed()
        return False

    async def cosines(
        self, query: str, wait: float, among: Collection[str] | None = None, limit: int = 0, partial: bool = False
    ) -> dict[str, float] | None:
        """Return the query's cosine with each entry by key, or with only the best `limit` if that is set.

        It returns None at once while the model is loading or unavailable, and after `wait` seconds with no answer.
        Unless `partial` is set, it also returns None while a wanted key has no vectors yet.
        """
        slots = None if among is None else [self._slots[key] for key in among if key in self._slots]
        if not self._slots or slots == []:
            return {} if self._shared.process and self._shared.process.child else None
        process = self._shared.request_process(self._listener)
        with anyio.move_on_after(wait):
            # A new session's collection comes from the disk cache in a few milliseconds.
            while not partial and self.left and (slots is None or not self._waiting.keys().isdisjoint(slots)):
                if not process.child or self.left > _SMALL:
                    return None
                await process.changed()
            request = self.number, self.pool, query[:_LONGEST], slots, process.dropped, limit
            if process.child and (found := await process.child.call("ask", *request)) is not None:
                return {self._keys[slot]: cosine for slot, cosine in found if slot in self._keys}
        return None

    def close(self) -> None:
        """Free what the embedding process holds for this collection."""
        self._release(self._keys)
        self._slots, self._keys, self._texts, self._waiting = {}, {}, {}, {}
        self._shared.collections.discard(self)

    @property
    def left(self) -> int:
        return len(self._waiting)

    def next_batch(self, size: int) -> list[tuple[int, tuple[str, ...]]]:
        """Return the next entries that have no vectors yet, with their slots."""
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
        if (process := self._shared.process) and process.child:
            process.dropped.extend(slots)
            process.wake()


class Embedders:
    """Gives each session an embedder. Sessions with the same settings share one embedding process."""

    def __init__(self, start: Callable[[Callable[[], Awaitable[None]]], None]) -> None:
        self._start = start  # runs work that is cancelled at exit
        self._known: list[_Shared] = []

    def get(self, source: EmbedderConfig, tell: Callable[[str], None]) -> "Embedder":
        """Return an embedder, which starts nothing until it is used.

        `tell` shows the user a notice, such as that of a download. If it is a method, its object is not kept alive,
        since the embedding process and shared indexes outlive a session.
        """
        shared = next((each for each in self._known if each.source == source), None)
        if not shared:
            self._known.append(shared := _Shared(source, self._start))
        return Embedder(shared, WeakMethod(tell) if ismethod(tell) else lambda: tell)


class Embedder:
    """A session's access to the embedding model."""

    def __init__(self, shared: _Shared, listener: Listener) -> None:
        self.source, self._shared, self._listener = shared.source, shared, listener

    def collection(self, pool: Pool) -> VectorCollection:
        """Make an empty collection of texts."""
        return VectorCollection(self._shared, self._listener, pool)

    @property
    def state(self) -> str:
        """The model's state in a few words for the user. It is "ready" only when nothing is left to embed."""
        if not (process := self._shared.process):
            return "off" if self.source.model.strip().lower() == "none" else "not started"
        if not process.child:
            return process.state
        left = sum(collection.left for collection in self._shared.collections)
        return f"indexing ({left:,} to go)" if left else "ready"

    @property
    def started(self) -> bool:
        """Whether the model runs or is loading, so that a query that it missed is worth repeating."""
        return bool(self._shared.process and self._shared.process.busy)

    @property
    def ready(self) -> bool:
        """Whether the embedding process runs and has its model loaded."""
        return bool(self._shared.process and self._shared.process.child)
