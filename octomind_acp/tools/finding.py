"""Listings, globs and searches, worded and capped for the model."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path

import anyio.to_thread

from octomind_acp.core.errors import ToolError
from octomind_acp.core.record import record
from octomind_acp.host.grep import Grep, Line
from octomind_acp.host.tree import Tree
from octomind_acp.host.workspace import Place, Workspace
from octomind_acp.tools.paging import numbered

_LISTING_DEPTH = 2
_MOST_ENTRIES = 500
_MOST_FILES = 100
_MOST_LINES = 500
_MOST_CHARACTERS = 30_000
_MOST_CONTEXT = 50
_LINE_CHARACTERS = 400
# Said whether or not such a file matches, since that alone would give its text away.
_GUARDED = "\n\n[Files that a guardrail blocks from being read are left out.]"


@record
class Scope:
    """Where to look. An empty `pattern` and a `depth` of 0 set no limit."""

    workspace: Workspace
    place: Place
    pattern: str
    hidden: bool
    depth: int

    def tree(self, default_depth: int | None = None) -> Tree:
        return Tree(self.workspace, self.place.real, self.pattern, self.hidden, self.depth or default_depth)

    def label(self, name: str) -> str:
        """A name in the tree as a path that the model can pass back."""
        return self.workspace.label(self.place.path / name) + "/" * name.endswith("/")

    def skipped(self) -> str:
        return "ignored files" if self.hidden else "ignored files and dotfiles"


async def listing(scope: Scope) -> str:
    """One path a line. Over the cap, the deepest are the ones left out."""

    def collect() -> list[str]:
        return list(islice(scope.tree(None if scope.pattern else _LISTING_DEPTH).walk(), _MOST_ENTRIES + 1))

    names = await anyio.to_thread.run_sync(collect)
    if not names:
        return f"No files found ({scope.skipped()} are skipped)."
    rows = [scope.label(name) for name in sorted(names[:_MOST_ENTRIES])]
    if len(names) > _MOST_ENTRIES:
        rows.append(f"[Cut at {_MOST_ENTRIES} entries. Narrow path or pattern.]")
    return "\n".join(rows)


async def search(scope: Scope, query: str, regex: bool, context: int, env: Mapping[str, str]) -> str:
    """Matching lines under the path of their file."""
    if "\n" in query or "\0" in query:
        raise ToolError("`content` is matched within one line, so it cannot contain a newline or NUL.")
    grep, context = Grep(query, regex, env), min(context, _MOST_CONTEXT)
    advice = " `content` is literal unless regex is true." if not regex and set(query) & set("|\\*^$") else ""
    if not os.path.isdir(scope.place.real):
        lines, cut = await _search_file(scope, grep, context)
        return _render(scope, lines, cut, 1, context) if lines else f"No matches.{advice}"
    tree = await anyio.to_thread.run_sync(scope.tree)
    files = await anyio.to_thread.run_sync(tree.searchable, await grep.files(tree))
    note = ""
    if blocked := scope.workspace.unreadable():
        found, note = files, _GUARDED
        files = await anyio.to_thread.run_sync(
            lambda: [name for name in found if not blocked(scope.label(name), tree.root / name)]
        )
    if not files:
        return f"No matches (secrets, {scope.skipped()} are skipped).{advice}{note}"
    lines, cut = await grep.lines(tree.root, files[:_MOST_FILES], context, _MOST_LINES + 1)
    return _render(scope, lines, cut, len(files), context) + note


async def _search_file(scope: Scope, grep: Grep, context: int) -> tuple[list[Line], bool]:
    place = scope.place
    if place.zone == "secret":
        raise ToolError(f"{place.path} may hold secrets, so it is never searched. View it without `content`.")
    snapshot = await scope.workspace.snapshot(place)
    document = snapshot.require_text(place)
    if snapshot.verdict != "unsaved":
        lines, cut = await grep.lines(place.real.parent, [place.real.name], context, _MOST_LINES + 1)
    else:
        with tempfile.TemporaryDirectory() as folder:  # git grep reads only files
            Path(folder, "buffer").write_bytes(document.encode())
            lines, cut = await grep.lines(Path(folder), ["buffer"], context, _MOST_LINES + 1)
    return [Line("", line.number, line.text, line.length) for line in lines], cut


def _render(scope: Scope, lines: Sequence[Line], cut: bool, files: int, context: int) -> str:
    rows: list[str] = []
    size, shown, previous = 0, 0, None
    for line in lines[:_MOST_LINES]:
        if size > _MOST_CHARACTERS:
            break
        if previous is None or line.file != previous.file:
            rows.append(f"\n{scope.label(line.file)}")
        elif context and line.number > previous.number + 1:
            rows.append("--")
        rows.append(numbered(line.number, line.text, _LINE_CHARACTERS, line.length))
        size, shown, previous = size + len(rows[-1]), shown + 1, line
    if cut or shown < len(lines) or len({line.file for line in lines}) < files:
        rows.append(f"\n[Cut short. Matching files: {files}. Narrow path, pattern or content.]")
    return "\n".join(rows).lstrip("\n")
