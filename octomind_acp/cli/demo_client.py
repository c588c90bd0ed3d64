"""The demo's stand-in for an editor: prints a session's updates and answers its permission requests."""

import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from acp import schema

from octomind_acp.cli.screen import Screen, Style
from octomind_acp.core.diffs import unified_diff

_DIFF_STYLES: dict[str, Style] = {"+": "green", "-": "red", "@": "cyan"}
_OUTPUT_LINES = 20


@dataclass
class _Call:
    """What is known of a tool call, and how much of it is on the screen."""

    title: str = ""
    kind: str = "other"
    output: str = ""
    diff: tuple[str, ...] = ()
    shown_diff: tuple[str, ...] = ()


class TerminalClient:
    """An ACP client with no file or terminal services."""

    def __init__(self, screen: Screen, project: Path, approve_all: bool) -> None:
        self._screen = screen
        self._project = project
        self._approve_all = approve_all
        self._calls: dict[str, _Call] = {}
        self._last_shown = ""  # the call or kind of chunk that was printed last

    async def session_update(self, session_id: str, update: object, **_: object) -> None:
        if isinstance(update, schema.AgentMessageChunk | schema.AgentThoughtChunk):
            if isinstance(update.content, schema.TextContentBlock):
                self._switch_to(update.session_update)
                is_thought = isinstance(update, schema.AgentThoughtChunk)
                self._screen.write(update.content.text, "dim" if is_thought else "plain")
        elif isinstance(update, schema.ToolCallStart | schema.ToolCallProgress):
            call = self._merge(update)
            if update.status in ("in_progress", "completed", "failed"):
                self._show(update.tool_call_id)
            if update.status in ("completed", "failed"):
                self._show_end(call, failed=update.status == "failed")

    async def request_permission(
        self, session_id: str, tool_call: schema.ToolCallUpdate, options: list[schema.PermissionOption], **_: object
    ) -> schema.RequestPermissionResponse:
        self._merge(tool_call)
        self._show(tool_call.tool_call_id)
        wanted = "allow_once" if self._consents() else "reject_once"
        for option in options:
            if option.kind == wanted:
                chosen = schema.AllowedOutcome(outcome="selected", option_id=option.option_id)
                return schema.RequestPermissionResponse(outcome=chosen)
        return schema.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome="cancelled"))

    def _consents(self) -> bool:
        if self._approve_all:
            self._screen.line("  approved by the demo", "dim")
            return True
        if not (sys.stdin and sys.stdin.isatty()):
            self._screen.line("  refused: there is no terminal to ask on", "red")
            return False
        self._screen.write("  Allow? [y/N] ", "bold")
        # Blocking the loop is the point: nothing may scroll the question away, or ask another over it.
        return sys.stdin.readline().strip().lower() in ("y", "yes")

    def _merge(self, update: schema.ToolCallStart | schema.ToolCallProgress | schema.ToolCallUpdate) -> _Call:
        call = self._calls.setdefault(update.tool_call_id, _Call())
        call.title, call.kind = update.title or call.title, update.kind or call.kind
        for item in update.content or ():
            if isinstance(item, schema.FileEditToolCallContent):
                call.diff = self._diff(item)
            elif isinstance(item, schema.ContentToolCallContent) and isinstance(item.content, schema.TextContentBlock):
                call.output = item.content.text
        return call

    def _diff(self, change: schema.FileEditToolCallContent) -> tuple[str, ...]:
        name = change.path.removeprefix(f"{self._project}{os.sep}")
        hunks = unified_diff(change.old_text or "", change.new_text)
        return (f"--- {name}", f"+++ {name}", *(line for hunk in hunks for line in (hunk.header, *hunk.lines)))

    def _switch_to(self, source: str) -> bool:
        """Leave a gap when something else was printed last, and say whether it was."""
        changed, self._last_shown = source != self._last_shown, source
        if changed:
            self._screen.line("")
        return changed

    def _show(self, call_id: str) -> None:
        call = self._calls[call_id]
        if self._switch_to(call_id):
            self._screen.line(f"[{call.kind}] {call.title}", "cyan")
        if call.diff != call.shown_diff:
            call.shown_diff = call.diff
            for line in call.diff:
                self._screen.line(f"  {line}", _DIFF_STYLES.get(line[0], "plain"))

    def _show_end(self, call: _Call, failed: bool) -> None:
        if failed or call.kind == "execute":
            lines = _unfenced(call.output)
            if len(lines) > _OUTPUT_LINES:
                self._screen.line(f"  | ({len(lines) - _OUTPUT_LINES} earlier lines)", "dim")
            for line in lines[-_OUTPUT_LINES:]:
                self._screen.line(f"  | {line}".rstrip(), "dim")
        self._screen.line("  failed" if failed else "  done", "red" if failed else "green")


def _unfenced(markdown: str) -> list[str]:
    """Return the lines of a call's text without the code fence that is there for editors."""
    lines = markdown.rstrip().split("\n") if markdown.strip() else []
    fence = re.match("`{3,}", markdown)
    return [line for line in lines[1:] if line != fence[0]] if fence else lines
