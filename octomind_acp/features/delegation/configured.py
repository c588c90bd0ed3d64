"""Runs the `[[agents]]` and `[[commands]]` of the config: `octomind acp` as a child session, others as programs."""

import shlex
import sys
from collections.abc import Sequence
from pathlib import PureWindowsPath

from pydantic import ConfigDict, Field

from octomind_acp.config.settings import ConfiguredAgent, ConfiguredCommand
from octomind_acp.context import FeatureContext
from octomind_acp.core.codec import Json
from octomind_acp.core.errors import ToolError, UserError
from octomind_acp.core.events import Delta, MessageAdded
from octomind_acp.core.executor import shorten
from octomind_acp.core.feature import CommandResult
from octomind_acp.core.interfaces import HistoryCompactor
from octomind_acp.core.markdown import bullets, code
from octomind_acp.core.messages import AssistantMessage, Message, Text, ToolMessage, UserMessage, new_id
from octomind_acp.core.sizing import words_of
from octomind_acp.core.tool import PreparedCall, ToolResult
from octomind_acp.features.delegation.foreign import ForeignAgent
from octomind_acp.features.delegation.handing import delegating, launch
from octomind_acp.services.subagents.spec import SubagentSpec
from octomind_acp.subagents import Subagent, Subagents
from octomind_acp.tools.arguments import Arguments

_EXCERPT = 600  # characters of each message in a summary


class _Arguments(Arguments):
    model_config = ConfigDict(str_strip_whitespace=True)

    task: str = Field(min_length=1)
    later: bool | None = Field(None, alias="async")


def plan_agent(entry: ConfiguredAgent, arguments: Json, ctx: FeatureContext) -> PreparedCall:
    call = _Arguments.model_validate(arguments)
    try:
        if foreign := _foreign(entry, ctx):
            return foreign.plan({"task": call.task})  # even with `async`, since its questions need an open call
    except UserError as fault:
        raise ToolError(str(fault)) from None

    async def work() -> ToolResult:
        child = _hire(entry, ctx)
        if call.later:
            return launch(child, call.task, ctx.jobs)
        report = await child.ask(call.task)
        return ToolResult(f"{report.text}\n\n{child.summary()}", failed=report.stop != "end_turn")

    return delegating(f"Delegate to {entry.name}", work)


async def run_command(text: str, ctx: FeatureContext) -> CommandResult:
    entries = {entry.name.lower(): entry for entry in ctx.settings.commands}
    listing = bullets(f"{code(entry.name)} {entry.description}".rstrip() for entry in entries.values())
    if not text:
        return CommandResult(listing)
    name, *typed = text.split(maxsplit=1)
    if not (entry := entries.get(name.lower())):
        raise UserError(f"Your config has no command {code(name[:100])}. It has:\n\n{listing}")
    if not (prompt := "\n\n".join(filter(None, [_input(entry, ctx.history.messages), *typed]))):
        raise UserError(f"There is no conversation to give {code(entry.name)} yet. Put some text after its name.")
    if foreign := _foreign(entry, ctx):
        result = await ctx.perform(foreign, {"task": prompt})
        failed, output = result.failed, result.text
    else:
        report = await _hire(entry, ctx).ask(prompt)
        failed, output = report.stop != "end_turn", report.text
    if failed:
        raise UserError(f"{code(entry.name)} did not finish. {output}")
    if entry.output_mode in ("replace", "restart") and ctx.history.messages and output.strip():
        await ctx.features.get(HistoryCompactor).replace_all(output, entry.output_mode == "restart")
        return CommandResult(f"{output}\n\nThe model now has this in place of the earlier conversation.")
    return _output(entry, output, ctx)


def _input(entry: ConfiguredCommand, messages: Sequence[Message]) -> str:
    if entry.input_mode == "last":
        return next((each.text for each in reversed(messages) if isinstance(each, AssistantMessage) and each.text), "")
    if entry.input_mode == "all":
        return "\n\n".join(f"[{getattr(each, 'type', 'tool')}]\n{words_of(each)}" for each in messages)
    spoken = (each for each in messages if not isinstance(each, ToolMessage))
    return "\n\n".join(f"[{each.type}]\n{shorten(words_of(each), _EXCERPT)}" for each in spoken)


def _output(entry: ConfiguredCommand, text: str, ctx: FeatureContext) -> CommandResult:
    if entry.output_mode == "none":
        return CommandResult(text)
    heading = f"The user ran the command {entry.name}."
    if entry.output_role == "user":
        return CommandResult(text, f"{heading} Its output:\n{text}")
    reply = new_id()
    ctx.journal.emit(MessageAdded(new_id(), UserMessage((Text(heading),), "command")))
    ctx.journal.emit(Delta(reply, "text", text))
    ctx.journal.emit(MessageAdded(reply, AssistantMessage(text)))
    return CommandResult()


def _hire(entry: ConfiguredAgent, ctx: FeatureContext) -> Subagent:
    default = ctx.settings.default
    match _own_arguments(entry):
        case [] | ["-m" | "--model", _] as words:
            tag, model = default, "".join(words[1:])
        case [tag] if not tag.startswith("-"):
            model = ""
        case [tag, "-m" | "--model", model] | ["-m" | "--model", model, tag]:
            pass
        case _:
            raise UserError(f"The command of {entry.name!r} in the config may have only a tag and `--model NAME`.")
    return Subagents(ctx).spawn(SubagentSpec(tag, "" if entry.workdir == "." else entry.workdir, model=model))


def _foreign(entry: ConfiguredAgent, ctx: FeatureContext) -> ForeignAgent | None:
    if _own_arguments(entry) is not None:
        return None
    place = ctx.workspace.locate(entry.workdir)
    if place.zone != "workspace" or not place.real.is_dir():
        raise UserError(f"The workdir of {entry.name!r} must be a folder inside the workspace.")
    return ForeignAgent(entry, _words(entry), place.path, ctx)


def _own_arguments(entry: ConfiguredAgent) -> list[str] | None:
    """What follows `octomind acp`, or None for another program."""
    program, *words = _words(entry)
    name = PureWindowsPath(program).name.lower().removesuffix(".exe")
    if name != "octomind-acp" and (name, words[:1]) != ("octomind", ["acp"]):
        return None
    given = words if name == "octomind-acp" else words[1:]
    return [part for word in given for part in (word.split("=", 1) if word.startswith("--") else [word])]


def _words(entry: ConfiguredAgent) -> list[str]:
    try:
        return shlex.split(entry.command.replace("\\", "\\\\") if sys.platform == "win32" else entry.command) or [""]
    except ValueError as error:
        raise UserError(f"The command of {entry.name!r} in the config cannot be read: {error}.") from None
