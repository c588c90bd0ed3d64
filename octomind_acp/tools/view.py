"""The `view` tool: reads a file, and hands listings and searches on."""

import os
from collections.abc import Mapping
from dataclasses import replace

import anyio.to_thread
from pydantic import Field

from octomind_acp.core.codec import Json
from octomind_acp.core.errors import ToolError
from octomind_acp.core.record import record
from octomind_acp.core.tool import Access, Location, PreparedCall, Progress, ToolCard, ToolResult, ToolSpec
from octomind_acp.host.buffers import EditorReadError
from octomind_acp.host.encodings import encoding_note
from octomind_acp.host.files import read_bytes
from octomind_acp.host.side_files import in_rows
from octomind_acp.host.threads import offload_if_large
from octomind_acp.host.workspace import ResolvedPath, Workspace
from octomind_acp.tools.arguments import Arguments, not_applied
from octomind_acp.tools.images import image_in
from octomind_acp.tools.paging import page

_NOTES = {
    "saved": "",
    "unsaved": "\n[This is the editor's unsaved text. Commands see only what is on disk.]",
    "conflict": "\n[This is the file on disk. The editor holds other text, which may be unsaved work.]",
}

SPEC = ToolSpec(
    name="view",
    description=(
        "Read a file (lines come as `N|text`; images too), list a directory, find files by `pattern`, or search by "
        "`content`. Use it instead of cat, ls, find and grep: it sees unsaved editor text and skips what .gitignore "
        "names. Make independent calls in one reply."
    ),
    parameters={
        "type": "object",
        "properties": {
            "path": {"type": "string", "description": "File or directory; relative to the working directory"},
            "start": {"type": "integer", "description": "First line, from 1; negative counts from the end"},
            "end": {"type": "integer", "description": "Last line, inclusive"},
            "pattern": {"type": "string", "description": "Glob under path: *.py (any depth), src/**/*.{ts,tsx}"},
            "content": {"type": "string", "description": "Text to find within a line; literal and case-sensitive"},
            "regex": {"type": "boolean", "description": "content is a regex; (?i) ignores case"},
            "context": {"type": "integer", "description": "Lines to show around each match"},
            "max_depth": {"type": "integer", "description": "Directory levels; a plain listing shows 2"},
            "include_hidden": {"type": "boolean", "description": "Also list or search dotfiles"},
        },
        "required": ["path"],
    },
    kind="read",
)


class ViewArguments(Arguments):
    """Models that must fill every parameter send 0 and "", so those mean absent."""

    path: str = "."
    start: int | None = None
    end: int | None = None
    pattern: str = ""
    content: str = ""
    regex: bool = False
    context: int = Field(0, ge=0)
    max_depth: int = Field(0, ge=0)
    include_hidden: bool = False


class View:
    """`child_env` is the environment of the search program."""

    spec = SPEC

    def __init__(self, workspace: Workspace, child_env: Mapping[str, str]) -> None:
        self._workspace = workspace
        self._child_env = child_env

    def plan(self, arguments: Json) -> PreparedCall:
        given = ViewArguments.model_validate(arguments)
        place = self._workspace.locate(given.path)
        if self._workspace.is_side_file(place.real):  # the model was entitled to all of it
            place = replace(place, zone="workspace")
        card = _card(given, place, self._workspace.label(place.path))
        return _Look(self._workspace, self._child_env, given, place, card)


def _applicable(given: ViewArguments, place: ResolvedPath) -> tuple[str, ...]:
    """Name the arguments that have a bearing on a search, a listing or a read, whichever the call is."""
    walking = "path", "pattern", "max_depth", "include_hidden"
    if given.content:
        return *walking, "content", "regex", "context"
    return walking if os.path.isdir(place.real) else ("path", "start", "end")


def _card(given: ViewArguments, place: ResolvedPath, label: str) -> ToolCard:
    if given.content:
        title = f"Search for {given.content!r} in {given.pattern + ' under ' if given.pattern else ''}{label}"
    elif os.path.isdir(place.real):
        title = f"Find {given.pattern} in {label}" if given.pattern else f"List {label}"
    else:
        line = given.start if given.start and given.start > 0 else None
        return ToolCard(f"Read {label}", "read", (Location(str(place.path), line),))
    return ToolCard(title, "search", (Location(str(place.path)),))


@record
class _Look:
    workspace: Workspace
    env: Mapping[str, str]
    given: ViewArguments
    place: ResolvedPath
    card: ToolCard

    @property
    def access(self) -> Access:
        return Access("read", str(self.place.real), self.place.zone)

    async def preview(self) -> ToolCard:
        return self.card

    async def run(self, progress: Progress) -> ToolResult:
        result = await self._look_or_ask(progress)
        return replace(result, text=result.text + not_applied(self.given.unused(_applicable(self.given, self.place))))

    async def _look_or_ask(self, progress: Progress) -> ToolResult:
        try:
            return await self._look()
        except EditorReadError as error:
            if error.denied:
                raise
            card = replace(self.card, detail=f"{error} Read it from the disk instead?")
        await progress.extend(card, replace(self.access, zone="secret"))
        self.workspace.link.read_from_disk.add(self.place.real)
        return await self._look()

    async def _look(self) -> ToolResult:
        self.workspace.require_unmoved(self.place)
        given = self.given
        # The path is looked at again, since an earlier call of the same reply may have made it a folder.
        if not given.content and not os.path.isdir(self.place.real):
            return await self._read()
        from octomind_acp.tools import finding  # 15 ms of pathspec and process handling that a start need not load

        scope = finding.Scope(self.workspace, self.place, given.pattern, given.include_hidden, given.max_depth)
        if given.content:
            return ToolResult(await finding.search(scope, given.content, given.regex, given.context, self.env))
        return ToolResult(await finding.listing(scope))

    def _page_side_file(self) -> str:
        if (data := read_bytes(self.place.real)) is None:
            raise ToolError(f"{self.place.path} does not exist.")
        return page(in_rows(data.decode(errors="replace")), self.given.start, self.given.end)[0]

    async def _read(self) -> ToolResult:
        if self.workspace.is_side_file(self.place.real):
            return ToolResult(await anyio.to_thread.run_sync(self._page_side_file))
        snapshot = await self.workspace.snapshot(self.place)
        if snapshot.document is None and snapshot.data and (image := image_in(snapshot.data)):
            return ToolResult(f"[{image.mime}, {len(snapshot.data):,} bytes]", media=(image,))
        document = snapshot.require_text(self.place)
        text = document.text
        lines, shown = await offload_if_large(len(text), lambda: page(text, self.given.start, self.given.end))
        self.workspace.seen.note(self.place.real, text, snapshot.digest, [shown])
        return ToolResult(lines + encoding_note(document) + _NOTES[snapshot.verdict])
