"""Works through the queue: one process at a time, each range once, and only so many tries."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal

import anyio
from anyio.to_thread import run_sync
from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from octomind_acp.core.errors import TurnLimitError, UserError
from octomind_acp.core.messages import Message
from octomind_acp.features.memory.evidence import Transcript, transcribe
from octomind_acp.features.memory.evolution.evolution import Evolution
from octomind_acp.features.memory.extraction.asking import Asker
from octomind_acp.features.memory.extraction.extraction import Extraction
from octomind_acp.features.memory.extraction.merging import merge_one
from octomind_acp.features.memory.extraction.queue import Marker, Queue
from octomind_acp.features.memory.record import Memory
from octomind_acp.features.memory.surroundings import Surroundings
from octomind_acp.host.files import write_private
from octomind_acp.host.signatures import stamp

MOST_TRIES = 4  # of one range, counting those that an exit cut short
_MOST_SESSIONS, _MOST_RANGES = 3, 3  # that cost a call, for each start and for each session
_LOOK_EVERY = 0.25  # seconds between tries at the lock

_Say = Callable[[str], None]
_Report = Callable[[list[Memory]], None]


class _Progress(BaseModel):
    """Kept in the session's own folder, so that it outlasts the marker and is deleted with the session."""

    version: Literal[1] = 1
    learnt: int = 0  # the number of the last message that is dealt with
    tries: int = 0


class Worker:
    """`report` is given what was stored, `tell` other news, and `warn` why something was not stored."""

    def __init__(self, around: Surroundings, queue: Queue, report: _Report, tell: _Say, warn: _Say) -> None:
        self._around, self._queue, self._report, self._tell, self._warn = around, queue, report, tell, warn

    async def run(self, sessions: list[str], own_until: int) -> None:
        """Of the sessions that are open, only our own is learnt from, up to message `own_until`."""
        costly = 0
        async with self._around.hindsight.turn, self._alone():  # so that only one of a process polls for the lock
            for session in sessions:
                await anyio.lowlevel.checkpoint()  # hundreds may be open, and so be passed over without a wait
                try:
                    costly += await self._session(session, own_until)
                except (UserError, OSError) as error:
                    self._warn(f"Learning from session {session} was put off. {error}")
                    costly += 1
                if costly >= _MOST_SESSIONS:
                    return

    @asynccontextmanager
    async def _alone(self) -> AsyncIterator[None]:
        lock = FileLock(self._queue.folder / ".lock", mode=0o600)
        while not lock.is_locked:
            try:
                lock.acquire(blocking=False)
            except Timeout:
                await anyio.sleep(_LOOK_EVERY)
        try:
            yield
        finally:
            lock.release()

    async def _session(self, session: str, own_until: int) -> bool:
        """Whether it cost a call."""
        hindsight, path = self._around.hindsight, self._queue.path(session)
        log, marked = self._around.log_path.with_name(path.name), stamp(str(path))
        if not log.exists():
            path.unlink(missing_ok=True)
            return False
        is_open = hindsight.is_open(log)
        if (is_open and log != self._around.log_path) or not (marked and (marker := self._queue.marker(session))):
            return False
        messages = await run_sync(hindsight.messages, log, abandon_on_cancel=True)
        until, calls = own_until if is_open else max(messages, default=0), 0
        while log.exists() and (progress := _progress(log)).learnt < until:
            if calls == _MOST_RANGES:
                return True
            calls += await self._range(log, marker, messages, progress, until)
        if not (is_open or hindsight.is_open(log)) and stamp(str(path)) == marked:
            path.unlink()
        return calls > 0

    async def _range(
        self, log: Path, marker: Marker, messages: Mapping[int, Message], progress: _Progress, until: int
    ) -> bool:
        around = self._around
        transcript = await run_sync(transcribe, messages, progress.learnt, until, marker.verdicts, around.redact)
        if progress.tries >= MOST_TRIES:
            self._warn(f"Learning from part of session {log.stem} was given up after {MOST_TRIES} tries.")
        if progress.tries >= MOST_TRIES or not transcript.worth_a_call:
            _save(log, _Progress(learnt=transcript.last))
            return False
        _save(log, _Progress(learnt=progress.learnt, tries=progress.tries + 1))
        try:
            await self._learn(log, marker, transcript)
        except TurnLimitError:  # a spending limit is no fault of this range
            _save(log, progress)
            raise
        return True

    async def _learn(self, log: Path, marker: Marker, transcript: Transcript) -> None:
        around = replace(self._around, tag=lambda: marker.tag)
        store, ask = around.store(), Asker(around.hindsight, marker.model)
        orient = around.config.settings.supervisor.orientation.enabled
        extraction = Extraction(store, ask, transcript, log, orient)
        try:
            await extraction.run()
            _save(log, _Progress(learnt=transcript.last))
        finally:
            self._report(extraction.stored)
        try:
            await store.maintain()
            await merge_one(store, ask, extraction.stored)
            if news := await Evolution(around).grow(ask, extraction.stored + extraction.confirmed):
                self._tell(news)
        except UserError as error:
            self._warn(f"The upkeep of memories was cut short. {error}")


def _progress_path(log: Path) -> Path:
    return log.with_suffix(".files") / "learnt.json"


def _progress(log: Path) -> _Progress:
    with suppress(FileNotFoundError, ValidationError):  # starting again costs a call, and stores nothing twice
        return _Progress.model_validate_json(_progress_path(log).read_bytes())
    return _Progress()


def _save(log: Path, progress: _Progress) -> None:
    if log.exists():  # or a deleted session would get its folder back
        _progress_path(log).parent.mkdir(0o700, exist_ok=True)
        write_private(_progress_path(log), progress.model_dump_json().encode(), sync=False)
