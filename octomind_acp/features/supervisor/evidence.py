"""Turns a trail into the bounded data that the verifier reads."""

import difflib
from collections.abc import Callable, Sequence

from octomind_acp.core.codec import Json
from octomind_acp.core.events import Delegated, Quote
from octomind_acp.core.executor import shorten
from octomind_acp.core.messages import AssistantMessage, Message, Text, UserMessage
from octomind_acp.core.sizing import words_of
from octomind_acp.core.tool import Diff
from octomind_acp.features.supervisor.trail import Step, Trail
from octomind_acp.semantic.constraints import best, quotes_in

Redact = Callable[[str], str]  # always comes before cutting, since it would not know a part of a key

# In characters. Together they come to about 28,000 tokens at the very most.
_REQUEST, _EARLIER, _REPLY, _DIFFS, _OUTPUTS, _REPORTS, _TITLE = 10_000, 8000, 6000, 30_000, 12_000, 6000, 200
_LATER, _RULES = 4000, 8000
_EARLIER_MESSAGES, _SPECIALISTS, _LISTED = 12, 6, 10
_COMPARED = 2000  # lines; difflib's time grows faster than their square


def gather(trail: Trail, reply: str, redact: Redact) -> Json:
    request, earlier = _asked(trail)
    outputs = _fitted([redact(step.output) for step in trail.steps], _OUTPUTS, _tail)
    runs = trail.delegated[-_SPECIALISTS:]
    reports = _fitted([redact(run.report) for run in runs], _REPORTS, shorten)
    before, since = _talk(earlier, _EARLIER, redact), _talk(trail.later, _LATER, redact)
    asked = shorten(redact(words_of(request)), _REQUEST) if request else ""
    shown = "\n".join([asked, *(each["text"] for each in (*before, *since) if each["from"] != "agent")])
    diffs = _fitted([_unified(diff, redact) for diff in trail.files.values()], _DIFFS, shorten)
    evidence = {
        "earlier": before,
        "request": asked,
        "later": since,
        "user_also_said": _left_out(trail, shown, redact),
        "looked_at": [_title(title, redact) for title in dict.fromkeys(trail.reads)],
        "files": [{"path": path, "diff": diff} for path, diff in zip(trail.files, diffs, strict=True)],
        "more_files_changed": trail.more_files,
        "earlier_steps_left_out": trail.step_count - len(trail.steps),
        "steps": [_step(step, output, redact) for step, output in zip(trail.steps, outputs, strict=True)],
        "specialists": [_specialist(run, report, redact) for run, report in zip(runs, reports, strict=True)],
        "final_reply": shorten(redact(reply), _REPLY),
    }
    return {key: value for key, value in evidence.items() if value}


def _asked(trail: Trail) -> tuple[Message | None, list[Message]]:
    """The request as the model got it; and the user's earlier words, with the reply that the request may answer."""
    users = [each for each in trail.conversation if isinstance(each, UserMessage) and each.source == "user"]
    request = users.pop() if users and trail.cause and trail.cause.source == "user" else trail.cause
    replies = [each for each in trail.conversation if isinstance(each, AssistantMessage) and not each.calls]
    folded = [each for each in trail.conversation if isinstance(each, UserMessage) and each.source == "summary"]
    return request, [*folded, *users[:-_EARLIER_MESSAGES][:1], *users[-_EARLIER_MESSAGES:], *replies[-1:]]


def _talk(messages: Sequence[Message], room: int, redact: Redact) -> list[dict[str, str]]:
    texts = _fitted([redact(words_of(each)) for each in messages], room, shorten)
    return [
        {"from": each.source if isinstance(each, UserMessage) else "agent", "text": text}
        for each, text in zip(messages, texts, strict=True)
    ]


def _left_out(trail: Trail, shown: str, redact: Redact) -> list[str]:
    """The user's own words that the cuts hide, with constraints first in line for the room."""
    fold = trail.fold
    quotes = [Quote(rule.number, redact(rule.text), rule.rank) for rule in fold.rules] if fold else []
    texts = [each.text for each in fold.said] if fold else []
    for message in (*trail.conversation, *trail.later):
        if isinstance(message, UserMessage) and message.source == "user":
            texts += [part.text for part in message.parts if isinstance(part, Text)]
    quotes += [quote for text in map(redact, texts) if text not in shown for quote in quotes_in(0, text)]
    hidden: dict[str, Quote] = {}
    for quote in quotes:
        if quote.text not in shown:
            hidden.setdefault(quote.text, quote)
    return [quote.text for quote in best(list(hidden.values()), _RULES)]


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


def _fitted(texts: Sequence[str], room: int, cut: Callable[[str, int], str]) -> list[str]:
    """Short texts stay whole, and the long ones share what is left."""
    for place, size in enumerate(sorted(map(len, texts))):
        if size > (share := room // (len(texts) - place)):
            return [cut(text, share) for text in texts]
        room -= size
    return list(texts)


def _unified(diff: Diff | None, redact: Redact) -> str:
    if diff is None:
        return "[changed; the text is not shown]"
    old, new = redact(diff.old or "").splitlines(), redact(diff.new).splitlines()
    start = max(0, _shared(old, new) - 3)
    old, new = old[start:], new[start:]
    end = max(0, _shared(old[::-1], new[::-1]) - 3)
    old, new = old[: len(old) - end], new[: len(new) - end]
    if max(len(old), len(new)) > _COMPARED:
        before, after = set(old), set(new)
        lines = [f"-{line}" for line in old if line not in after] + [f"+{line}" for line in new if line not in before]
        return "\n".join(["[a long file: only the lines that are gone or new]", *lines])
    hunks = list(difflib.unified_diff(old, new, lineterm=""))[2:]
    heading = ["[new file]"] if diff.old is None else [] if hunks else ["[the same lines as before]"]
    return "\n".join(heading + ["@@" if line.startswith("@@") else line for line in hunks])


def _shared(old: Sequence[str], new: Sequence[str]) -> int:
    return next((at for at, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new)))
