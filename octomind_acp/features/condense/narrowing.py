"""Has the supervisor's model choose the lines of a result, and learns from how much that saved."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import anyio

from octomind_acp.config.prompt_files import prompt
from octomind_acp.core.answers import without_thinking
from octomind_acp.core.errors import ToolError, UserError
from octomind_acp.core.events import Condensed
from octomind_acp.core.executor import arguments_of, shorten
from octomind_acp.core.markdown import fenced
from octomind_acp.core.messages import AssistantMessage, Message, ToolCall, ToolMessage, UserMessage
from octomind_acp.core.sizing import tokens_in, words_of
from octomind_acp.features.condense.feature import HIGHEST, LOWEST, Condenser, Tally
from octomind_acp.features.condense.lines import chosen, excerpt
from octomind_acp.host.side_files import in_rows

_PATIENCE = 60  # seconds
_LONGEST = 400_000  # characters, which only a result with its cap lifted has
_WORTHWHILE = 0.8  # of the result's length
_QUOTED = 3000  # characters of each message that tells of the task
# These give instructions, the user's words, or text that was asked for in order to have it whole.
_EXACT = {"ask_user", "capability", "recall", "skill", "text_editor"}


async def narrow_all(condenser: Condenser, results: Sequence[ToolMessage]) -> None:
    threshold = condenser.threshold
    async with anyio.create_task_group() as tasks:
        for result in results:
            size = tokens_in(result.text)
            if len(result.text) > _LONGEST or _must_be_exact(result.call, condenser.side_files.folder):
                continue
            if size > threshold:
                tasks.start_soon(_narrow, condenser, result)
            elif size > condenser.settings.tokens_threshold:  # or a raised threshold would never be tested again
                _learn(condenser, condenser.tally, 0.95)


def _must_be_exact(call: ToolCall, side_folder: Path) -> bool:
    if call.name != "view":
        return call.name in _EXACT
    try:
        arguments = arguments_of(call)
    except ToolError:
        return True
    return not arguments.get("content") or Path(str(arguments.get("path"))).parent == side_folder


async def _narrow(condenser: Condenser, result: ToolMessage) -> None:
    text = result.text
    with anyio.move_on_after(_PATIENCE), suppress(UserError, OSError):
        text = await _narrowed(condenser, result)
    if saved := tokens_in(result.text) - tokens_in(text):
        condenser.sink.emit(Condensed(result.call.id, text))
    tally = condenser.tally
    tally = tally._replace(tried=tally.tried + 1, condensed=tally.condensed + bool(saved), saved=tally.saved + saved)
    _learn(condenser, tally, 0.8 if saved * 2 >= tokens_in(result.text) else 1.25)


async def _narrowed(condenser: Condenser, result: ToolMessage) -> str:
    """The result's own text where the answer is of no use."""
    lines = in_rows(result.text).removesuffix("\n").split("\n")  # numbered as `view` numbers a side file
    numbered = "\n".join(f"{number}|{line}" for number, line in enumerate(lines, 1))
    call = shorten(f"{result.call.name} {result.call.arguments}", _QUOTED)
    parts = {"Task": _task(condenser.history.messages), "Call": call, "Result": numbered}
    question = "\n\n".join(f"{label}:\n{fenced(text)}" for label, text in parts.items())
    answer = await condenser.consult("supervisor", prompt("condensing"), question)
    if not (keep := chosen(without_thinking(answer), len(lines))):
        return result.text
    # An exit code stands at one end, and the mark of a cap says where the rest is.
    folder = str(condenser.side_files.folder)
    keep |= {1, len(lines), *(number for number, line in enumerate(lines, 1) if folder in line)}
    path = condenser.side_files.save(result.text)
    heading = f"[Condensed to {len(keep)} of {len(lines)} lines, each unchanged. Read the others with view: {path}]"
    text = f"{heading}\n{excerpt(lines, keep)}"
    return text if len(text) <= len(result.text) * _WORTHWHILE else result.text


def _task(messages: Sequence[Message]) -> str:
    """The latest requests, and what the agent said as it made the call."""
    asked = [each for each in messages if isinstance(each, UserMessage) and each.source in ("user", "schedule")]
    said = next((each.text for each in reversed(messages) if isinstance(each, AssistantMessage)), "")
    quotes = [f"Request: {words_of(each)}" for each in asked[-3:]] + ([f"Agent: {said}"] if said else [])
    return "\n".join(shorten(quote, _QUOTED) for quote in quotes)


def _learn(condenser: Condenser, tally: Tally, change: float) -> None:
    if condenser.settings.adaptive:
        tally = tally._replace(factor=min(HIGHEST, max(LOWEST, tally.factor * change)))
    condenser.state.put("tally", tally._asdict())
