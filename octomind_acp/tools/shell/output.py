"""Collects a command's output in bounded memory: a live feed for the user, and its start and end for the model."""

import codecs
import re
from collections.abc import Awaitable, Callable
from typing import TypeVar

import anyio.to_thread

from octomind_acp.core.redaction import Redactor, after_cut, before_cut
from octomind_acp.core.tasks import plain_task_group
from octomind_acp.core.tool import Progress
from octomind_acp.host.side_files import SideFiles

T = TypeVar("T")

# In characters. Errors and summaries come last, so the end gets the larger share.
HEAD, TAIL = 10_000, 20_000
LIVE_PIECE = 30_000  # the most in one update
LIVE_TOTAL = 250_000  # beyond this, only the end is shown
_LONGEST_FILE = 4_000_000  # beyond this, the side file has the start and the result has the end

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0  # seconds between updates, which grow rarer as a command goes on
_LONGEST_ESCAPE = 4096

# Control sequences, strings such as titles and links, then the short escapes of ECMA-48.
_ESCAPE = r"\x1b(?:\[[0-?]*[ -/]*[@-~]|[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)|[ -/]*[0-~])?"
_UNFINISHED_ESCAPE = r"\x1b(?:\[[0-?]*[ -/]*|(?P<string>[\]PX^_])[^\x07\x1b\n]*\x1b?|[ -/]*)\Z"


class TruncatedText:
    """Keeps the first `head` and last `tail` characters of a growing text."""

    def __init__(self, head: int, tail: int) -> None:
        self.length = 0
        self._head_size, self._tail_size = head, tail
        self._head = self._tail = ""

    def add(self, text: str) -> None:
        self.length += len(text)
        room = self._head_size - len(self._head)
        self._head += text[:room]
        self._tail = (self._tail + text[room:][-self._tail_size :])[-self._tail_size :]

    def text(self) -> str:
        if self.length == len(self._head) + len(self._tail):
            return self._head + self._tail
        head, tail = before_cut(self._head), after_cut(self._tail)
        return f"{head}\n[... {self.length - len(head) - len(tail):,} characters cut ...]\n{tail}"


class Stream:
    """Decodes the bytes of one pipe, and keeps the start and end of the text."""

    def __init__(self, show: Callable[[str], None], head: int = HEAD) -> None:
        self._show = show
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._unfinished = ""
        self._whole = TruncatedText(head, TAIL)

    def add(self, data: bytes, final: bool = False) -> None:
        if text := self._without_escapes(self._decoder.decode(data, final), final):
            self._whole.add(text)
            self._show(text)

    def text(self) -> str:
        return self._whole.text().rstrip("\n")

    def _without_escapes(self, text: str, final: bool) -> str:
        """Remove terminal escapes, since colour inside a key, as from grep, would hide it from redaction."""
        text, self._unfinished = self._unfinished + text, ""
        if "\x1b" not in text:
            return text
        unfinished = re.search(_UNFINISHED_ESCAPE, text[-_LONGEST_ESCAPE:])
        if unfinished and not (final and unfinished["string"]):  # a string that never ends was ordinary text
            text, self._unfinished = text.removesuffix(unfinished[0]), unfinished[0]
        return re.sub(_ESCAPE, "", text)


class Output:
    """Collects stdout and stderr into one live feed, without letting a slow editor slow the command.

    With no `progress` there is no feed. `tee` is given all the text as it comes.
    """

    def __init__(self, progress: Progress | None, tee: Callable[[str], None] = lambda _: None) -> None:
        self.stdout, self.stderr = Stream(self._queue), Stream(self._queue)
        self._progress, self._tee = progress, tee
        self._unsent = TruncatedText(0, LIVE_PIECE)
        self._has_output = anyio.Event()
        self._idle = anyio.CancelScope()

    async def add(self, data: bytes) -> None:
        self.stdout.add(data)

    def _queue(self, text: str) -> None:
        self._tee(text)
        if self._progress:
            self._unsent.add(text)
            self._has_output.set()

    async def show_during(self, work: Callable[[], Awaitable[T]]) -> T:
        """Feed the user while `work` runs, then send the end. Errors are raised as they are, not in a group."""
        try:
            async with plain_task_group() as tasks:
                if self._progress:
                    tasks.start_soon(self._feed, self._progress)
                result = await work()
                self._idle.cancel()
        finally:
            # On a cancel too: the text is handed over before the wait for the editor, which the cancel then ends.
            self.stdout.add(b"", final=True)
            self.stderr.add(b"", final=True)
            await self._send()
        return result

    async def _feed(self, progress: Progress) -> None:
        sent, pause = 0, 0.0
        while sent < LIVE_TOTAL:
            # Only the wait is interrupted when the command ends, so a piece that is on its way is never lost.
            with self._idle:
                await anyio.sleep(pause)
                await self._has_output.wait()
            if self._idle.cancel_called:
                return
            self._idle, self._has_output = anyio.CancelScope(), anyio.Event()
            sent += await self._send()
            pause = min(max(pause * 1.1, _FIRST_PAUSE), _LONGEST_PAUSE)
        await progress("\n[... too much output to show live; its end will follow ...]\n")

    async def _send(self) -> int:
        text, self._unsent = self._unsent.text(), TruncatedText(0, LIVE_PIECE)
        if text and self._progress:
            await self._progress(text)
        return len(text)


class OutputFile:
    """Saves the full output of a command in a side file, if its result is cut."""

    def __init__(self, files: SideFiles, redact: Redactor) -> None:
        self._files, self._redact = files, redact
        self._kept = bytearray()  # a list of tiny pieces would take many times the room
        self._length = 0

    def add(self, text: str) -> None:
        self._kept += text[: max(0, _LONGEST_FILE - self._length)].encode()
        self._length += len(text)

    async def note(self) -> str:
        """Save the output and say where it is. Return "" if the result holds all of it."""
        return await anyio.to_thread.run_sync(self._save) if self._length > HEAD + TAIL else ""

    def _save(self) -> str:
        text, what = self._kept.decode(), "The whole output is"
        if self._length > _LONGEST_FILE:
            text, what = before_cut(text), f"The first {_LONGEST_FILE:,} characters are"
        try:
            return f"[{what} in {self._files.save(self._redact(text))}; read it with view.]"
        except OSError as error:
            return f"[The whole output could not be saved: {error.strerror}.]"
