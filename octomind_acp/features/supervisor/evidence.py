"""Turns an evidence log into the bounded data that the verifier reads."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from octomind_acp.core.codec import Json
from octomind_acp.core.diffs import unified_diff
from octomind_acp.core.events import Delegated, Quote
from octomind_acp.core.executor import shorten
from octomind_acp.core.messages import CANCELLED_MARK, AssistantMessage, Message, Text, UserMessage
from octomind_acp.core.sizing import message_text
from octomind_acp.core.tool import Diff
from octomind_acp.features.supervisor.evidence_log import EvidenceLog, Step
from octomind_acp.semantic.constraints import best, quotes_in

# Text is always redacted before it is cut, since a part of a key would not be recognised.
Redact = Callable[[str], str]

# In characters. Together they come to about 40,000 tokens at the very most.
_REQUEST, _EARLIER, _REPLY, _DIFFS, _OUTPUTS, _REPORTS, _TITLE = 10_000, 8000, 6000, 30_000, 12_000, 6000, 200
_LATER, _RULES, _INSTRUCTIONS, _REPLIES, _FOUND = 4000, 8000, 24_000, 8000, 8000
_EARLIER_MESSAGES, _SPECIALISTS, _LISTED = 12, 6, 10
_INSTRUCTION_FILE = re.compile(r'^<instructions path="([^"]*)">\n(.*?)\n</instructions>', re.DOTALL | re.MULTILINE)


def gather(log: EvidenceLog, reply: str, redact: Redact) -> Json:
    """Return the evidence on a final reply, redacted and cut to size, without the keys that are empty."""
    conversation, later = log.up_to_date(log.conversation), log.up_to_date(log.later)
    request, earlier = _request_and_context(log.cause, conversation)
    replies = list(log.replies)[: -1 if reply.strip() else None]
    found = _fit([redact(search.output) for search in log.searches], _FOUND, shorten)
    outputs = _fit([redact(step.output) for step in log.steps], _OUTPUTS, _tail)
    runs = log.delegated[-_SPECIALISTS:]
    reports = _fit([redact(run.report) for run in runs], _REPORTS, shorten)
    before, since = _dialogue(earlier, _EARLIER, redact), _dialogue(later, _LATER, redact)
    asked = shorten(redact(message_text(replace(request, source="user"))), _REQUEST) if request else ""
    shown = "\n".join([asked, *(each["text"] for each in (*before, *since) if each["from"] != "agent")])
    diffs = _fit([_changes(each, redact) for each in log.files.values()], _DIFFS, shorten)
    evidence = {
        "project_instructions": _instructions(log.system, redact),
        "earlier": before,
        "request": asked,
        "request_cancelled": bool(request and request.cancelled),
        "later": since,
        "user_also_said": _hidden_quotes(log, [*conversation, *later], shown, redact),
        "looked_at": [_title(title, redact) for title in dict.fromkeys(log.reads)],
        "searches": [_step(search, text, redact) for search, text in zip(log.searches, found, strict=True)],
        "files": [{"path": path, "diff": diff} for path, diff in zip(log.files, diffs, strict=True)],
        "more_files_changed": log.more_files,
        "earlier_steps_left_out": log.step_count - len(log.steps),
        "steps": [_step(step, output, redact) for step, output in zip(log.steps, outputs, strict=True)],
        "specialists": [_specialist(run, report, redact) for run, report in zip(runs, reports, strict=True)],
        "replies": _fit([redact(each) for each in replies], _REPLIES, shorten),
        "final_reply": shorten(redact(reply), _REPLY),
    }
    return {key: value for key, value in evidence.items() if value}


def _instructions(system: str, redact: Redact) -> list[dict[str, str]]:
    """Return the instruction files in the system prompt. The constraints in a part that is cut are kept."""

    def cut(text: str, room: int) -> str:
        if len(text) <= room:
            return text
        ends = shorten(text, room // 2)
        hidden = [quote for quote in quotes_in(0, text) if quote.text not in ends]
        return "\n".join([ends, "[From the part that was cut:]", *(quote.text for quote in best(hidden, room // 2))])

    files = _INSTRUCTION_FILE.findall(redact(system))
    texts = _fit([text for _, text in files], _INSTRUCTIONS, cut)
    return [{"path": path, "text": text} for (path, _), text in zip(files, texts, strict=True)]


def _request_and_context(
    cause: UserMessage | None, conversation: Sequence[Message]
) -> tuple[UserMessage | None, list[Message]]:
    """Return the request as the model got it, and the user's earlier messages with the reply that it may answer."""
    inputs = [each for each in conversation if isinstance(each, UserMessage)]
    users = [each for each in inputs if each.source == "user" or each.cancelled]
    request = users.pop() if users and cause and cause.source == "user" else cause
    replies = [each for each in conversation if isinstance(each, AssistantMessage) and not each.calls]
    summaries = [each for each in inputs if each.source == "summary"]
    return request, [*summaries, *users[:-_EARLIER_MESSAGES][:1], *users[-_EARLIER_MESSAGES:], *replies[-1:]]


def _dialogue(messages: Sequence[Message], room: int, redact: Redact) -> list[dict[str, str]]:
    texts = _fit([redact(message_text(each)) for each in messages], room, shorten)
    return [
        {"from": each.source if isinstance(each, UserMessage) else "agent", "text": text}
        for each, text in zip(messages, texts, strict=True)
    ]


def _hidden_quotes(log: EvidenceLog, messages: Sequence[Message], shown: str, redact: Redact) -> list[str]:
    """Return the user's own sentences that the cuts hide, with constraints first in line for the room."""
    compaction = log.compaction
    quotes = [Quote(rule.number, redact(rule.text), rule.rank) for rule in compaction.rules] if compaction else []
    said = list(compaction.said) if compaction else []
    for message in messages:
        if isinstance(message, UserMessage) and message.source == "user":
            said += [Quote(0, part.text) for part in message.parts if isinstance(part, Text)]
    for each in said:
        if (text := redact(each.text)) not in shown:
            quotes += quotes_in(each.number, text)
    hidden: dict[str, Quote] = {}
    for quote in quotes:
        if quote.text not in shown:
            hidden.setdefault(quote.text, quote)
    chosen = best(list(hidden.values()), _RULES)
    return [f"{quote.text} {CANCELLED_MARK}" if quote.number in log.cancelled else quote.text for quote in chosen]


def _step(step: Step, output: str, redact: Redact) -> Json:
    ending = {"failed": step.failed} if step.exit_code is None else {"exit_code": step.exit_code}
    ending = {"started_in_background": True} if step.background else ending
    return {"call": _title(step.title, redact), **ending, **({"output": output} if output else {})}


def _specialist(run: Delegated, report: str, redact: Redact) -> Json:
    return {
        "task": _title(run.task, redact),
        "ended": run.stop,
        "files_changed": len(run.changed),
        "first_files": run.changed[:_LISTED],
        "last_commands": [_title(command, redact) for command in run.commands[-_LISTED:]],
        "report": report,
    }


def _title(text: str, redact: Redact) -> str:
    return shorten(redact(text), _TITLE)


def _tail(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"[start cut]\n{text[-limit:]}"


def _fit(texts: Sequence[str], room: int, cut: Callable[[str, int], str]) -> list[str]:
    """Fit texts into `room` characters. Short texts stay whole, and the long ones share what is left."""
    for place, size in enumerate(sorted(map(len, texts))):
        if size > (share := room // (len(texts) - place)):
            return [cut(text, share) for text in texts]
        room -= size
    return list(texts)


def _changes(diffs: Sequence[Diff], redact: Redact) -> str:
    return "\n[then]\n".join(_unified(diff, redact) for diff in diffs) or "[changed; the text is not shown]"


def _unified(diff: Diff, redact: Redact) -> str:
    lines = [line for hunk in unified_diff(redact(diff.old or ""), redact(diff.new)) for line in ("@@", *hunk.lines)]
    heading = ["[new file]"] if diff.old is None else [] if lines else ["[the same lines as before]"]
    return "\n".join(heading + lines)
