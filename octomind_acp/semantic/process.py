"""Manages the embedding process: downloads the model, starts it, restarts it after a crash, and ends it when idle."""

import json
import math
import os
import signal
import subprocess
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any, Protocol

import anyio
from anyio.abc import Process
from anyio.streams.buffered import BufferedByteReceiveStream

from octomind_acp.core.errors import UserError
from octomind_acp.core.tasks import plain_task_group
from octomind_acp.host.installation import require_same_version
from octomind_acp.host.process_reaper import CREATION_FLAGS, start_in_job
from octomind_acp.semantic.model import CANNOT_RUN, HOW_TO_DOWNLOAD, Files, Model, can_run, named_model

IDLE = 300.0  # seconds
_START_DELAY = 0.1  # seconds before the start, so that the prompt that asked for it has the processor to itself
_RETRY = 900  # seconds before a failed download is tried again
_MAX_STARTS = 3  # attempts in a row that may crash
_BATCH = 64  # entries
_PIPE_ERRORS = (OSError, anyio.BrokenResourceError, anyio.ClosedResourceError, anyio.IncompleteRead)
_HUB_TOKENS = ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN")
_CHILD_ENV = {
    "ORT_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
    "TOKENIZERS_PARALLELISM": "false",
    "OPENBLAS_NUM_THREADS": "1",
}
# glibc otherwise keeps what loading and long texts free.
_SERVING_ENV = {"MALLOC_MMAP_THRESHOLD_": "1000000", "MALLOC_TRIM_THRESHOLD_": "4000000"}


class _Collection(Protocol):
    """The part of a vector collection through which its texts are embedded."""

    @property
    def number(self) -> int: ...
    @property
    def pool(self) -> str: ...
    @property
    def left(self) -> int: ...
    def next_batch(self, size: int) -> list[tuple[int, tuple[str, ...]]]: ...
    def embedded(self, slots: Iterable[int]) -> None: ...
    def forget_vectors(self) -> None: ...


class _Child:
    """Exchanges requests and answers with a child process, a line of JSON each. Answer 0 is to its command line."""

    def __init__(self, process: Process) -> None:
        assert process.stdin and process.stdout
        self._input, self._output = process.stdin, BufferedByteReceiveStream(process.stdout)
        self._job = start_in_job(process.pid)
        self._numbers = count(1)
        self._waiting: dict[int, Callable[[Any], None]] = {}

    async def started(self) -> None:
        if fault := (await self._read())[1]:
            raise UserError(fault)

    async def listen(self) -> None:
        while True:
            number, answer = await self._read()
            if deliver := self._waiting.get(number):
                deliver(answer)

    async def call(self, method: str, *arguments: object) -> Any:
        """Send a request and return its answer, or None if the child has ended."""
        number, answers, answered = next(self._numbers), [None], anyio.Event()

        def deliver(answer: Any) -> None:
            answers[0] = answer
            answered.set()

        self._waiting[number] = deliver
        try:
            with suppress(*_PIPE_ERRORS):
                await self._input.send(json.dumps([number, method, *arguments]).encode() + b"\n")
                await answered.wait()
            return answers[0]
        finally:
            del self._waiting[number]

    def abandon(self) -> None:
        for deliver in self._waiting.values():
            deliver(None)

    async def _read(self) -> Any:
        return json.loads(await self._output.receive_until(b"\n", 2**28))


@asynccontextmanager
async def _running(env: Mapping[str, str], *arguments: str | Path) -> AsyncIterator[_Child]:
    """Start a child, and yield it once it has done what its arguments ask. It cannot import the project's code."""
    require_same_version(module := "octomind_acp.semantic.child")
    process = await anyio.open_process(
        [sys.executable, "-E", "-P", "-m", module, *arguments],
        stderr=subprocess.DEVNULL,
        cwd=Path(sys.executable).anchor,
        env={name: value for name, value in env.items() if name not in _HUB_TOKENS} | _CHILD_ENV,
        start_new_session=True,
        creationflags=CREATION_FLAGS,
    )
    child = _Child(process)
    try:
        await child.started()
        yield child
    finally:
        child.abandon()
        if process.returncode is None:
            # Not `process.kill`, which may reap the child before asyncio does, and asyncio then prints a warning.
            with suppress(OSError):
                os.kill(process.pid, getattr(signal, "SIGKILL", signal.SIGTERM))
        with anyio.CancelScope(shield=True):
            await process.aclose()


class EmbedderProcess:
    """Runs the embedding process on demand. It sends one batch at a time, so a small collection can go first."""

    def __init__(
        self,
        setting: str,
        data_dir: Path,
        env: Mapping[str, str],
        collections: Iterable[_Collection],
        start: Callable[[Callable[[], Awaitable[None]]], None],
    ) -> None:
        self._setting, self._data_dir, self._env = setting, data_dir, env
        self._collections, self._start = collections, start
        self.child: _Child | None = None
        self.busy = False  # from the request for a child until its end
        self.state = "not started"
        self.dropped: list[int] = []  # slots that the child may still hold
        self._listener: Callable[[], Callable[[str], None] | None] = lambda: None
        self._told: set[str] = set()
        self._not_before = -math.inf
        self._work, self._changed = anyio.Event(), anyio.Event()

    def request(self, listener: Callable[[], Callable[[str], None] | None]) -> None:
        """Start the child, or put off its idle exit. Notices go to the latest session that asked."""
        if listener():  # a shared index may still have that of a closed session
            self._listener = listener
        self.wake()
        if self.busy or anyio.current_time() < self._not_before:
            return
        try:
            model = named_model(self._setting, self._env)
        except UserError as error:
            self._give_up(str(error))
            return
        if model is None:
            self.state, self._not_before = "off", math.inf
        elif model.offline and not model.files():
            self.state, self._not_before = "words only (offline)", anyio.current_time() + _RETRY
        elif not can_run():
            self._give_up(CANNOT_RUN)
        else:
            self.busy, self.state = True, "loading"
            self._start(lambda: self._run(model))

    def wake(self) -> None:
        self._work.set()

    async def changed(self) -> None:
        """Wait until the child has started, done a batch or ended."""
        await self._changed.wait()

    def _notify_changed(self) -> None:
        self._changed.set()
        self._changed = anyio.Event()

    async def _run(self, model: Model) -> None:
        try:
            await anyio.sleep(_START_DELAY)
            if files := model.files() or await self._download(model):
                await self._keep_serving(model, files)
        finally:
            self.busy = False
            self._notify_changed()

    async def _download(self, model: Model) -> Files | None:
        self.state = "downloading"
        advice = (
            f"Words alone serve meanwhile. If this run ends first, {HOW_TO_DOWNLOAD}. "
            'To do without it, set model = "none" under [matcher].'
        )
        self._tell_once("download", f"Downloading {model.name} in the background, to match by meaning. {advice}")
        cause = "it has no ONNX weights with a tokenizer"
        try:
            async with _running(model.env, "download", model.name, model.revision, model.hub_cache):
                if files := model.files():
                    return files
        except (UserError, *_PIPE_ERRORS) as error:
            cause = _cause(error)
        self._give_up(f"{model.name} could not be downloaded: {cause}", _RETRY)
        return None

    async def _keep_serving(self, model: Model, files: Files) -> None:
        for _ in range(_MAX_STARTS):
            self.state = "loading"
            try:
                await self._serve(files)
            except (UserError, *_PIPE_ERRORS) as error:
                cause = _cause(error)
            else:
                self.state = "asleep"
                return
        self._give_up(f"{model.name} could not be run: {cause}")

    async def _serve(self, files: Files) -> None:
        env, cache = self._env, self._data_dir.absolute() / "cache"
        if not files.repacked.is_dir():
            with suppress(UserError, *_PIPE_ERRORS):  # the original serves too, in more memory
                async with _running(env, "repack", files.folder, files.repacked):
                    pass
        env = {**env, **_SERVING_ENV}
        async with _running(env, "serve", files.folder, files.repacked, files.revision, cache) as child:
            try:
                self.child = child
                async with plain_task_group() as tasks:
                    tasks.start_soon(child.listen)
                    await self._feed(child)
                    tasks.cancel_scope.cancel()
            finally:
                # A request that comes while the child is ending finds `busy` set. The next request starts another.
                self.child = None
                self.dropped.clear()
                for collection in self._collections:
                    collection.forget_vectors()

    async def _feed(self, child: _Child) -> None:
        """Send the child what is to be dropped or embedded, and return once it has been idle for a while."""
        size = _BATCH
        while True:
            self._work = anyio.Event()
            self._notify_changed()
            if dropped := self.dropped[:10_000]:
                await child.call("drop", dropped)
                del self.dropped[: len(dropped)]
            elif collection := min(
                (each for each in self._collections if each.left), key=lambda each: each.left, default=None
            ):
                batch = collection.next_batch(size)
                done = await child.call("put", collection.number, collection.pool, batch)
                if done is None:
                    raise anyio.BrokenResourceError
                collection.embedded(slot for slot, _ in batch[:done])
                # The child takes what it can in a short time, and the rest would only be sent again.
                size = min(_BATCH, 2 * (size if done == len(batch) else done))
            else:
                with anyio.move_on_after(IDLE) as idle:
                    await self._work.wait()
                if idle.cancelled_caught:
                    return

    def _give_up(self, cause: str, pause: float = math.inf) -> None:
        self.state, self._not_before = f"words only ({cause})", anyio.current_time() + pause
        self._tell_once("failure", f"{cause}. Matching uses words alone.")

    def _tell_once(self, topic: str, text: str) -> None:
        if (tell := self._listener()) and topic not in self._told:
            self._told.add(topic)
            tell(text)


def _cause(error: Exception) -> str:
    return str(error) if isinstance(error, UserError) else "its process ended"
