"""The `showcase` tool, with which `replay:showcase` shows a client every kind of call without touching anything."""

from collections.abc import Callable
from pathlib import Path

from octomind_acp.context import FeatureContext
from octomind_acp.core.codec import Json
from octomind_acp.core.events import Notice, Sink
from octomind_acp.core.feature import Feature, Toolset
from octomind_acp.core.messages import Media
from octomind_acp.core.record import record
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
    ToolSpec,
)
from octomind_acp.tools.arguments import Arguments

_MODEL = "replay:showcase"


class _Arguments(Arguments):
    kind: Kind
    title: str
    output: str = ""
    file: str | None = None
    old: str | None = None
    new: str | None = None
    png: str | None = None  # base64
    notice: str | None = None
    failed: bool = False


@record
class _Showcase:
    sink: Sink
    cwd: Path
    pick: Callable[[str, str], object]
    spec = ToolSpec("showcase", "Show a call that does nothing.", {"type": "object"}, "other")

    def plan(self, arguments: Json) -> PreparedCall:
        given = _Arguments.model_validate(arguments)
        paths = [str(self.cwd / given.file)] if given.file else []
        diffs = tuple(Diff(path, given.old, given.new) for path in paths if given.new is not None)
        command = given.title if given.kind == "execute" else None
        card = ToolCard(given.title, given.kind, tuple(Location(path, 1) for path in paths), diffs, command)

        async def pretend(progress: Progress) -> ToolResult:
            for line in given.output.splitlines(keepends=True) if command else ():
                await progress(line)
            if given.notice:
                self.sink.emit(Notice(given.notice))
            if given.kind == "switch_mode":
                self.pick("mode", "plan")  # the one mode that can grant nothing
            media = (Media("image/png", given.png),) if given.png else ()
            return ToolResult(given.output, given.failed, media, exit_code=0 if command else None)

        return SimpleCall(card, Access("run", command) if command else Access("none"), pretend)


def build(ctx: FeatureContext) -> Feature:
    shown, picked = [Toolset([_Showcase(ctx.journal, ctx.project.cwd, ctx.options.pick)])], ctx.history.settings
    return Feature(dynamic_tools=lambda: shown if picked.get("model", ctx.settings.model.name) == _MODEL else ())
