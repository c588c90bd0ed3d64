"""Tells when files change, through one watcher that the whole process shares. It never watches recursively."""

import asyncio
import os
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, suppress
from itertools import chain, repeat
from pathlib import Path
from typing import NamedTuple

import anyio

_START_AFTER = 0.15  # seconds, in which a cold start sends its first request
# watchfiles cannot wait for an event, only poll for one. This many seconds between polls trades CPU for delay.
_PAUSE = 0.08


async def watch_paths(root: Path, paths: Callable[[], Iterable[Path]], on_change: Callable[[], None]) -> None:
    """Until cancelled, call `on_change` when one of `paths`, or an entry directly in one, may have changed.

    The paths lie under `root`, need not exist, and are asked for anew after each change. The first call comes once
    watching has begun. If the system cannot watch, calls stop quietly, so check for yourself where it matters.
    """
    await anyio.sleep(_START_AFTER)
    loop, changed = asyncio.get_running_loop(), asyncio.Event()

    def wake() -> None:
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(changed.set)

    try:
        while True:
            _WATCHER.subscribe(wake, _Subscription(root, frozenset(paths())))
            await changed.wait()
            changed.clear()
            on_change()
    finally:
        _WATCHER.unsubscribe(wake)


class _Subscription(NamedTuple):
    """The paths that one caller watches."""

    root: Path
    paths: frozenset[Path]


class _Coverage(NamedTuple):
    """The real paths that serve a subscription, as the disk is now."""

    steps: frozenset[str]  # every entry on the way from the root, since any of them may come or go
    ends: frozenset[str]  # the folders among the paths
    folders: frozenset[str]  # what has to be watched to see both


def _cover(subscription: _Subscription) -> _Coverage:
    root, real = subscription.root, os.path.realpath
    ways = {step for path in subscription.paths for step in (path, *path.parents) if root in step.parents}
    steps = frozenset(os.path.join(real(step.parent), step.name) for step in ways)
    ends = frozenset(filter(os.path.isdir, map(real, subscription.paths)))
    return _Coverage(steps, ends, ends.union(filter(os.path.isdir, map(os.path.dirname, steps))))


_Wake = Callable[[], None]
_Subscribers = dict[_Wake, _Subscription]
_Covered = dict[_Subscription, _Coverage]
_Changes = set[str] | None  # the paths that have changed, or None when the watch has to be set up again


class _Watcher:
    """Watches for all subscribers in one thread, since Linux allows a user only 128 inotify instances."""

    def __init__(self) -> None:
        self._subscribers: _Subscribers = {}  # replaced and never changed, since the thread reads it
        self._stop: threading.Event | None = None

    def subscribe(self, wake: _Wake, subscription: _Subscription) -> None:
        if self._subscribers.get(wake) != subscription:
            self._subscribers = {**self._subscribers, wake: subscription}
        if self._stop is None:
            self._stop = threading.Event()
            with suppress(RuntimeError):  # no thread is to be had
                threading.Thread(target=self._run, args=(self._stop,), name="watcher").start()

    def unsubscribe(self, wake: _Wake) -> None:
        self._subscribers = {other: each for other, each in self._subscribers.items() if other is not wake}
        if self._stop and not self._subscribers:
            self._stop.set()
            self._stop = None

    def _run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            subscribers = self._subscribers
            covered = {subscription: _cover(subscription) for subscription in set(subscribers.values())}
            with closing(_watch({folder for coverage in covered.values() for folder in coverage.folders})) as changes:
                first = next(changes)  # the watch begins here
                # A folder made while the watch was being set up is not in it.
                if covered == {subscription: _cover(subscription) for subscription in covered}:
                    self._serve(stop, chain([first], changes), covered, subscribers)

    def _serve(
        self, stop: threading.Event, changes: Iterator[_Changes], covered: _Covered, subscribers: _Subscribers
    ) -> None:
        """Deliver changes until the watch must be set up again. A second session in a project shares it."""
        notified: _Subscribers = {}
        while covered.keys() == set(subscribers.values()):
            for wake, _ in subscribers.items() - notified.items():
                wake()  # for what happened while nothing was watching for it
            notified = subscribers
            while subscribers is self._subscribers:
                if stop.wait(_PAUSE) or not _deliver(next(changes), covered, subscribers):
                    return
            subscribers = self._subscribers


def _watch(folders: set[str]) -> Generator[_Changes, None, None]:
    """Yield at once what has changed since the last poll. Where the system cannot watch, nothing ever changes."""
    started = False
    with suppress(ImportError, OSError, RuntimeError, ValueError):
        import watchfiles  # 12 ms and 2 MB

        # It sleeps where it cannot be interrupted, which would hold up our exit, so the caller does the waiting.
        polls = watchfiles.watch(
            *folders,
            watch_filter=None,
            debounce=20,
            step=1,
            rust_timeout=1,
            yield_on_timeout=True,
            debug=False,
            force_polling=False,
            recursive=False,
            ignore_permission_denied=True,
        )
        with closing(polls):
            for events in polls:
                started = True
                yield {path for _, path in events}
    # A watch that had started fails for a file name that is not UTF-8, for example.
    yield from repeat(None if started else set())


def _deliver(paths: _Changes, covered: _Covered, subscribers: _Subscribers) -> bool:
    """Wake the subscribers whom the changed paths concern. Return False if the watch must be set up again."""
    if paths is None:
        return False
    if not paths:
        return True
    parents = set(map(os.path.dirname, paths))
    for wake, subscription in subscribers.items():
        coverage = covered[subscription]
        if not (coverage.steps.isdisjoint(paths) and coverage.folders.isdisjoint(paths)):
            return False
        if not coverage.ends.isdisjoint(parents):
            wake()
    return True


_WATCHER = _Watcher()
