"""Applies the policy of the mode to each call, and gets the user's consent where that is needed."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from octomind_acp.config.loading import Config
from octomind_acp.config.paths import GUARDRAILS
from octomind_acp.core.errors import ToolError, UserError
from octomind_acp.core.events import Notice
from octomind_acp.core.interfaces import DECLINED, UNANSWERED, Frontend
from octomind_acp.core.messages import ToolCall
from octomind_acp.core.record import record
from octomind_acp.core.redaction import Redactor
from octomind_acp.core.tool import Access, ToolCard
from octomind_acp.host.git import folders_from_root
from octomind_acp.host.secrets import is_guarded
from octomind_acp.host.workspace import Workspace
from octomind_acp.permissions.approvals import Approvals
from octomind_acp.permissions.policy import Mode, decide

if TYPE_CHECKING:
    from octomind_acp.permissions.store import GrantStore

REFUSED = "Plan mode refuses every edit and command, so nothing was done. Propose it; only the user can switch modes."
READONLY = "This task is read-only, so nothing was done. Say in your report what you would change or run."


@record
class PermissionChecker:
    """Decides whether each call of a session may run. It imports the grants late, which a mere read never needs."""

    frontend: Frontend
    approvals: Approvals
    mode: Callable[[], Mode]
    config: Config
    project: Workspace  # that of the user's own session
    subagent_cwd: Path | None  # where the session works, if it is a subagent's
    redact: Redactor
    confined: bool  # commands run in the sandbox
    readonly: bool

    def check(self, access: Access) -> None:
        if decide(self.mode(), access, lambda _: False) == "refuse":  # no grant lifts a refusal
            raise ToolError(REFUSED)
        if self.readonly and decide("plan", access, lambda _: False) == "refuse":
            raise ToolError(READONLY)

    def must_ask(self, card: ToolCard, access: Access) -> bool:
        mode = self.mode()
        if mode == "auto" and self._gets_round_sandbox(card, access):
            return True
        return decide(mode, self._weighed(card, access), self._granted) == "ask"

    async def request(self, call: ToolCall, card: ToolCard, access: Access) -> None:
        if self.subagent_cwd and access.mode == "trust" and access.subject:
            await self._request_capability(call, card, access)
        else:
            await self._request(call, card, access)

    def store(self) -> "GrantStore":
        """Return the project's saved grants."""
        from octomind_acp.permissions.store import GrantStore

        if self.subagent_cwd:
            return GrantStore(self.config.data_dir, self.subagent_cwd, self.project.cwd)
        return GrantStore(self.config.data_dir, self.project.cwd)

    async def _request_capability(self, call: ToolCall, card: ToolCard, access: Access) -> None:
        """Ask once for all subagents. A refusal is kept by the user's session, where `/capability` can lift it."""
        refusals, approved = self.approvals.refused_capabilities, self.approvals.approved_capabilities
        async with self.approvals.capability_lock:
            if result := refusals.of(access.subject):
                raise ToolError(result)
            if access not in approved:
                try:
                    await self._request(call, card, access)
                except ToolError as error:
                    refusals.note(access.subject, str(error))
                    raise
                approved.append(access)

    async def _request(self, call: ToolCall, card: ToolCard, access: Access) -> None:
        from octomind_acp.permissions.grants import grant_for

        async with self.approvals.lock:
            if not self.must_ask(card, access):  # the mode or the grants changed while it waited
                return
            access, store = self._weighed(card, access), self.store()
            holds_key = self.redact(access.target) != access.target
            grant = None if holds_key else grant_for(access)
            grant = grant and store.placed(grant)
            always = grant.offer(store.project) if grant else None
            answer = await self.approvals.ask(lambda: self.frontend.approve(call, card, access, always))
            if answer not in ("once", "always"):
                raise ToolError(DECLINED if answer == "no" else UNANSWERED)
            if answer == "always" and grant:
                try:
                    store.add(grant)
                    self.approvals.latest_saved = access
                except UserError as fault:
                    self.frontend.emit(Notice(f"Allowed this once only. {fault}", "warning"))

    def _weighed(self, card: ToolCard, access: Access) -> Access:
        """With the zone "guarded" where that applies."""
        guarded = (access.mode, access.zone) == ("write", "workspace") and self._is_guarded(card, access)
        return replace(access, zone="guarded") if guarded else access

    def _gets_round_sandbox(self, card: ToolCard, access: Access) -> bool:
        """We write files ourselves, where no sandbox holds us."""
        if access.mode != "write" or not self.confined:
            return False
        return not self.project.root_of(Path(access.target)) or self._is_guarded(card, access)

    def _is_guarded(self, card: ToolCard, access: Access) -> bool:
        """The card has the paths as they were named."""
        real = Path(access.target)
        roots, own = (self.project.cwd, *self.project.roots), (self.config.config_dir, self.config.data_dir)
        named = [Path(location.path) for location in card.locations]
        # A link may lie in a guarded folder that was itself reached through a link.
        between = [Path(os.path.realpath(path.parent), path.name) for path in named]
        if is_guarded([real, *named, *between], roots, own):
            return True
        return any(real.is_relative_to(path) for root in roots for path in _controls(root))

    def _granted(self, access: Access) -> bool:
        from octomind_acp.permissions.grants import covers

        grants, faults = (store := self.store()).read()
        for fault in faults:
            if fault not in self.approvals.reported_faults:
                self.approvals.reported_faults.add(fault)
                self.frontend.emit(Notice(fault, "warning"))
        return covers([replace(grant, folder="") for grant in grants if store.placed(grant) == grant], access)


def _controls(root: Path) -> list[str]:
    """The real paths, under any name, from which git or a guardrail takes code."""
    from octomind_acp.sandbox.git import controls  # a session that only reads needs neither

    found = [*controls(root)]
    for folder, below in folders_from_root(root):
        if os.path.exists(folder / GUARDRAILS):
            from octomind_acp.config.guardrails import read_rules  # saves most projects its pydantic models

            found += [folder / rule.script for rule in read_rules(folder / GUARDRAILS, below).scripted]
    return [os.path.realpath(path) for path in found]
