"""Tells when files change, through one watcher that the whole process shares. It never watches recursively."""

import asyncio
import os
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import anyio

if TYPE_CHECKING:
    from watchfiles._rust_notify import RustNotify

_START_AFTER = 0.15  # seconds, in which a cold start sends its first request
# watchfiles cannot wait for an event, only look for one. This many seconds between looks trades CPU for delay.
_PAUSE = 0.08


async def follow(root: Path, paths: Callable[[], Iterable[Path]], on_change: Callable[[], None]) -> None:
    """Until cancelled, call `on_change` when one of `paths`, or an entry directly in one, may have changed.

    The paths lie under `root`, need not exist, and are asked for anew after each change. The first call comes once
    watching has begun. If the system cannot watch, calls stop quietly, so check for yourself where it matters.
    """
    await anyio.sleep(_START_AFTER)
    loop, news = asyncio.get_running_loop(), asyncio.Event()

    def wake() -> None:
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(news.set)

    try:
        while True:
            _WATCHER.subscribe(wake, _Interest(root, frozenset(paths())))
            await news.wait()
            news.clear()
            on_change()
    finally:
        _WATCHER.unsubscribe(wake)


class _Interest(NamedTuple):
    root: Path
    paths: frozenset[Path]


class _Coverage(NamedTuple):
    """An interest as the disk is now, in real paths."""

    steps: frozenset[str]  # every entry on the way from the root, since any of them may come or go
    ends: frozenset[str]  # the folders among the paths
    folders: frozenset[str]  # what has to be watched to see both


def _cover(interest: _Interest) -> _Coverage:
    root, real = interest.root, os.path.realpath
    ways = {step for path in interest.paths for step in (path, *path.parents) if root in step.parents}
    steps = frozenset(os.path.join(real(step.parent), step.name) for step in ways)
    ends = frozenset(filter(os.path.isdir, map(real, interest.paths)))
    return _Coverage(steps, ends, ends.union(filter(os.path.isdir, map(os.path.dirname, steps))))


_Wake = Callable[[], None]


class _Watcher:
    """Has a thread while it has subscribers. One is shared since Linux allows a user only 128 inotify instances."""

    def __init__(self) -> None:
        self._interests: dict[_Wake, _Interest] = {}  # replaced and never changed, since the thread reads it
        self._stop: threading.Event | None = None

    def subscribe(self, wake: _Wake, interest: _Interest) -> None:
        if self._interests.get(wake) != interest:
            self._interests = {**self._interests, wake: interest}
        if self._stop is None:
            self._stop = threading.Event()
            with suppress(RuntimeError):  # no thread is to be had
                threading.Thread(target=self._run, args=(self._stop,), name="watcher").start()

    def unsubscribe(self, wake: _Wake) -> None:
        self._interests = {other: interest for other, interest in self._interests.items() if other is not wake}
        if self._stop and not self._interests:
            self._stop.set()
            self._stop = None

    def _run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            interests = self._interests
            covered = {interest: _cover(interest) for interest in set(interests.values())}
            notifier = _open({folder for coverage in covered.values() for folder in coverage.folders})
            try:
                # A folder made while the watch was being set up is not in it.
                if covered == {interest: _cover(interest) for interest in covered}:
                    self._serve(stop, notifier, covered, interests)
            finally:
                if notifier:
                    notifier.close()

    def _serve(
        self,
        stop: threading.Event,
        notifier: "RustNotify | None",
        covered: dict[_Interest, _Coverage],
        interests: dict[_Wake, _Interest],
    ) -> None:
        """Until the watch has to be set up again. One more session in a watched project disturbs no other."""
        greeted: dict[_Wake, _Interest] = {}
        while covered.keys() == set(interests.values()):
            for wake, _ in interests.items() - greeted.items():
                wake()  # for what happened while nothing was watching for it
            greeted = interests
            while interests is self._interests:
                if stop.wait(_PAUSE) or (notifier and not _deliver(notifier, covered, interests)):
                    return
            interests = self._interests


def _open(folders: set[str]) -> "RustNotify | None":
    try:
        # 12 ms and 2 MB. Its `watch` sleeps where it cannot be interrupted, which would hold up our exit.
        from watchfiles._rust_notify import RustNotify

        return RustNotify(list(folders), False, False, 0, recursive=False, ignore_permission_denied=True)
    except (ImportError, OSError, RuntimeError, ValueError):
        return None


def _deliver(notifier: "RustNotify", covered: dict[_Interest, _Coverage], interests: dict[_Wake, _Interest]) -> bool:
    """Wake those whom the latest events concern. False when the watch has to be set up again."""
    try:
        events = notifier.watch(debounce_ms=20, step_ms=1, timeout_ms=1, stop_event=None)
    except (OSError, RuntimeError):  # as for a file name that is not UTF-8
        return False
    if isinstance(events, str):
        return True
    paths = {path for _, path in events}
    parents = set(map(os.path.dirname, paths))
    for wake, interest in interests.items():
        coverage = covered[interest]
        if not (coverage.steps.isdisjoint(paths) and coverage.folders.isdisjoint(paths)):
            return False
        if not coverage.ends.isdisjoint(parents):
            wake()
    return True


_WATCHER = _Watcher()
