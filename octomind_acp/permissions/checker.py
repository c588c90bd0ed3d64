"""Applies the policy of the mode to each call, and gets the user's consent where that is needed."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from octomind_acp.config.paths import GUARDRAILS
from octomind_acp.core.errors import ToolError, UserError
from octomind_acp.core.events import Notice
from octomind_acp.core.feature import Command, CommandResult, Feature
from octomind_acp.core.interfaces import DECLINED, UNANSWERED, Approval, Frontend
from octomind_acp.core.messages import ToolCall
from octomind_acp.core.tool import Access, ToolCard
from octomind_acp.host.git import folders_from_root
from octomind_acp.host.secrets import is_guarded
from octomind_acp.permissions.policy import PlanNotes, decide
from octomind_acp.services.options import SessionOptions
from octomind_acp.session.kit import Kit
from octomind_acp.storage.journal import OwnedState

if TYPE_CHECKING:
    from octomind_acp.permissions.store import GrantStore

REFUSED = "Plan mode refuses every edit and command, so nothing was done. Propose it; only the user can switch modes."
READONLY = "This task is read-only, so nothing was done. Say in your report what you would change or run."


class PermissionChecker:
    """The Consent of one session. The code for grants is imported late, so a session that only reads never loads it."""

    def __init__(self, frontend: Frontend, choices: SessionOptions, kit: Callable[[], Kit]) -> None:
        self._frontend, self._choices, self._kit = frontend, choices, kit
        self._notes = PlanNotes(lambda: choices.mode, OwnedState(choices.journal, "permissions"))
        self._reported: set[str] = set()
        self._readonly = False
        self._above: PermissionChecker | None = None
        self.latest_saved: Access | None = None  # what the user last allowed always
        self.asking = False  # for this session or a child of it
        self.on_asking: Callable[[], None] = lambda: None
        self._one_at_a_time = anyio.Lock(fast_acquire=True)  # CodeCompanion keeps only the latest question

    def serve_under(self, top: "PermissionChecker", readonly: bool) -> None:
        """For a child session, whose questions queue with those of the session at the top."""
        self._above, self._readonly = top, readonly

    @property
    def _top(self) -> "PermissionChecker":
        return self._above or self

    def feature(self) -> Feature:
        command = Command("permissions", "List or revoke what is always allowed", self._command, "[revoke N|all|text]")
        return Feature(commands=[command], hooks=self._notes.hooks(), pinned=self._notes.pinned)

    def screen(self, access: Access) -> None:
        if decide(self._choices.mode, access, lambda _: False) == "refuse":  # no grant lifts a refusal
            raise ToolError(REFUSED)
        if self._readonly and decide("plan", access, lambda _: False) == "refuse":
            raise ToolError(READONLY)

    def must_ask(self, card: ToolCard, access: Access) -> bool:
        mode = self._choices.mode
        if mode == "auto" and self._gets_round_sandbox(card, access):
            return True
        return decide(mode, self._weighed(card, access), self._granted) == "ask"

    async def obtain(self, call: ToolCall, card: ToolCard, access: Access) -> None:
        from octomind_acp.permissions.grants import grant_for

        async with self._top._one_at_a_time:
            if not self.must_ask(card, access):  # the mode or the grants changed while it waited
                return
            access, store = self._weighed(card, access), self._store()
            holds_key = self._kit().redact(access.target) != access.target
            grant = None if holds_key else grant_for(access)
            grant = grant and store.placed(grant)
            answer = await self._ask(call, card, access, grant.offer(store.project) if grant else None)
            if answer not in ("once", "always"):
                raise ToolError(DECLINED if answer == "no" else UNANSWERED)
            if answer == "always" and grant:
                try:
                    store.add(grant)
                    self.latest_saved = access
                except UserError as fault:
                    self._frontend.emit(Notice(f"Allowed this once only. {fault}", "warning"))

    async def _ask(self, call: ToolCall, card: ToolCard, access: Access, always: str | None) -> Approval:
        self._top.asking = True
        try:
            self._top.on_asking()
            await anyio.lowlevel.checkpoint_if_cancelled()
            return await self._frontend.approve(call, card, access, always)
        finally:
            self._top.asking = False

    def _weighed(self, card: ToolCard, access: Access) -> Access:
        """With the zone "guarded" where that applies."""
        guarded = (access.mode, access.zone) == ("write", "workspace") and self._is_guarded(card, access)
        return replace(access, zone="guarded") if guarded else access

    def _gets_round_sandbox(self, card: ToolCard, access: Access) -> bool:
        """We write files ourselves, where no sandbox holds us."""
        if access.mode != "write" or not self._kit().confined:
            return False
        return not self._top._kit().workspace.root_of(Path(access.target)) or self._is_guarded(card, access)

    def _is_guarded(self, card: ToolCard, access: Access) -> bool:
        """The card has the paths as they were named."""
        kit, real = self._top._kit(), Path(access.target)
        roots, own = (kit.workspace.cwd, *kit.workspace.roots), (kit.config.config_dir, kit.config.data_dir)
        named = [Path(location.path) for location in card.locations]
        # A link may lie in a guarded folder that was itself reached through a link.
        between = [Path(os.path.realpath(path.parent), path.name) for path in named]
        if is_guarded([real, *named, *between], roots, own):
            return True
        return any(real.is_relative_to(path) for root in roots for path in _controls(root))

    def _granted(self, access: Access) -> bool:
        from octomind_acp.permissions.grants import covers

        grants, faults = (store := self._store()).read()
        for fault in faults:
            if fault not in self._reported:
                self._reported.add(fault)
                self._frontend.emit(Notice(fault, "warning"))
        return covers([replace(grant, folder="") for grant in grants if store.placed(grant) == grant], access)

    async def _command(self, text: str) -> CommandResult:
        from octomind_acp.permissions.command import run_permissions

        return CommandResult(run_permissions(self._store(), text))

    def _store(self) -> "GrantStore":
        from octomind_acp.permissions.store import GrantStore

        kit, top = self._kit(), self._above._kit().workspace.cwd if self._above else None
        return GrantStore(kit.config.data_dir, kit.workspace.cwd, top)


def _controls(root: Path) -> list[str]:
    """The real paths, under any name, from which git or a guardrail takes code."""
    from octomind_acp.sandbox.git import controls  # a session that only reads needs neither

    found = [*controls(root)]
    for folder, below in folders_from_root(root):
        if os.path.exists(folder / GUARDRAILS):
            from octomind_acp.config.guardrails import read_rules  # saves most projects its pydantic models

            found += [folder / rule.script for rule in read_rules(folder / GUARDRAILS, below).scripted]
    return [os.path.realpath(path) for path in found]
