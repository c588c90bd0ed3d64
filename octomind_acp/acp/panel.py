"""One session as it appears in the editor's agent panel."""

from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Literal

import anyio.lowlevel

from octomind_acp.acp.buffers import Buffers
from octomind_acp.acp.client import Client
from octomind_acp.acp.rpc import Connection, RpcError
from octomind_acp.acp.specialists import run_card, subagent_updates
from octomind_acp.acp.updates import Translator, aside
from octomind_acp.core.codec import Json
from octomind_acp.core.events import Delegated, Event, MessageAdded, Retitled, Saved
from octomind_acp.core.history import in_display_order
from octomind_acp.core.long_json import SLICE
from octomind_acp.core.messages import Part, Text, ToolCall, UserMessage
from octomind_acp.core.seams import Approval, EditorFiles, Elicited
from octomind_acp.core.sizing import is_long
from octomind_acp.core.tool import Access, Card

Transcripts = Callable[[Delegated], Awaitable[Sequence[Saved]]]

_AT_A_TIME = 200  # events of a replay, after which other sessions get a turn


class _WhileConnected:
    """Work that outlasts the editor writes to the disk."""

    def __init__(self, buffers: Buffers) -> None:
        self._buffers = buffers

    @property
    def writable(self) -> bool:
        return self._buffers.writable and not self._buffers.connection.ended.is_set()

    async def read(self, path: str) -> str | None:
        return await self._buffers.read(path)

    async def write(self, path: str, text: str) -> None:
        await self._buffers.write(path, text)


class Panel:
    """The Frontend of an ACP session."""

    def __init__(self, connection: Connection, client: Client, session_id: str, cwd: Path) -> None:
        self._connection, self._client, self._session_id = connection, client, session_id
        self._cwd = cwd
        self._live = Translator(client, cwd, replay=False)
        self.prompted = False

    def emit(self, event: Event) -> None:
        self._show(event, self._live)

    def child(self, run: Delegated) -> "Panel":
        from octomind_acp.acp.child_panels import GuestPanel, SubagentPanel  # most sessions never delegate

        kind = SubagentPanel if self._client.can("subagents") else GuestPanel
        return kind(self._connection, self._client, self._session_id, run)

    async def drain(self) -> None:
        await self._connection.transport.drain()

    async def replay(self, events: Sequence[Saved], transcripts: Transcripts, title: str = "") -> None:
        translator = Translator(self._client, self._cwd, replay=True)
        for count, event in enumerate(chain(_sliced(in_display_order(events)), [Retitled(title)] if title else []), 1):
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

    async def approve(self, call: ToolCall, card: Card, access: Access, always: str | None) -> Approval:
        question = self._live.calls[call.id].question(card, access)
        # One option of each kind, since CodeCompanion binds a key to the kind.
        names = {"allow_once": "Allow", "allow_always": always, "reject_once": "Reject"}
        options = [{"optionId": kind, "name": name, "kind": kind} for kind, name in names.items() if name]
        params = {"sessionId": self._session_id, "toolCall": question, "options": options}
        try:
            answer = await self._connection.request("session/request_permission", params)
        except RpcError:
            return "no"
        match answer:
            case {"outcome": {"outcome": "selected", "optionId": "allow_once"}}:
                return "once"
            case {"outcome": {"outcome": "selected", "optionId": "allow_always"}} if always:
                return "always"
        return "no"

    def files(self, setting: Literal["auto", "editor", "disk"]) -> EditorFiles | None:
        # CodeCompanion reads from disk anyway, and its writes drop unsaved edits and change line endings.
        unsound = "codecompanion" in self._client.name.lower()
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
            params = {"sessionId": session_id or self._session_id, "update": update}
            if update["sessionUpdate"] == "session_info_update" and "_meta" in update:
                params["_meta"] = update["_meta"]  # where clients of upstream Octomind look for it
            self._connection.notify("session/update", params)


def _sliced(events: Iterable[Saved]) -> Iterator[Saved]:
    """A long prompt comes in several chunks, since one would hold up the messages of every other session."""
    for event in events:
        if isinstance(event, MessageAdded) and isinstance(event.message, UserMessage) and is_long(event.message):
            for part in chain.from_iterable(map(_slices_of, event.message.parts)):
                yield replace(event, message=replace(event.message, parts=(part,)))
        else:
            yield event


def _slices_of(part: Part) -> Iterable[Part]:
    if isinstance(part, Text):
        return (Text(part.text[start : start + SLICE]) for start in range(0, len(part.text), SLICE))
    return [part]
