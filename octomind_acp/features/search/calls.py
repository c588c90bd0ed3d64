"""A call of `semantic_search`: its arguments, the index that serves it, and the wording of its result."""

import os
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from pathlib import Path

import anyio
import anyio.to_thread
from pydantic import Field

from octomind_acp.core.codec import Json, printable
from octomind_acp.core.errors import ToolError
from octomind_acp.core.tool import Access, Location, PreparedCall, Progress, SimpleCall, ToolCard, ToolResult
from octomind_acp.features.search.chunks import Chunk
from octomind_acp.features.search.index import Index, Supplies
from octomind_acp.features.search.scan import MOST_FILES, Scanner
from octomind_acp.host.tree import Tree
from octomind_acp.host.workspace import HIDDEN_FILES_NOTE, ResolvedPath
from octomind_acp.semantic.words import terms
from octomind_acp.tools.arguments import Arguments
from octomind_acp.tools.paging import numbered

_USUAL_RESULTS, _MOST_RESULTS = 5, 20
_MOST_QUERIES, _LONGEST_QUERY = 5, 2000
_SNIPPET_LINES, _LINE_CHARACTERS = 10, 200


class _Arguments(Arguments):
    query: str | list[str]
    path: str = "."
    max_results: int = Field(0, ge=0)


class Searches:
    """Holds the index of the session's folder, and that of the last folder searched which the first leaves out."""

    def __init__(self, supplies: Supplies) -> None:
        self._supplies, self._workspace = supplies, supplies.workspace
        self._indexes: dict[Path, Index] = {}
        self._lock = anyio.Lock()  # so that no index is closed under a search

    def plan(self, arguments: Json) -> PreparedCall:
        given = _Arguments.model_validate(arguments)
        asked = [given.query] if isinstance(given.query, str) else given.query
        queries = [printable(self._supplies.redact(query.strip())) for query in asked if query.strip()]
        if not 0 < len(queries) <= _MOST_QUERIES or max(map(len, queries)) > _LONGEST_QUERY:
            raise ToolError(f"`query` takes 1 to {_MOST_QUERIES} texts of 1 to {_LONGEST_QUERY:,} characters.")
        place = self._workspace.locate(given.path)
        if place.zone == "secret":
            raise ToolError(f"{place.path} may hold secrets, so it is never searched.")
        title = f"Search for {' and '.join(map(repr, queries))} in {self._workspace.label(place.path)}"
        card = ToolCard(title, "search", (Location(str(place.path)),))
        run = partial(self._run, queries, place, min(given.max_results or _USUAL_RESULTS, _MOST_RESULTS), card)
        return SimpleCall(card, Access("read", str(place.real), place.zone), run)

    async def aclose(self) -> None:
        while self._indexes:
            await self._indexes.popitem()[1].aclose()

    async def _run(
        self, queries: list[str], place: ResolvedPath, most: int, card: ToolCard, progress: Progress
    ) -> ToolResult:
        workspace = self._workspace
        workspace.require_unmoved(place)
        root, start = await anyio.to_thread.run_sync(self._scope, place)
        blocked = workspace.unreadable()

        def path(name: str) -> Path:
            return place.path / (root / name).relative_to(place.real)

        def shows(name: str) -> bool:
            real = root / name
            return real.is_relative_to(place.real) and not (blocked and blocked(workspace.label(path(name)), real))

        async def refused(names: Collection[str]) -> set[str]:
            places = {name: ResolvedPath(path(name), root / name, place.zone) for name in names}
            return await workspace.refused_by_editor(places)

        async with self._lock:
            index = await self._index(root)
            chunks = await index.search(queries, start, shows, most, refused)
        stems = set(terms(" ".join(queries)))
        parts = [f"{workspace.label(path(c.file))}:{c.first}-{c.last}\n{_snippet(c, stems)}" for c in chunks]
        parts = parts or ["No matches (secrets, ignored files and dotfiles are skipped)."]
        if index.pending or not index.scan.finished:
            parts.append("[Indexing goes on in the background, so a later search may find more.]")
        if len(index.scan.stamps) == MOST_FILES:
            parts.append(f"[Only the {MOST_FILES:,} files nearest the top are indexed. Search the rest with view.]")
        if blocked:
            parts.append("[Files that a guardrail blocks from being read are left out.]")
        if workspace.link.has_hidden_files:
            parts.append(HIDDEN_FILES_NOTE)
        locations = tuple(Location(str(path(chunk.file)), chunk.first) for chunk in chunks)
        return ToolResult("\n\n".join(parts), card=replace(card, locations=locations or card.locations))

    def _scope(self, place: ResolvedPath) -> tuple[Path, str]:
        """The folder whose index serves, and how the names of the wanted files start in it."""
        if not os.path.exists(place.real):
            raise ToolError(f"{place.path} does not exist.")
        is_folder, root = os.path.isdir(place.real), self._workspace.root_of(place.real)
        if root and root != place.real:
            start = place.real.relative_to(root).as_posix() + "/" * is_folder
            if printable(start) == start and Tree(self._workspace, root, None, False, None).admits(start):
                return root, start
        if not is_folder:
            raise ToolError(f"{place.path} is ignored, hidden or outside the workspace. Search it with view.")
        return place.real, ""

    async def _index(self, root: Path) -> Index:
        if root not in self._indexes:
            for other in [other for other in self._indexes if self._workspace.root_of(other) != other]:
                await self._indexes.pop(other).aclose()
            scanner = await anyio.to_thread.run_sync(Scanner, self._workspace, root)
            self._indexes[root] = Index(self._supplies, root, scanner)
        return self._indexes[root]


def _snippet(chunk: Chunk, stems: Collection[str]) -> str:
    """The run of lines with the most of the query's words, and of equal runs the first."""
    lines = chunk.body.split("\n")
    found = [{stem for stem in terms(line[:_LINE_CHARACTERS]) if stem in stems} for line in lines]
    starts = range(max(len(lines) - _SNIPPET_LINES, 0) + 1)
    start = max(starts, key=lambda start: len(set().union(*found[start : start + _SNIPPET_LINES])))
    shown = enumerate(lines[start : start + _SNIPPET_LINES], chunk.first + start)
    return "\n".join(numbered(number, line, _LINE_CHARACTERS) for number, line in shown)
