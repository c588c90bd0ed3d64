"""The `showcase` tool, with which `replay:showcase` shows a client every kind of call without touching anything."""

from typing import Annotated

from octomind_acp.context import FeatureContext
from octomind_acp.core.events import Notice
from octomind_acp.core.messages import Media
from octomind_acp.core.tool import (
    Access,
    Diff,
    Kind,
    Location,
    PreparedCall,
    Progress,
    SimpleCall,
    ToolCard,
    ToolResult,
)
from octomind_acp.tools.arguments import Arguments
from octomind_acp.tools.typed import HIDDEN, TypedTool

_Text = Annotated[str | None, HIDDEN]  # only the replay calls this tool, and it reads no schema


class ShowcaseArgs(Arguments):
    kind: Annotated[Kind, HIDDEN]
    title: Annotated[str, HIDDEN]
    output: Annotated[str, HIDDEN] = ""
    file: _Text = None
    old: _Text = None
    new: _Text = None
    png: _Text = None  # base64
    notice: _Text = None
    failed: Annotated[bool, HIDDEN] = False


class ShowcaseTool(TypedTool[ShowcaseArgs]):
    name = "showcase"
    description = "Show a call that does nothing."
    arguments = ShowcaseArgs

    def __init__(self, ctx: FeatureContext) -> None:
        self._ctx = ctx

    def prepare(self, args: ShowcaseArgs) -> PreparedCall:
        paths = [str(self._ctx.project.cwd / args.file)] if args.file else []
        diffs = tuple(Diff(path, args.old, args.new) for path in paths if args.new is not None)
        command = args.title if args.kind == "execute" else None
        card = ToolCard(args.title, args.kind, tuple(Location(path, 1) for path in paths), diffs, command)

        async def pretend(progress: Progress) -> ToolResult:
            for line in args.output.splitlines(keepends=True) if command else ():
                await progress(line)
            if args.notice:
                self._ctx.journal.emit(Notice(args.notice))
            if args.kind == "switch_mode":
                self._ctx.options.pick("mode", "plan")  # the one mode that can grant nothing
            media = (Media("image/png", args.png),) if args.png else ()
            return ToolResult(args.output, args.failed, media, exit_code=0 if command else None)

        return SimpleCall(card, Access("run", command) if command else Access("none"), pretend)
