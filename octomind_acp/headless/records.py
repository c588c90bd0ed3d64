"""Translates events to the objects of `--format jsonl`, and those to lines of progress."""

from typing import assert_never

from octomind_acp.core import events
from octomind_acp.core.codec import Json
from octomind_acp.core.messages import AssistantMessage
from octomind_acp.core.sizing import message_text
from octomind_acp.core.text import one_line

VERSION = 1


def record_of(event: events.Event) -> Json | None:
    """Return an event's JSON record, or None for one that only a screen or the engine has a use for."""
    match event:
        case events.TurnStarted():
            return {"type": "turn_started"}
        case events.TurnEnded():
            return {"type": "turn_ended", "stop": event.stop}
        case events.MessageAdded():
            return _message(event)
        case events.ToolStarted() | events.ToolFinished():
            return _tool(event)
        case events.Delegated():
            return {"type": "delegated", "child": event.child, "title": event.title, "stop": event.stop}
        case events.JobChanged() | events.Posted():
            if not (job := event if isinstance(event, events.JobChanged) else event.ends):
                return None
            return {"type": "job", "id": job.id, "kind": job.kind, "label": job.label, "state": job.state}
        case events.Spent():
            facts = {"purpose": event.purpose, "model": event.model, "seconds": event.seconds, "cost": event.cost}
            return {"type": "usage", **facts, "tokens": vars(event.usage)}
        case events.PlanChanged():
            return {"type": "plan", "steps": [{"text": step.content, "status": step.status} for step in event.entries]}
        case events.Judged():
            return {"type": "verdict", "verdict": event.verdict, "reason": event.reason}
        case events.Notice():
            return {"type": "notice", "severity": event.severity, "text": event.text}
        case events.Compacted():
            return {"type": "compacted", "context_used": event.used}
        case events.Delta() | events.ToolProgress() | events.CommandRan() | events.Condensed():
            return None
        case events.FeatureState() | events.SettingChanged() | events.OptionsChanged() | events.CommandsChanged():
            return None
        case (
            events.Retitled()
            | events.Metered()
            | events.CompactionChanged()
            | events.Concluded()
            | events.SelfReported()
        ):
            return None
        case _:
            assert_never(event)


def progress_of(record: Json) -> str:
    """Return a record's line of progress, which is empty if a person need not see it."""
    match record["type"]:
        case "tool_use":
            return f"· {one_line(record['title'])}"
        case "tool_result" if record["failed"]:
            return f"✗ {one_line(record['title'])}: {one_line(record['text'])}"
        case "denied":
            return f"✗ Denied: {one_line(record['title']).removesuffix('?')}. {record['advice']}"
        case "delegated":
            return f"· {one_line(record['title'])}: {record['stop'] or 'started'}"
        case "job":
            return f"· {record['id']} {record['state']}: {one_line(record['label'])}"
        case "verdict":
            return f"· {record['verdict'].capitalize()}" + f": {record['reason']}" * bool(record["reason"])
        case "notice":
            return f"{'!' if record['severity'] == 'warning' else '·'} {record['text']}"
    return ""


def _message(event: events.MessageAdded) -> Json | None:
    message = event.message
    if not isinstance(message, AssistantMessage):
        return {"type": "input", "source": message.source, "text": message_text(message)}
    if event.void or not (message.text or message.thought):
        return None
    return {"type": "assistant", "text": message.text, "thought": message.thought}


def _tool(event: events.ToolStarted | events.ToolFinished) -> Json:
    if isinstance(event, events.ToolStarted):
        call = event.call
        facts = {"id": call.id, "tool": call.name, "kind": event.card.kind, "arguments": call.arguments}
        return {"type": "tool_use", "title": event.card.title, **facts}
    result = event.result
    facts = {"id": event.call_id, "title": event.card.title, "text": result.text}
    return {"type": "tool_result", **facts, "failed": result.failed, "exit_code": result.exit_code}
