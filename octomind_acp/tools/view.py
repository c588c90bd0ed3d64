"""The `view` tool, which reads a file, lists a folder or searches."""

import os
from collections.abc import Mapping
from dataclasses import replace

import anyio.to_thread
from pydantic import Field

from octomind_acp.core.codec import Json
from octomind_acp.core.errors import ToolError
from octomind_acp.core.record import record
from octomind_acp.core.tool import Access, Location, PreparedCall, Progress, ToolCard, ToolResult
from octomind_acp.host.buffers import EditorReadError
from octomind_acp.host.encodings import encoding_note
from octomind_acp.host.files import read_bytes
from octomind_acp.host.side_files import in_rows
from octomind_acp.host.threads import offload_if_large
from octomind_acp.host.workspace import ResolvedPath, Workspace
from octomind_acp.tools.arguments import Arguments, not_applied
from octomind_acp.tools.images import image_in
from octomind_acp.tools.paging import page
from octomind_acp.tools.typed import TypedTool

_NOTES = {
    "saved": "",
    "unsaved": "\n[This is the editor's unsaved text. Commands see only what is on disk.]",
    "conflict": "\n[This is the file on disk. The editor holds other text, which may be unsaved work.]",
}


class ViewArgs(Arguments):
    """The arguments of `view`. Models that must fill in every parameter send 0 and "", so those mean absent."""

    path: str = Field(description="File or directory; relative to the working directory")
    start: int | None = Field(None, description="First line, from 1; negative counts from the end")
    end: int | None = Field(None, description="Last line, inclusive")
    pattern: str = Field("", description="Glob under path: *.py (any depth), src/**/*.{ts,tsx}")
    content: str = Field("", description="Text to find within a line; literal and case-sensitive")
    regex: bool = Field(False, description="content is a regex; (?i) ignores case")
    context: int = Field(0, ge=0, description="Lines to show around each match")
    max_depth: int = Field(0, ge=0, description="Directory levels; a plain listing shows 2")
    include_hidden: bool = Field(False, description="Also list or search dotfiles")


class View(TypedTool[ViewArgs]):
    """Reads, lists and searches the files of a workspace. The search program runs with `env`."""

    name = "view"
    description = (
        "Read a file (lines come as `N|text`; images too), list a directory, find files by `pattern`, or search by "
        "`content`. Use it instead of cat, ls, find and grep: it sees unsaved editor text and skips what .gitignore "
        "names. Make independent calls in one reply."
    )
    arguments = ViewArgs
    kind = "read"

    def __init__(self, workspace: Workspace, env: Mapping[str, str]) -> None:
        self._workspace, self._env = workspace, env

    def plan(self, arguments: Json) -> PreparedCall:
        """Accept a call without a path too, although the model is told to give one."""
        return super().plan(arguments | {"path": "."} if arguments.get("path") is None else arguments)

    def prepare(self, args: ViewArgs) -> PreparedCall:
        target = self._workspace.locate(args.path)
        if self._workspace.is_side_file(target.real):  # it holds a result that the model was already allowed to see
            target = replace(target, zone="workspace")
        card = _card(args, target, self._workspace.label(target.path))
        access = Access("read", str(target.real), target.zone)
        return _ViewCall(self._workspace, self._env, args, target, card, access)


def _applicable(args: ViewArgs, target: ResolvedPath) -> tuple[str, ...]:
    """Name the arguments that have a bearing on a search, a listing or a read, whichever the call is."""
    walking = "path", "pattern", "max_depth", "include_hidden"
    if args.content:
        return *walking, "content", "regex", "context"
    return walking if os.path.isdir(target.real) else ("path", "start", "end")


def _card(args: ViewArgs, target: ResolvedPath, label: str) -> ToolCard:
    if args.content:
        title = f"Search for {args.content!r} in {args.pattern + ' under ' if args.pattern else ''}{label}"
    elif os.path.isdir(target.real):
        title = f"Find {args.pattern} in {label}" if args.pattern else f"List {label}"
    else:
        line = args.start if args.start and args.start > 0 else None
        return ToolCard(f"Read {label}", "read", (Location(str(target.path), line),))
    return ToolCard(title, "search", (Location(str(target.path)),))


@record
class _ViewCall:
    """A prepared read, listing or search."""

    workspace: Workspace
    env: Mapping[str, str]
    args: ViewArgs
    target: ResolvedPath
    card: ToolCard
    access: Access

    async def preview(self) -> ToolCard:
        return self.card

    async def run(self, progress: Progress) -> ToolResult:
        result = await self._view_or_ask(progress)
        return replace(result, text=result.text + not_applied(self.args.unused(_applicable(self.args, self.target))))

    async def _view_or_ask(self, progress: Progress) -> ToolResult:
        try:
            return await self._view()
        except EditorReadError as error:
            if error.denied:
                raise
            card = replace(self.card, detail=f"{error} Read it from the disk instead?")
        await progress.extend(card, replace(self.access, zone="secret"))
        self.workspace.link.read_from_disk.add(self.target.real)
        return await self._view()

    async def _view(self) -> ToolResult:
        self.workspace.require_unmoved(self.target)
        args = self.args
        # The path is looked at again, since an earlier call of the same reply may have made it a folder.
        if not args.content and not os.path.isdir(self.target.real):
            return await self._read()
        from octomind_acp.tools import search  # saves 15 ms, mostly of pathspec, until something is listed

        scope = search.SearchScope(self.workspace, self.target, args.pattern, args.include_hidden, args.max_depth)
        if args.content:
            return ToolResult(await search.find_text(scope, args.content, args.regex, args.context, self.env))
        return ToolResult(await search.list_files(scope))

    def _page_side_file(self) -> str:
        if (data := read_bytes(self.target.real)) is None:
            raise ToolError(f"{self.target.path} does not exist.")
        return page(in_rows(data.decode(errors="replace")), self.args.start, self.args.end)[0]

    async def _read(self) -> ToolResult:
        if self.workspace.is_side_file(self.target.real):
            return ToolResult(await anyio.to_thread.run_sync(self._page_side_file))
        snapshot = await self.workspace.snapshot(self.target)
        if snapshot.document is None and snapshot.data and (image := image_in(snapshot.data)):
            return ToolResult(f"[{image.mime}, {len(snapshot.data):,} bytes]", media=(image,))
        document = snapshot.require_text(self.target)
        text = document.text
        lines, shown = await offload_if_large(len(text), lambda: page(text, self.args.start, self.args.end))
        self.workspace.seen.note(self.target.real, text, snapshot.digest, [shown])
        return ToolResult(lines + encoding_note(document) + _NOTES[snapshot.verdict])
