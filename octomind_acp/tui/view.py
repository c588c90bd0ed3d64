"""One session as it appears in the terminal."""

from collections.abc import Collection, Sequence
from typing import Literal

import anyio

from octomind_acp.core.codec import Json
from octomind_acp.core.events import Delegated, Event
from octomind_acp.core.interfaces import Approval, Elicited
from octomind_acp.core.messages import ToolCall
from octomind_acp.core.tool import Access, ToolCard
from octomind_acp.tui.forms import Form
from octomind_acp.tui.page import Call, Page
from octomind_acp.tui.transcript import Transcript

_APPROVALS: dict[str, Approval] = {"y": "once", "a": "always", "n": "no"}


class View:
    """The Frontend of a terminal session, or with a `guest` that of the specialist with this title."""

    def __init__(self, page: Page, guest: str = "") -> None:
        self.page, self._guest = page, guest
        self.transcript = Transcript(page, guest)
        self._asking = page.prompt.asking

    def emit(self, event: Event) -> None:
        self.transcript.show(event)

    async def drain(self) -> None:
        await anyio.lowlevel.checkpoint()

    def child(self, run: Delegated) -> "View":
        return View(self.page, run.title)

    def say(self, text: str) -> None:
        self.page.note(text, "")

    async def approve(self, call: ToolCall, card: ToolCard, access: Access, always: str | None) -> Approval:
        choices = {"y": "Allow", **({"a": always} if always else {}), "n": "Reject"}
        async with self._asking.turn:
            shown = self.page.calls.setdefault(call.id, Call(call.name))
            self.page.put_question(call.id, card, access)
            return _APPROVALS[await self._asking.ask(f"Allow {shown.name}?", choices)]

    @property
    def can_ask(self) -> bool:
        """A specialist's questions go in its report, to the one who knows the conversation."""
        return not self._guest

    async def ask(self, question: str, options: Sequence[str]) -> str | None:
        async with self._asking.turn:
            return await Form(self.page).line(question, options) or None

    @property
    def elicits(self) -> Collection[str]:
        return ("form", "url")

    async def elicit(self, question: Json) -> Elicited:
        async with self._asking.turn:
            return await Form(self.page).put(question)

    def elicitation_ended(self, elicitation_id: str) -> None:
        """A link is only printed, so there is nothing to close."""

    def files(self, setting: Literal["auto", "editor", "disk"]) -> None:
        """A terminal has no buffers."""
