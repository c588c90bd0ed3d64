"""One run of the kit: the agent's processes, the sessions made so far, and the steps that checks share."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from anyio.abc import TaskGroup

from octomind_acp.conformance.client import Client
from octomind_acp.conformance.judge import Judge
from octomind_acp.conformance.link import Link
from octomind_acp.conformance.transcript import CONTENT, Exchange, Frame, dig, of_kind
from octomind_acp.conformance.verdicts import Failed, Skipped, Unmet, expect, need, reason_of, succeeded
from octomind_acp.core.codec import Json
from octomind_acp.core.version import VERSION

START_SECONDS = 12.0
BRIEF_SECONDS = 5.0  # for what takes no work: a refusal, an exit
FIRST_WORD_SECONDS, TURN_SECONDS = 20.0, 90.0
AUTH_REQUIRED = -32000
UNKNOWN_METHOD = "_conformance/unknown"
CLIENT_INFO = {"name": "octomind-conformance", "version": VERSION}
NOTES, GREETING = "notes.txt", "Reply with the one word: marmalade"


class Visit:
    """`link` is the process that checks talk to, and `judged` are those whose every frame is held to the protocol."""

    link: Link
    hello: Frame

    def __init__(self, command: Sequence[str], judge: Judge, folder: Path, tasks: TaskGroup) -> None:
        self.judge, self.folder = judge, folder
        self._command, self._tasks = command, tasks
        self.client = Client(folder)
        self.judged: list[Link] = []
        self.sessions: list[str] = []  # those that the kit made and has not deleted
        self.opened: Frame | None = None  # the reply to the first session/new
        self.greeting: Exchange | None = None  # the first turn
        self.turns: dict[str, Exchange] = {}  # for the checks that follow up on an earlier one
        self.no_session = "No session could be made."
        self.no_model = ""
        self._started: list[Link] = []
        (folder / NOTES).write_text("The parser is finished.\n", "utf-8")

    @property
    def heard(self) -> list[Frame]:
        return [frame for link in self.judged for frame in link.heard]

    def offers(self, *path: str) -> bool:
        return dig(self.hello.result, "agentCapabilities", *path) not in (None, False)

    def need_offer(self, *path: str) -> None:
        need(self.offers(*path), f"The agent does not advertise {'.'.join(path)}.")

    async def start(self) -> Link:
        self._started.append(link := await Link.start(self._command, self._tasks, self.client.answer))
        return link

    async def connect(self, capabilities: Json) -> None:
        """Put a new process in the place of the present one."""
        if self.judged:
            await self.link.aclose()
        self.link = await self.start()
        self.judged.append(self.link)
        params = {"protocolVersion": 1, "clientInfo": CLIENT_INFO, "clientCapabilities": capabilities}
        self.hello = succeeded(await self.link.ask("initialize", params, START_SECONDS))

    async def ping(self, link: Link | None = None) -> Frame:
        """Any reply shows that the agent has read all that was sent before."""
        return await (link or self.link).ask(UNKNOWN_METHOD, {}, BRIEF_SECONDS)

    def first(self) -> Frame:
        if self.opened is None:
            raise Skipped(self.no_session)
        return self.opened

    def greeted(self) -> Exchange:
        self.first()
        if self.greeting is None:
            raise Skipped(self.no_model or "The first prompt did not succeed.")
        return self.greeting

    def place(self, **more: Any) -> Json:
        return {"cwd": str(self.folder), "mcpServers": [], **more}

    async def open(self, **more: Any) -> Frame:
        reply = await self.link.ask("session/new", self.place(**more))
        if dig(reply.error, "code") == AUTH_REQUIRED:
            self.no_session = f"The agent wants a sign-in: {reason_of(reply)}"
            raise Skipped(self.no_session)
        session = dig(succeeded(reply).result, "sessionId")
        expect(session and isinstance(session, str), "The result has no sessionId.", reply)
        self.sessions.append(session)
        return reply

    async def fresh(self) -> str:
        """A session for one prompt, so that no check depends on what the model said to another."""
        self.greeted()
        try:
            return str((await self.open()).session)
        except Failed as failure:
            raise Skipped(str(failure)) from None

    async def prompt(self, session: str, text: str, *blocks: Json) -> Frame:
        prompt = [{"type": "text", "text": text}, *blocks]
        return await self.link.begin("session/prompt", {"sessionId": session, "prompt": prompt})

    async def until_busy(self, request: Frame) -> bool:
        """Wait for the first sign of the model, or the turn's end."""
        link = self.link
        return await link.until(
            lambda: link.answered(request) or any(of_kind(link.since(request), *CONTENT)), FIRST_WORD_SECONDS
        )

    async def finish(self, request: Frame) -> Exchange:
        """A turn that does not end may be the model's doing, so it is cancelled and the check is skipped."""
        link = self.link
        busy = await self.until_busy(request)
        if not (busy and await link.until(lambda: link.answered(request), TURN_SECONDS)) and not link.gone:
            await link.notify("session/cancel", {"sessionId": request.session})
            await link.until(lambda: link.answered(request), BRIEF_SECONDS)
            late = f"did not end in {TURN_SECONDS:g}" if busy else f"showed nothing for {FIRST_WORD_SECONDS:g}"
            raise Skipped(f"The turn {late} s; the agent may have no model.")
        return await link.exchange(request)

    async def turn(self, session: str, text: str) -> Exchange:
        return completed(await self.finish(await self.prompt(session, text)))

    async def tidy(self) -> None:
        """Delete the kit's own sessions, where the agent can."""
        with suppress(Unmet):
            for session in self.sessions if self.offers("sessionCapabilities", "delete") else ():
                await self.link.ask("session/delete", {"sessionId": session}, BRIEF_SECONDS)

    async def aclose(self) -> None:
        for link in self._started:
            await link.aclose()


def completed(turn: Exchange) -> Exchange:
    """An error from a prompt is usually the provider's, and says nothing about the protocol."""
    need(turn.reply.error is None, f"The prompt ended in an error: {reason_of(turn.reply)}")
    return turn
