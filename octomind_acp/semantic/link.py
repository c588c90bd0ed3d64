"""The life of the embedding child: fetch the model, start, feed, restart after a crash, and end when idle."""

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
from typing import TYPE_CHECKING, Any

import anyio
from anyio.abc import Process
from anyio.streams.buffered import BufferedByteReceiveStream

from octomind_acp.core.errors import UserError
from octomind_acp.core.tasks import plain_task_group
from octomind_acp.host.installation import require_same_version
from octomind_acp.host.process_reaper import CREATION_FLAGS, start_in_job
from octomind_acp.semantic.model import CANNOT_RUN, HOW_TO_DOWNLOAD, Files, Model, can_run, named_model

if TYPE_CHECKING:
    from octomind_acp.semantic.embedder import Shelf, Source

IDLE = 300.0  # seconds
_GIVE_WAY = 0.1  # seconds before the start, so that the prompt which wanted a child need not share a core with it
_RETRY = 900  # seconds before a failed download is tried again
_STARTS = 3  # that may end in a crash, one after the other
_BATCH = 64  # entries
_GONE = (OSError, anyio.BrokenResourceError, anyio.ClosedResourceError, anyio.IncompleteRead)
_TOKENS = ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN")
_CHILD_ENV = {
    "ORT_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
    "TOKENIZERS_PARALLELISM": "false",
    "OPENBLAS_NUM_THREADS": "1",
}
# glibc otherwise keeps what loading and long texts free.
_SERVING_ENV = {"MALLOC_MMAP_THRESHOLD_": "1000000", "MALLOC_TRIM_THRESHOLD_": "4000000"}


class _Child:
    """Requests and their answers, a line of JSON each. Number 0 answers the command line."""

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

    async def call(self, verb: str, *arguments: object) -> Any:
        """None when the child has gone."""
        number, answers, answered = next(self._numbers), [None], anyio.Event()

        def deliver(answer: Any) -> None:
            answers[0] = answer
            answered.set()

        self._waiting[number] = deliver
        try:
            with suppress(*_GONE):
                await self._input.send(json.dumps([number, verb, *arguments]).encode() + b"\n")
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
    """A child that has done what its arguments ask. Nothing of the project is on its import path."""
    require_same_version(module := "octomind_acp.semantic.child")
    process = await anyio.open_process(
        [sys.executable, "-E", "-P", "-m", module, *arguments],
        stderr=subprocess.DEVNULL,
        cwd=Path(sys.executable).anchor,
        env={name: value for name, value in env.items() if name not in _TOKENS} | _CHILD_ENV,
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


class Link:
    """Only one batch is with the child at a time, so the texts wait here and a small shelf can go first."""

    def __init__(
        self, source: "Source", shelves: Iterable["Shelf"], start: Callable[[Callable[[], Awaitable[None]]], None]
    ) -> None:
        self._source, self._shelves, self._start = source, shelves, start
        self.child: _Child | None = None
        self.busy = False  # from the wish for a child to its end
        self.state = "not started"
        self.dropped: list[int] = []  # slots that the child may still hold
        self._tell: Callable[[str], None] | None = None
        self._told: set[str] = set()
        self._not_before = -math.inf
        self._work, self._news = anyio.Event(), anyio.Event()

    def want(self, tell: Callable[[str], None]) -> None:
        """Start the child, or put off its idle exit."""
        self._tell = tell
        self.nudge()
        if self.busy or anyio.current_time() < self._not_before:
            return
        try:
            model = named_model(self._source.model, self._source.env)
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

    def nudge(self) -> None:
        self._work.set()

    async def news(self) -> None:
        """Wait until the child has started, done a batch or ended."""
        await self._news.wait()

    def _announce(self) -> None:
        self._news.set()
        self._news = anyio.Event()

    async def _run(self, model: Model) -> None:
        try:
            await anyio.sleep(_GIVE_WAY)
            if files := model.files() or await self._download(model):
                await self._keep_serving(model, files)
        finally:
            self.busy = False
            self._announce()

    async def _download(self, model: Model) -> Files | None:
        self.state = "downloading"
        advice = (
            f"Words alone serve meanwhile. If this run ends first, {HOW_TO_DOWNLOAD}. "
            'To do without it, set model = "none" under [matcher].'
        )
        self._say("download", f"Downloading {model.name} in the background, to match by meaning. {advice}")
        cause = "it has no ONNX weights with a tokenizer"
        try:
            async with _running(model.env, "download", model.name, model.revision, model.hub_cache):
                if files := model.files():
                    return files
        except (UserError, *_GONE) as error:
            cause = _cause(error)
        self._give_up(f"{model.name} could not be downloaded: {cause}", _RETRY)
        return None

    async def _keep_serving(self, model: Model, files: Files) -> None:
        for _ in range(_STARTS):
            self.state = "loading"
            try:
                await self._serve(files)
            except (UserError, *_GONE) as error:
                cause = _cause(error)
            else:
                self.state = "asleep"
                return
        self._give_up(f"{model.name} could not be run: {cause}")

    async def _serve(self, files: Files) -> None:
        env, cache = self._source.env, self._source.data_dir.absolute() / "cache"
        if not files.repacked.is_dir():
            with suppress(UserError, *_GONE):  # the original serves too, in more memory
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
                # A wish that comes while the child is being ended finds it busy, and the next one starts another.
                self.child = None
                self.dropped.clear()
                for shelf in self._shelves:
                    shelf.forget_vectors()

    async def _feed(self, child: _Child) -> None:
        """Returns when nothing was wanted for a while."""
        size = _BATCH
        while True:
            self._work = anyio.Event()
            self._announce()
            if dropped := self.dropped[:10_000]:
                await child.call("drop", dropped)
                del self.dropped[: len(dropped)]
            elif shelf := min((each for each in self._shelves if each.left), key=lambda each: each.left, default=None):
                batch = shelf.next_batch(size)
                done = await child.call("put", shelf.number, shelf.pool, batch)
                if done is None:
                    raise anyio.BrokenResourceError
                shelf.embedded(slot for slot, _ in batch[:done])
                # The child takes what it can in a short time, and the rest would only be sent again.
                size = min(_BATCH, 2 * (size if done == len(batch) else done))
            else:
                with anyio.move_on_after(IDLE) as idle:
                    await self._work.wait()
                if idle.cancelled_caught:
                    return

    def _give_up(self, cause: str, pause: float = math.inf) -> None:
        self.state, self._not_before = f"words only ({cause})", anyio.current_time() + pause
        self._say("failure", f"{cause}. Matching uses words alone.")

    def _say(self, topic: str, text: str) -> None:
        if self._tell and topic not in self._told:
            self._told.add(topic)
            self._tell(text)


def _cause(error: Exception) -> str:
    return str(error) if isinstance(error, UserError) else "its process ended"
