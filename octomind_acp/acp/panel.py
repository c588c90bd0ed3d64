"""One session as it appears in the editor's agent panel."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from octomind_acp.acp.buffers import Buffers
from octomind_acp.acp.client import Client
from octomind_acp.acp.rpc import Connection, RpcError
from octomind_acp.acp.updates import Translator
from octomind_acp.core.codec import Json
from octomind_acp.core.events import Event
from octomind_acp.core.messages import ToolCall
from octomind_acp.core.seams import EditorFiles
from octomind_acp.core.tool import Access, Card

_OPTIONS = [
    {"optionId": "allow_once", "name": "Allow", "kind": "allow_once"},
    {"optionId": "reject_once", "name": "Reject", "kind": "reject_once"},
]


class Panel:
    """The Frontend of an ACP session."""

    def __init__(self, connection: Connection, client: Client, session_id: str, cwd: Path) -> None:
        self._connection, self._client, self._session_id = connection, client, session_id
        self._terminal_in = cwd if client.can("_meta", "terminal_output") else None
        self._live = Translator(self._terminal_in, replay=False)

    def emit(self, event: Event) -> None:
        self._send(self._live.updates(event))

    async def drain(self) -> None:
        await self._connection.pipes.drain()

    async def replay(self, events: Iterable[Event]) -> None:
        translator = Translator(self._terminal_in, replay=True)
        for event in events:
            self._send(translator.updates(event))
            await self.drain()

    async def approve(self, call: ToolCall, card: Card, access: Access) -> bool:
        question = self._live.calls[call.id].question(card, access)
        params = {"sessionId": self._session_id, "toolCall": question, "options": _OPTIONS}
        try:
            answer = await self._connection.request("session/request_permission", params)
        except RpcError:
            return False
        match answer:
            case {"outcome": {"outcome": "selected", "optionId": "allow_once"}}:
                return True
        return False

    def files(self, setting: Literal["auto", "editor", "disk"]) -> EditorFiles | None:
        # CodeCompanion reads from disk anyway, and its writes drop unsaved edits and change line endings.
        unsound = "codecompanion" in self._client.name.lower()
        if setting == "disk" or (setting == "auto" and unsound) or not self._client.can("fs", "readTextFile"):
            return None
        return Buffers(self._connection, self._session_id, self._client.can("fs", "writeTextFile"))

    def _send(self, updates: Iterable[Json]) -> None:
        for update in updates:
            self._connection.notify("session/update", {"sessionId": self._session_id, "update": update})
