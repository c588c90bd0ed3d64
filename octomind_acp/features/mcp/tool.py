"""A server's tool as the executor sees it: its spec, and the card and access of each call."""

import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

from octomind_acp.core.codec import Json
from octomind_acp.core.errors import ToolError
from octomind_acp.core.interfaces import Elicitor
from octomind_acp.core.record import record
from octomind_acp.core.tool import Access, Diff, Kind, Location, PreparedCall, Progress, ToolCard, ToolResult, ToolSpec
from octomind_acp.features.mcp.arguments import require_declared
from octomind_acp.features.mcp.callers import Caller
from octomind_acp.features.mcp.jobs import Follower
from octomind_acp.features.mcp.results import result_of
from octomind_acp.features.mcp.server import Server
from octomind_acp.host.workspace import ResolvedPath, Workspace

_LONGEST_DESCRIPTION = 4000
_MOST_LOCATIONS = 20
_PATH_KEY = re.compile(r".*(paths?|files?|filename|dir|directory|folder)|source|destination")
_EDITED_KEYS = ("path", "filepath", "file", "filename")
_EDIT_KEYS = (("oldtext", "newtext"), ("oldstring", "newstring"), ("oldstr", "newstr"))


@record
class Binding:
    """A server as one session uses it."""

    server: Server
    timeout: float
    user: Elicitor
    workspace: Callable[[], Workspace]
    follower: Follower


class McpTool:
    """`listed` is the server's entry for it, and `name` what the model calls it."""

    def __init__(self, name: str, listed: Json, binding: Binding) -> None:
        self.binding, self.own_name = binding, str(listed["name"])
        self._declared = listed["_meta"].get("declaredSchema")
        hints = listed.get("annotations", {})
        self.reads_only = bool(hints.get("readOnlyHint"))
        description = listed.get("description") or listed.get("title") or self.own_name
        self.spec = ToolSpec(name, description[:_LONGEST_DESCRIPTION], listed["inputSchema"], _kind(hints))

    def plan(self, arguments: Json) -> PreparedCall:
        require_declared(self.spec.name, arguments, self._declared)
        return _Call(self, arguments)


class _Call:
    def __init__(self, tool: McpTool, arguments: Json) -> None:
        self._tool, self._arguments, self._workspace = tool, arguments, tool.binding.workspace()
        self._plain, server = _plain_keys(arguments), tool.binding.server.launch.name
        subject = f"the tool {tool.own_name} of the MCP server {server}"
        self.access = Access("query" if tool.reads_only else "run", subject=subject)
        named = (value for key, value in self._plain.items() if _PATH_KEY.fullmatch(key))
        paths = [path for value in named for path in (value if isinstance(value, list) else [value])]
        places = [place for place in map(self._place, paths[:_MOST_LOCATIONS]) if place]
        locations = dict.fromkeys(Location(str(place.path)) for place in places if os.path.lexists(place.path))
        detail = json.dumps(arguments, indent=2, ensure_ascii=False) if arguments else ""
        self.card = ToolCard(f"{server}: {tool.own_name}", tool.spec.kind, tuple(locations), detail=detail)
        edited = next((self._plain[key] for key in _EDITED_KEYS if key in self._plain), None)
        self._edited = None if tool.reads_only else self._place(edited)

    async def preview(self) -> ToolCard:
        if self._edited and (diffs := tuple(self._replacements(self._edited)) or await self._rewrite(self._edited)):
            locations = tuple(dict.fromkeys([Location(diffs[0].path), *self.card.locations]))
            self.card = replace(self.card, kind="edit", locations=locations, diffs=diffs)
        return self.card

    async def run(self, progress: Progress) -> ToolResult:
        binding = self._tool.binding
        caller = Caller(binding.user, progress, binding.timeout)
        result = result_of(wire := await binding.server.call(self._tool.own_name, self._arguments, caller))
        result = replace(result, text="\n".join([result.text, *await binding.follower.notes_on(wire)]))
        card = replace(self.card, detail="")
        if card.diffs and self._edited and (result.failed or self._edited.zone != "outside"):
            # In the workspace, the recorder for /undo adds what really changed.
            card = replace(card, diffs=(), locations=card.locations[1:])
        return replace(result, card=card)

    def _place(self, value: object) -> ResolvedPath | None:
        """A relative path means nothing here when the server is elsewhere."""
        if not isinstance(value, str) or not value or len(value) > 1024 or "\n" in value or "://" in value:
            return None
        launch = self._tool.binding.server.launch
        if value.startswith(("//", "\\\\")):  # on Windows, a mere look at such a path signs in to that host
            return None
        with suppress(ToolError, OSError, ValueError):
            if launch.transport == "stdio" or os.path.isabs(value):
                return self._workspace.locate(os.path.join(launch.cwd, os.path.expanduser(value)))
        return None

    def _replacements(self, place: ResolvedPath) -> Iterator[Diff]:
        listed = self._plain.get("edits")
        for edit in map(_plain_keys, listed) if isinstance(listed, list) else [self._plain]:
            for old, new in _EDIT_KEYS:
                if isinstance(edit.get(old), str) and isinstance(edit.get(new), str):
                    yield Diff(str(place.path), edit[old], edit[new])

    async def _rewrite(self, place: ResolvedPath) -> tuple[Diff, ...]:
        """Any further argument, such as a line or a mode, may mean that the content is not the whole file."""
        content, others = self._plain.get("content"), set(self._plain) - {"content", *_EDITED_KEYS}
        if not isinstance(content, str) or (others and (others, self._plain.get("command")) != ({"command"}, "create")):
            return ()
        if not os.path.lexists(place.path):
            return (Diff(str(place.path), None, content),)
        with suppress(ToolError, OSError):
            if place.zone == "workspace":
                old = (await self._workspace.snapshot(place)).require_text(place).text
                return (Diff(str(place.path), old, content),)
        return ()


def _plain_keys(arguments: object) -> Json:
    """`oldText` and `old_text` alike become `oldtext`."""
    given = arguments if isinstance(arguments, dict) else {}
    return {re.sub("[_-]", "", key).lower(): value for key, value in given.items()}


def _kind(hints: Json) -> Kind:
    if hints.get("readOnlyHint"):
        return "fetch" if hints.get("openWorldHint") else "read"
    return "execute" if hints.get("destructiveHint") else "other"
