"""The memories of one project and role, with the global ones. Each session has a store, and they share one stock."""

import os
from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple, TypeVar

import anyio
import anyio.to_thread

from octomind_acp.context import FeatureContext
from octomind_acp.core.errors import ToolError, UserError
from octomind_acp.core.redaction import Redactor
from octomind_acp.features.memory.record import Memory, timestamp
from octomind_acp.features.memory.store import archive, files
from octomind_acp.features.memory.store.format import SAVED
from octomind_acp.features.memory.store.places import GLOBAL, Place
from octomind_acp.features.memory.store.scan import Shelf, rescan, shelves_of
from octomind_acp.features.memory.store.secrets import holds_secret
from octomind_acp.host.watching import follow

_REMEMBERED = 64  # versions whose changes are kept
_MOST_WARNINGS = 5

T = TypeVar("T")


class _Scanned(NamedTuple):
    shelves: list[Shelf]
    everything: dict[str, Memory]
    records: dict[str, Memory]
    changed: set[str]
    faults: list[str]


class Stock:
    """What is on disk, read once for the whole process. It holds nothing of any session."""

    def __init__(self, place: Place) -> None:
        self.place = place
        self.records: Mapping[str, Memory] = {}  # by key, archived ones too; replaced and never changed
        self.everything: Mapping[str, Memory] = {}  # with the forgotten ones
        self.faults: Sequence[str] = ()  # of the files that cannot be read
        self.version = 0  # rises whenever `records` is replaced
        self.shelves = shelves_of(place)
        self._changes: deque[set[str]] = deque(maxlen=_REMEMBERED)
        self._reported: set[str] = set()
        self._turn = anyio.Lock(fast_acquire=True)
        self._watching = self._stirred = False

    def changed_since(self, version: int) -> Collection[str] | None:
        """The keys added, changed or removed since then. None when that was too long ago to say."""
        if (behind := self.version - version) > len(self._changes):
            return None
        return set().union(*list(self._changes)[len(self._changes) - behind :])

    def unreported(self) -> list[str]:
        """The faults that are new since this was last asked."""
        new = [fault for fault in self.faults if fault not in self._reported]
        self._reported = set(self.faults)
        return new

    async def load(self, ctx: FeatureContext, touched: Collection[str] = ()) -> None:
        """`ctx` runs the watcher, if one turns out to be needed."""
        async with self._turn:
            await self._catch_up(ctx, touched)

    async def _catch_up(self, ctx: FeatureContext, touched: Collection[str]) -> None:
        stirred, self._stirred = self._stirred, False
        stale = {
            shelf.folder
            for shelf in self.shelves
            if shelf.folder in touched or (stirred and shelf.large) or not shelf.is_current()
        }
        if not stale:
            return
        try:
            scanned = await anyio.to_thread.run_sync(self._scan, stale, abandon_on_cancel=True)
        except BaseException:
            self._stirred |= stirred
            raise
        self.shelves, self.everything, records, changed, self.faults = scanned
        if changed:
            self.records, self.version = records, self.version + 1
            self._changes.append(changed)
        if not self._watching and any(shelf.large for shelf in self.shelves):
            self._watching = True
            ctx.start(lambda: self._watch(ctx))

    def _scan(self, stale: Collection[str]) -> _Scanned:
        """Changes nothing, since it may be abandoned. Of a hot file and a cold one with one name, the hot stands."""
        shelves = [rescan(self.place.root, shelf) if shelf.folder in stale else shelf for shelf in self.shelves]
        everything = {memory.key: memory for shelf in shelves for memory in _memories(shelf)}
        old, new = (
            self.records,
            {key: each for key, each in everything.items() if not (each.forgotten and each.archived)},
        )
        changed = {key for key, memory in new.items() if old.get(key) is not memory} | (old.keys() - new.keys())
        faults = [each for shelf in shelves for each in shelf.found if isinstance(each, str) and each]
        return _Scanned(shelves, everything, new, changed, faults)

    async def _watch(self, ctx: FeatureContext) -> None:
        """A save in place leaves its folder's stamp alone, and a large folder has too many files to check each time."""

        def notify() -> None:
            if not self._stirred:
                self._stirred = True
                ctx.start(lambda: self.load(ctx))

        await follow(self.place.root, lambda: [Path(shelf.folder) for shelf in self.shelves], notify)


class Store:
    """Each change is on disk and in `records` when its call returns, and raises UserError if it cannot be made."""

    def __init__(self, stock: Stock, redact: Redactor, ctx: FeatureContext, decay_days: float) -> None:
        self.stock, self.place, self.redact = stock, stock.place, redact
        self._ctx, self._decay_days = ctx, decay_days

    @property
    def records(self) -> Mapping[str, Memory]:
        return self.stock.records

    @property
    def everything(self) -> Mapping[str, Memory]:
        return self.stock.everything

    def named(self, name: str) -> Memory:
        """By key or by id, or else by a part of an id that only one has. Raises UserError."""
        name = name.strip("`").removesuffix(".md")
        near = [memory for memory in self.everything.values() if name.lower() in memory.id.lower()]
        found = (
            [self.everything[name]] if name in self.everything else [each for each in near if each.id == name] or near
        )
        if not (name and found):
            raise UserError(f"There is no memory {name[:200]!r}.")
        if found[1:]:
            raise UserError(f"That fits {len(found)} memories, such as {', '.join(each.key for each in found[:3])}.")
        return found[0]

    async def load(self) -> None:
        """Take in what has changed on disk."""
        await self.stock.load(self._ctx)

    async def refresh(self) -> None:
        """Load, and tell the user of each file that has newly turned out unreadable."""
        await self.load()
        self._report()

    async def add(self, memory: Memory) -> Memory:
        """Returns it as stored. One that holds a secret is refused."""
        place, home = self.place, GLOBAL if memory.scope == "global" else self.place.homes[0]
        self._refuse_secrets(memory, Memory(""))
        new = replace(memory, created=memory.created or timestamp(), role=place.role, project=place.project)
        path = await self._write(lambda: files.create(place.root / home, new), [place.root / home])
        return self._get(f"{home}/{path.stem}")

    async def update(self, key: str, change: Callable[[Memory], Memory]) -> Memory | None:
        """`change` runs in a thread, on the record as it is on disk just then. None when the record has gone."""

        def checked(old: Memory) -> Memory:
            self._refuse_secrets(new := change(old), old)
            return new

        await self.refresh()
        if memory := self.records.get(key):
            path = Path(memory.path)
            await self._write(lambda: files.rewrite(self.place.root, _home(memory), path, checked), [path.parent])
        return self.records.get(key)

    async def archive(self, *keys: str) -> None:
        """Those that have gone, or are cold already, are passed over."""
        await self._shift(keys, lambda memory, home: None if memory.archived else _cold_folder(memory, home))

    async def forget(self, key: str) -> None:
        """Archive it, and keep it out of `records` until someone brings it back."""
        await self.archive(key)
        if memory := self.records.get(key):
            await self._write(lambda: self._note_dropped([memory]), ())
        await self.update(key, lambda memory: replace(memory, forgotten=True))

    async def promote(self, key: str) -> None:
        await self._shift([key], lambda memory, home: home if memory.archived else None)

    async def delete(self, *keys: str) -> None:
        """For good, with any archived copy. Only the user's own command may come to this."""
        await self.refresh()
        wanted = set(keys)
        doomed = [each for shelf in self.stock.shelves for each in _memories(shelf) if each.key in wanted]

        def unlink() -> None:
            self._note_dropped(doomed)
            for memory in doomed:
                Path(memory.path).unlink(missing_ok=True)

        await self._write(unlink, {Path(memory.path).parent for memory in doomed})
        await self._catalogue({_home(memory) for memory in doomed})

    async def maintain(self) -> list[Memory]:
        """Archive what has faded or is over a budget, and return it. Never for the request path."""
        await self.refresh()
        await self._catalogue(self.place.homes)
        cold = await anyio.to_thread.run_sync(
            archive.going_cold, self.records.values(), datetime.now(UTC), self._decay_days
        )
        await self.archive(*(memory.key for memory in cold))
        return cold

    async def maintain_quietly(self) -> None:
        """For when nobody waits."""
        try:
            await self.maintain()
        except UserError as error:
            self._ctx.warn(str(error))

    def _note_dropped(self, memories: Sequence[Memory]) -> None:
        from octomind_acp.features.memory.store.dropped import note_dropped  # recall does without its patterns

        for home in {_home(memory) for memory in memories}:
            rules = (each.content for each in memories if each.is_rule and _home(each) == home)
            note_dropped(self.place.root / home, rules)

    async def _shift(self, keys: Sequence[str], target: Callable[[Memory, Path], Path | None]) -> None:
        await self.refresh()
        memories = [self.everything[key] for key in dict.fromkeys(keys) if key in self.everything]
        moves = [(each, to) for each in memories if (to := target(each, self.place.root / _home(each)))]

        def move() -> None:
            for memory, folder in moves:
                if os.path.lexists(memory.path):  # another agent may have been quicker
                    files.move(Path(memory.path), folder)

        if moves:
            await self._catalogue(
                {_home(memory) for memory, _ in moves if memory.archived}
            )  # for one put there by hand
            await self._write(move, ())
            await self._catalogue({_home(memory) for memory, _ in moves})

    async def _catalogue(self, homes: Collection[str]) -> None:
        root = self.place.root

        def write() -> None:
            for home in homes:
                for path in archive.promoted(root / home):
                    with suppress(UserError, ToolError):  # a bad file is reported by the scan, and left alone
                        files.rewrite(root, home, path, archive.revived)
                cold = [shelf for shelf in self.stock.shelves if shelf.home == home][:-1]
                archive.write_catalog(root / home, (each for shelf in cold for each in _memories(rescan(root, shelf))))

        if homes := [home for home in homes if (root / home / files.ARCHIVE).is_dir()]:
            await self._write(write, [root / home for home in homes])

    async def _write(self, work: Callable[[], T], touched: Collection[Path]) -> T:
        def run() -> T:
            with files.locked(self.place.root):
                return work()

        result = await anyio.to_thread.run_sync(run)
        await self.stock.load(self._ctx, set(map(str, touched)))
        return result

    def _report(self) -> None:
        new = self.stock.unreported()
        for fault in new[:_MOST_WARNINGS]:
            self._ctx.warn(f"A memory was skipped. {fault}")
        if len(new) > _MOST_WARNINGS:
            self._ctx.warn(f"{len(new) - _MOST_WARNINGS} more memory files cannot be read.")

    def _refuse_secrets(self, new: Memory, old: Memory) -> None:
        for name in (*SAVED, "extra"):
            if (value := getattr(new, name)) != getattr(old, name):
                text = "\n".join(value) if isinstance(value, tuple) else str(value)
                if holds_secret(text, self.redact):
                    raise UserError("The memory was not stored: it seems to hold a key, a token or a password.")

    def _get(self, key: str) -> Memory:
        if key not in self.records:
            raise UserError(f"The memory {key} was removed as soon as it was stored.")
        return self.records[key]


def _memories(shelf: Shelf) -> list[Memory]:
    return [each for each in shelf.found if isinstance(each, Memory)]


def _home(memory: Memory) -> str:
    return memory.key.rpartition("/")[0]


def _cold_folder(memory: Memory, home: Path) -> Path:
    return home / files.ARCHIVE / memory.memory_type
