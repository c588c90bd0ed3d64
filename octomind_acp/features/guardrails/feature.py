"""Follows each `.agents/guardrails.toml` from the project's root down, and joins their rules to a session's turns.

The rules' own code is imported late throughout, so a project with no such file pays one `stat` a folder each step.
"""

import os
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from octomind_acp.config.evolved import GUARDS, evolved_folder
from octomind_acp.config.paths import GUARDRAILS
from octomind_acp.context import FeatureContext
from octomind_acp.core.codec import Json, printable
from octomind_acp.core.events import Derived, Saved, TurnStarted
from octomind_acp.core.feature import Feature
from octomind_acp.core.hooks import Hooks
from octomind_acp.core.interfaces import Capabilities, ReadGuard, State
from octomind_acp.core.messages import ToolMessage, UserMessage
from octomind_acp.core.model import Reply, Request
from octomind_acp.core.tool import PreparedCall, Tool, ToolSpec, WrappedTool
from octomind_acp.core.trust import TrustItem
from octomind_acp.features.guardrails.sharing import SharedCalls
from octomind_acp.host.git import folders_from_root
from octomind_acp.host.signatures import stamp as file_stamp

if TYPE_CHECKING:
    from octomind_acp.config.guardrails import Rules
    from octomind_acp.features.guardrails.guards import Guards
    from octomind_acp.features.guardrails.scripts import Scripts
    from octomind_acp.features.guardrails.versions import Versions


def build(ctx: FeatureContext) -> Feature:
    rails = _Guardrails(ctx)
    return Feature(
        hooks=Hooks(rails.on_input, rails.before_request, rails.after_tools, rails.before_stop),
        wrap_tool=lambda tool: WrappedTool(tool, rails.check),
        on_event=rails.hear,
        trust_items=rails.trust_items,
        provides=rails,
    )


class _Guardrails(ReadGuard):
    """Only a message from the user lifts a rule, so the model gains nothing by editing the file or a script."""

    def __init__(self, ctx: FeatureContext) -> None:
        workspace, own = ctx.project, ctx.state("guardrails")
        self._ctx, self._workspace = ctx, workspace
        self._state: State = SharedCalls(own, ctx.root.state("guardrails")) if ctx.parent else own
        self._evolved = (folder := evolved_folder(ctx.config, workspace.cwd)) and folder / GUARDS
        self._folders = folders_from_root(workspace.cwd)
        self._paths = [folder / GUARDRAILS for folder, _ in self._folders]
        self._stamp: tuple[int, ...] | None = None
        self._unreviewed: Rules | None = None
        self._guards: Guards | None = None
        self._scripts: Scripts | None = None
        self._begun = False
        self._told: set[str] = set()

    def trust_items(self) -> list[TrustItem]:
        return [item for file in self._versions() for item in file.trust_items()] if self._look() else []

    def unreadable(self) -> Callable[[str, Path], bool] | None:
        # A slash command may come before any turn. Taking in the file writes to the log, which no worker may do.
        if threading.current_thread() is threading.main_thread():
            self._refresh()
        return self._guards.unreadable() if self._guards else None

    def hear(self, event: Saved | Derived) -> None:
        if self._scripts and isinstance(event, TurnStarted):
            self._scripts.begin_turn()

    async def on_input(self, message: UserMessage) -> UserMessage | None:
        first, self._begun = not self._begun, True
        if message.source != "user":
            if first:  # after a load or a change of config, background work may start a turn before the user does
                self._stamp = None
                rules = self._refresh()
                self._scripts = self._scripts_for(rules) if rules else None
            return None
        self._stamp = self._guards = self._scripts = None
        if not (rules := self._refresh(new_turn=True)):
            return None
        self._scripts = self._scripts_for(rules)
        return await self._scripts.pipe(message)

    async def before_request(self, request: Request) -> Request:
        self._refresh()
        if self._unreviewed:
            self._review(self._unreviewed, request.tools)
            self._unreviewed = None
        if self._guards:
            self._guards.begin_batch()
        return request

    def check(self, tool: Tool, arguments: Json) -> PreparedCall:
        self._refresh()  # the file may have changed while the model wrote, and a slash command has no step
        return self._guards.check(tool, arguments) if self._guards else tool.plan(arguments)

    async def after_tools(self, results: Sequence[ToolMessage]) -> UserMessage | None:
        return (
            await self._scripts.hooks(self._guards.that_took_place(results)) if self._scripts and self._guards else None
        )

    async def before_stop(self, reply: Reply) -> UserMessage | None:
        return await self._scripts.validators(reply.message.text) if self._scripts else None

    @property
    def _taps(self) -> Capabilities:
        return self._ctx.features.get(Capabilities)

    def _scripts_for(self, rules: "Rules") -> "Scripts":
        from octomind_acp.features.guardrails.scripts import Scripts

        return Scripts(rules, self._ctx, self._state)

    def _look(self) -> tuple[int, ...] | None:
        """What changes with the files, or None when there is none."""
        stamps = [_stamp(path) for path in self._paths]
        return tuple(part for stamp in stamps for part in stamp or (-1,)) if any(stamps) else None

    def _versions(self) -> list["Versions"]:
        from octomind_acp.features.guardrails.versions import Versions

        return [Versions(folder, below, self._workspace, self._ctx, self._state) for folder, below in self._folders]

    def _refresh(self, new_turn: bool = False) -> "Rules | None":
        """Take in the file if it has changed, and return its rules then."""
        left_rules = (self._state.get(f"texts {below}".rstrip()) for _, below in self._folders)  # of a file now gone
        stamp = self._look() or (() if any(left_rules) else None)
        if self._evolved and (evolved := file_stamp(str(self._evolved))):
            stamp = (*(stamp or ()), *evolved)
        if stamp == self._stamp:
            return None
        from octomind_acp.config.guardrails import combined, read_rules
        from octomind_acp.features.guardrails.guards import Guards

        self._stamp, rules = stamp, combined([file.take(new_turn) for file in self._versions()])
        if self._evolved:  # only guards, and after the project's own
            rules = replace(rules, guards=[*rules.guards, *read_rules(self._evolved).guards])
        self._unreviewed = rules
        if self._guards:
            self._guards.add(rules)
        else:
            self._guards = Guards(rules, self._workspace, self._state, self._ctx.server_names, self._taps)
        if rules.fault:
            self._ctx.warn(printable(f"Edits and commands are blocked until you repair {rules.fault}"))
        return rules

    def _review(self, rules: "Rules", tools: Sequence[ToolSpec]) -> None:
        """Say once what in the file has no effect."""
        from octomind_acp.features.guardrails.guards import why_never

        futile = [f"{place}: {why}" for place, target in rules.targets if (why := why_never(target, tools, self._taps))]
        if news := [text for text in dict.fromkeys([*rules.slips, *futile]) if text not in self._told]:
            self._told.update(news)
            self._ctx.warn(printable("\n\n".join(news)))


def _stamp(path: Path) -> tuple[int, ...]:
    """What changes with a file, or nothing when there is none. One that cannot be reached counts as broken."""
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError) as error:
        return (error.errno or 0,) if os.path.lexists(path) else ()
    except OSError as error:
        return (error.errno or 0,)
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
