"""Carries out `/schedule` and the calls of the `schedule` tool."""

import re
import time
from collections.abc import Callable
from typing import NamedTuple

from pydantic import ValidationError

from octomind_acp.core.codec import Json, explain
from octomind_acp.core.errors import ToolError, UserError
from octomind_acp.core.markdown import code
from octomind_acp.core.tool import Access, PreparedCall, Progress, SimpleCall, ToolCard, ToolResult
from octomind_acp.features.schedules.entries import Author, Entry, Order, drafted
from octomind_acp.features.schedules.timetable import Timetable

_WORD = re.compile(r"""(?:(\w+)=)?(?:"((?:\\.|[^"\\])*)"|'([^']*)'|“([^”]*)”|([^\s"'“=]+))(?:\s+|$)""", re.DOTALL)
_USAGE = 'Write `/schedule add when="in 30m" message="..."`, `list`, `edit ID every="1h"` or `remove ID`.'
_NO_CALLS = "A tool call cannot be scheduled, since nobody may be there to approve it. Schedule a `message` instead."


class _Step(NamedTuple):
    """An order that has been checked. `question` is empty when the model needs no consent for it."""

    title: str
    question: str
    carry_out: Callable[[], str]


def run_command(table: Timetable, text: str) -> str:
    try:
        return _step(table, _order(_arguments(text)), "user").carry_out()
    except ValidationError as fault:
        raise UserError(f"{code(explain(fault))}. {_USAGE}") from None


def plan_call(table: Timetable, arguments: Json, changed: Callable[[], None]) -> PreparedCall:
    """Raises UserError."""
    step = _step(table, _order(arguments), "model")

    async def run(_: Progress) -> ToolResult:
        try:
            return ToolResult(step.carry_out())
        except UserError as fault:
            raise ToolError(str(fault)) from None
        finally:
            changed()

    # It starts turns, and so spends money, when nobody is watching.
    access = Access("run", "schedule", subject="the tool schedule") if step.question else Access("none")
    return SimpleCall(ToolCard(step.title, "other", detail=step.question), access, run)


def _order(arguments: Json) -> Order:
    if arguments.get("tool_call"):
        raise UserError(_NO_CALLS)
    return Order.model_validate({name: value for name, value in arguments.items() if name != "tool_call"})


def _arguments(text: str) -> Json:
    """Not shlex, which would take the backslashes out of a Windows path."""
    found: Json = {}
    position = 0
    while position < len(text):
        if not (word := _WORD.match(text, position)):
            raise UserError(f"{code(text[position : position + 40])} cannot be read. Check its quotes. {_USAGE}")
        name = (word[1] or ("id" if found else "command")).lower()
        value = word[2].replace('\\"', '"') if word[2] else word[3] or word[4] or word[5] or ""
        if name in found or (name == "id" and found.get("command") == "add"):
            raise UserError(f"{code(word[0].strip()[:40])} was not expected. Quote a value that has spaces. {_USAGE}")
        found[name], position = value.lower() if name == "command" else value, word.end()
    return found or {"command": "list"}


def _step(table: Timetable, order: Order, author: Author) -> _Step:
    if order.command == "list":
        return _Step("List the schedules", "", table.listing)
    if order.command == "remove":
        return _removal(table, order, author)
    if not (old := table.find(order.id) if order.command == "edit" else None):
        table.require_room()
    entry = drafted(order, old, author, time.time(), table.zone)
    about = f" ({code(entry.description)})" if entry.description else ""
    question = f"Start a turn {entry.timing(table.zone)}{about}, with this message:\n{entry.message}"
    title = f"Change schedule {old.id}" if old else "Schedule a message"
    return _Step(title, question, lambda: _commit(table, old, entry))


def _commit(table: Timetable, old: Entry | None, entry: Entry) -> str:
    if old is None:
        return f"Scheduled {table.add(entry).line(table.zone)}"
    if table.find(old.id).serial != old.serial:
        raise UserError(f"Schedule {old.id} fired or was changed meanwhile, so nothing was done.")
    table.save(entry)
    return f"Changed {entry.line(table.zone)}"


def _removal(table: Timetable, order: Order, author: Author) -> _Step:
    def remove() -> str:
        table.remove(order.id)
        return f"Removed {code(order.id)}."

    theirs = author == "model" and (entry := table.find(order.id)).author == "user"
    return _Step(f"Remove schedule {order.id}", entry.line(table.zone) if theirs else "", remove)
