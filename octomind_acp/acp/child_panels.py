"""The front ends of child sessions."""

from dataclasses import replace
from pathlib import Path
from typing import assert_never

from octomind_acp.acp.client import Client
from octomind_acp.acp.panel import Panel
from octomind_acp.acp.rpc import Connection
from octomind_acp.acp.specialists import state_update, subagent_id
from octomind_acp.acp.updates import Translator
from octomind_acp.core import events
from octomind_acp.core.events import Delegated, Event, MessageAdded, Notice, ToolFinished, ToolProgress, ToolStarted
from octomind_acp.core.interfaces import Approval
from octomind_acp.core.markdown import code
from octomind_acp.core.messages import AssistantMessage, ToolCall, UserMessage
from octomind_acp.core.tool import Access, ToolCard


class _ChildPanel(Panel):
    def __init__(self, connection: Connection, client: Client, session_id: str, run: Delegated) -> None:
        super().__init__(connection, client, session_id, Path(run.cwd))
        self._title = run.title

    @property
    def can_ask(self) -> bool:
        """A child's questions go in its report, to the one who knows the conversation."""
        return False

    async def approve(self, call: ToolCall, card: ToolCard, access: Access, always: str | None) -> Approval:
        return await super().approve(call, self._marked(card), access, always)

    def _marked(self, card: ToolCard) -> ToolCard:
        return replace(card, title=f"[{self._title}] {card.title}")


class GuestPanel(_ChildPanel):
    """For a client that knows no subagents: the child's calls appear among its caller's, and its words do not."""

    async def approve(self, call: ToolCall, card: ToolCard, access: Access, always: str | None) -> Approval:
        self._send([self._live.calls[call.id].started(self._marked(card), running=False)])
        return await super().approve(call, card, access, always)

    def _show(self, event: Event, translator: Translator) -> None:
        match event:
            case ToolStarted(running=False):
                pass  # shown once it is asked about: Zed asks on the card, which others' calls would push out of sight
            case MessageAdded(message=AssistantMessage(calls=calls)):
                super()._show(replace(event, message=AssistantMessage(calls=calls)), translator)
            case ToolStarted() | ToolFinished():
                super()._show(replace(event, card=self._marked(event.card)), translator)
            case Notice(severity="warning"):
                super()._show(replace(event, text=f"{code(self._title)}: {event.text}"), translator)
            case ToolProgress() | Delegated():
                super()._show(event, translator)
            case MessageAdded() | Notice() | events.Delta() | events.TurnStarted() | events.TurnEnded():
                pass
            case events.Posted() | events.JobChanged() | events.Condensed() | events.Compacted() | events.Judged():
                pass
            case events.SettingChanged() | events.Spent() | events.PlanChanged() | events.CommandRan():
                pass
            case events.FeatureState() | events.OptionsChanged() | events.CommandsChanged() | events.Retitled():
                pass
            case events.Metered() | events.Folding() | events.Concluded() | events.SelfReported():
                pass
            case _:
                assert_never(event)


class SubagentPanel(_ChildPanel):
    """The child has a session id and a transcript of its own."""

    def __init__(self, connection: Connection, client: Client, session_id: str, run: Delegated) -> None:
        super().__init__(connection, client, subagent_id(session_id, run.child), run)
        self._caller = session_id

    async def approve(self, call: ToolCall, card: ToolCard, access: Access, always: str | None) -> Approval:
        self._send([state_update(self._session_id, "requires_action")], self._caller)
        answer = await super().approve(call, card, access, always)
        self._send([state_update(self._session_id, "running")], self._caller)
        return answer

    def _show(self, event: Event, translator: Translator) -> None:
        if not (isinstance(event, MessageAdded) and isinstance(event.message, UserMessage)):  # it came as a message
            super()._show(event, translator)
