"""One session as it appears in the editor's agent panel."""

from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Literal

import anyio.lowlevel

from octomind_acp.acp.buffers import Buffers
from octomind_acp.acp.cards import small_print
from octomind_acp.acp.client import Client
from octomind_acp.acp.outbox import Outbox
from octomind_acp.acp.rpc import Connection, RpcError
from octomind_acp.acp.specialists import run_card, subagent_updates
from octomind_acp.acp.updates import Translator, aside
from octomind_acp.core.codec import Json
from octomind_acp.core.events import Delegated, Event, Notice, Retitled, Saved
from octomind_acp.core.history import in_display_order
from octomind_acp.core.interfaces import Approval, EditorFiles, Elicited
from octomind_acp.core.markdown import code, fenced
from octomind_acp.core.messages import ToolCall
from octomind_acp.core.tool import Access, ToolCard

Transcripts = Callable[[Delegated], Awaitable[Sequence[Saved]]]

_AT_A_TIME = 200  # events of a replay, after which other sessions get a turn


class _WhileConnected:
    """Work that outlasts the editor writes to the disk."""

    def __init__(self, buffers: Buffers) -> None:
        self._buffers = buffers

    @property
    def writable(self) -> bool:
        return self._buffers.writable and not self._buffers.connection.ended.is_set()

    async def read(self, path: str, limit: int | None = None) -> str | None:
        return await self._buffers.read(path, limit)

    async def write(self, path: str, text: str) -> None:
        await self._buffers.write(path, text)


class Panel:
    """The Frontend of an ACP session."""

    def __init__(self, connection: Connection, client: Client, session_id: str, cwd: Path) -> None:
        self._connection, self._client, self._session_id = connection, client, session_id
        self._cwd = cwd
        self._live = Translator(client, cwd, replay=False)
        self.prompted = False
        self._prompts = 0  # that have no response yet
        self.outbox = Outbox(connection)

    def rest(self) -> None:
        """CodeCompanion drops what is said outside a prompt, so that is kept for the next."""
        if self._client.is_codecompanion and not self._prompts:
            self.outbox.holding = True

    @contextmanager
    def prompting(self) -> Iterator[None]:
        cut, held = self.outbox.overflowed, self.outbox.take()
        if (held or cut) and self._client.is_codecompanion:
            heading = "Since your last message" + " (the start is left out, and /share has it)" * cut
            held = [aside(f"{heading}:"), *map(_as_reply, held), aside("---")]
        self._send(held)
        self._prompts += 1
        try:
            yield
        finally:
            self._prompts -= 1
            self.rest()

    def emit(self, event: Event) -> None:
        self._show(event, self._live)

    def child(self, run: Delegated) -> "Panel":
        from octomind_acp.acp.child_panels import GuestPanel, SubagentPanel  # most sessions never delegate

        if self._client.can("subagents"):
            return SubagentPanel(self._connection, self._client, self._session_id, run)
        guest = GuestPanel(self._connection, self._client, self._session_id, run)
        guest.outbox = self.outbox
        return guest

    async def drain(self) -> None:
        await self._connection.transport.drain()

    async def replay(self, events: Sequence[Saved], transcripts: Transcripts, title: str = "") -> None:
        self.outbox.take()  # the replay has it too
        translator = Translator(self._client, self._cwd, replay=True)
        for count, event in enumerate(chain(in_display_order(events), [Retitled(title)] if title else []), 1):
            if not count % _AT_A_TIME:
                await anyio.lowlevel.checkpoint()
            self._show(event, translator)
            if isinstance(event, Delegated) and not event.stop:
                await self.child(event).replay(await transcripts(event), transcripts)
                await anyio.lowlevel.checkpoint()  # a short log is read in place, and there may be many
            await self.drain()

    def say(self, text: str) -> None:
        """Show words that are no part of the session."""
        self._send([aside(text)])

    @property
    def can_ask(self) -> bool:
        return self._client.can("elicitation", "form")

    async def ask(self, question: str, options: Sequence[str]) -> str | None:
        fields: Json = {"answer": {"type": "string", "title": "Answer"}}
        if options:
            fields["answer"]["enum"] = list(options)
            fields["other"] = {"type": "string", "title": "Or in your own words"}
        form = {"type": "object", "properties": fields, "required": [] if options else ["answer"]}
        content = (await self.elicit({"mode": "form", "message": question, "requestedSchema": form})).content or {}
        return "; ".join(str(content[name]) for name in fields if content.get(name)) or None

    @property
    def elicits(self) -> Collection[str]:
        return [mode for mode in ("form", "url") if self._client.can("elicitation", mode)]

    async def elicit(self, question: Json) -> Elicited:
        with suppress(RpcError):
            match await self._connection.request("elicitation/create", {"sessionId": self._session_id, **question}):
                case {"action": "accept", "content": dict(content)}:
                    return Elicited("accept", content)
                case {"action": "accept" | "decline" as action}:
                    return Elicited(action)
        return Elicited("cancel")

    def elicitation_ended(self, elicitation_id: str) -> None:
        self._connection.notify("elicitation/complete", {"elicitationId": elicitation_id})

    async def approve(self, call: ToolCall, card: ToolCard, access: Access, always: str | None) -> Approval:
        if self._client.is_codecompanion and self.outbox.holding:  # nobody would see it; a prompt cancels the wait
            await self._connection.ended.wait()
            return "unanswered"
        question = self._live.calls[call.id].question(card, access)
        if self._client.is_codecompanion:  # its question has only the title or a diff
            self._send(map(aside, small_print(card, access)))
        # One option of each kind, since CodeCompanion binds a key to the kind.
        names = {"allow_once": "Allow", "allow_always": always, "reject_once": "Reject"}
        options = [{"optionId": kind, "name": name, "kind": kind} for kind, name in names.items() if name]
        params = {"sessionId": self._session_id, "toolCall": question, "options": options}
        try:
            with self._question_in_sight():
                answer = await self._connection.request("session/request_permission", params)
        except RpcError as error:
            self.emit(Notice(f"The editor did not ask for approval: {code(str(error))}", "warning"))
            return "unanswered"
        match answer:
            case {"outcome": {"outcome": "selected", "optionId": "allow_once"}}:
                return "once"
            case {"outcome": {"outcome": "selected", "optionId": "allow_always"}} if always:
                return "always"
            case {"outcome": {"outcome": "selected", "optionId": "reject_once"}}:
                return "no"
        return "unanswered"

    @contextmanager
    def _question_in_sight(self) -> Iterator[None]:
        """Zed asks on the call's card, which whatever else goes on would push off the screen."""
        self._send(self.outbox.take())
        self.outbox.holding = holds = self._client.can("_meta", "terminal_output")
        try:
            yield
        finally:
            if holds:
                self._send(self.outbox.take())

    def files(self, setting: Literal["auto", "editor", "disk"]) -> EditorFiles | None:
        # CodeCompanion reads from disk anyway, and its writes drop unsaved edits and change line endings.
        unsound = self._client.is_codecompanion
        if setting == "disk" or (setting == "auto" and unsound) or not self._client.can("fs", "readTextFile"):
            return None
        buffers = Buffers(self._connection, self._session_id, self._client.can("fs", "writeTextFile"))
        return _WhileConnected(buffers)

    def _show(self, event: Event, translator: Translator) -> None:
        if not isinstance(event, Delegated):
            self._send(translator.updates(event))
        elif self._client.can("subagents"):
            for session_id, update in subagent_updates(event, self._session_id):
                self._send([update], session_id)
        else:
            self._send([run_card(event)])

    def _send(self, updates: Iterable[Json], session_id: str = "") -> None:
        for update in updates:
            self.outbox.send(session_id or self._session_id, update)


def _as_reply(update: Json) -> Json:
    """During a prompt, CodeCompanion shows no message that is not the agent's, such as a job's result."""
    is_post = update["sessionUpdate"] == "user_message_chunk"
    return aside(fenced(update["content"].get("text", ""))) if is_post else update
