"""Posts a running command's lines in batches, and never faster than the model answers them."""

from collections.abc import Awaitable, Callable, Mapping

import anyio

from octomind_acp.core.redaction import before_cut
from octomind_acp.core.tasks import plain_task_group
from octomind_acp.host.process import Outcome
from octomind_acp.services.jobs import Jobs
from octomind_acp.tools.shell.jobs import conclusion
from octomind_acp.tools.shell.output import Output, Window

_LOOK_AGAIN = 0.25  # seconds


class Monitor:
    """A batch over `size` characters keeps its two ends."""

    def __init__(self, job_id: str, label: str, background: Jobs, interval: float, size: int) -> None:
        self._id, self._background, self._interval, self._size = job_id, background, interval, size
        self._heading = f"[Monitor {job_id}: {' '.join(label.split())}]"
        self._lines = self._empty()
        self._unended = ""  # a line waits for its end, or a key could be parted between two batches
        self._batches = 0

    async def follow(self, run: Callable[[Output, float], Awaitable[Outcome]], timeout: float) -> str:
        async with plain_task_group() as tasks:
            tasks.start_soon(self._post_batches)
            outcome = await run(Output(None, self._add), timeout)
            tasks.cancel_scope.cancel()
        return f"[Its {timeout:g} s are over]" if outcome.timed_out else conclusion(outcome, timeout)

    def unsent(self) -> str:
        return self._lines.text() + self._unended

    def details(self) -> Mapping[str, str]:
        return {"Batches": str(self._batches)}

    def _empty(self) -> Window:
        return Window(self._size // 4, self._size - self._size // 4)

    def _add(self, text: str) -> None:
        text = self._unended + text
        end = text.rfind("\n") + 1
        if len(text) - end > self._size:
            end = len(before_cut(text))
        self._lines.add(text[:end])
        self._unended = text[end:]

    async def _post_batches(self) -> None:
        while True:
            await anyio.sleep(self._interval)
            while self._background.behind(f"{self._id}/{self._batches}", "monitor"):
                await anyio.sleep(_LOOK_AGAIN)
            text, self._lines = self._lines.text().rstrip(), self._empty()
            if text:
                self._batches += 1
                self._background.post(f"{self._id}/{self._batches}", "monitor", f"{self._heading}\n{text}")
