"""Wires a child session: a context and tools of its own, and all else from the session at the top."""

from copy import copy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from octomind_acp.agents.catalog import find_agent, profile_for
from octomind_acp.config.loading import Config
from octomind_acp.config.profiles import inherited_model
from octomind_acp.config.settings import ModelBlock
from octomind_acp.core.events import Delegated, SettingChanged, Spent
from octomind_acp.core.feature import Feature
from octomind_acp.core.interfaces import Frontend
from octomind_acp.core.record import record
from octomind_acp.core.subagents import SubagentSpec
from octomind_acp.core.usage import UsageTotals
from octomind_acp.features.guardrails.sharing import SharedCalls
from octomind_acp.host.read_tracker import ReadTracker
from octomind_acp.host.workspace import Workspace
from octomind_acp.permissions.checker import PermissionChecker
from octomind_acp.permissions.policy import Mode
from octomind_acp.permissions.trust import ProjectTrust
from octomind_acp.services.options import SessionOptions
from octomind_acp.services.subagents.activity import SubagentActivity, Witness
from octomind_acp.services.usage import UsageTracker
from octomind_acp.session.children.consent import ChildGate
from octomind_acp.session.kit import Kit
from octomind_acp.session.site import Site
from octomind_acp.session.wiring import Wiring
from octomind_acp.storage.journal import Journal, OwnedState

_ROLE = (
    "This task was handed to you, and you see nothing of the conversation that it came from. Nobody can answer a "
    "question. Your last message is all that goes back, so make it a complete report."
)
_READONLY = " This task is read-only: every edit and command will be refused."


class Post(NamedTuple):
    """Where a child stands for one prompt."""

    caller: Wiring
    site: Site  # the caller's
    brief: SubagentSpec
    tally: SubagentActivity


@record
class _Following(SessionOptions):
    leader: SessionOptions

    @property
    def mode(self) -> Mode:
        return self.leader.mode


@record
class _Forwarding(UsageTracker):
    """What a child spends, its caller spends too."""

    totals: UsageTotals  # of the child's one prompt
    caller: UsageTracker

    def note(self, spent: Spent) -> None:
        super().note(spent)
        self.totals.add(spent)
        self.caller.note(replace(spent, purpose="specialist"))


class ChildWiring(Wiring):
    """Its config stays as it was when it opened."""

    def __init__(self, post: Post, run: Delegated, journal: Journal, frontend: Frontend) -> None:
        caller, brief, root = post.caller, post.brief, post.caller.root
        self._post = post
        self._posts: tuple[Post, ...] = (*(caller._posts if isinstance(caller, ChildWiring) else ()), post)
        self._top = self._posts[0].site
        self._config = _preloading(self._top.config, brief)
        self._readonly = any(each.brief.readonly for each in self._posts)
        self._tallies = [each.tally for each in self._posts]
        project = self._top.workspace
        roots = tuple(str(each) for each in (project.cwd, *project.roots) if str(each) != brief.workdir)
        listing = copy(root.seat.listing)  # it has a title from the start, and so is never saved
        listing.entry = replace(listing.entry, id=run.child, cwd=brief.workdir, title=run.title, roots=roots)
        seat = replace(root.seat, journal=journal, frontend=frontend, listing=listing)
        super().__init__(seat, project.cwd, (*caller.superiors, caller))
        self.assembly.mcp.from_editor = root.assembly.mcp.from_editor
        for key, value in self._picks().items():
            if journal.history.settings.get(key, "") != value:
                journal.emit(SettingChanged(key, value))
        self.jobs.close_lost()

    def _make_choices(self, trust: ProjectTrust) -> SessionOptions:
        config = self._config
        return _Following(self.journal, lambda: config, self._post.caller.choices)

    def _make_gate(self) -> PermissionChecker:
        return ChildGate(self, self._readonly)

    def _make_purse(self) -> UsageTracker:
        return _Forwarding(self.journal, self.root.journal, self._post.tally.totals, self._post.caller.planner.purse)

    def _build(self, config: Config) -> Kit:
        """What features start as they are built is watching and warming up, which would not pay in one prompt."""
        self._upkeep.starts = False
        try:
            kit = self._assemble(self._site())
        finally:
            self._upkeep.starts = True
        self.tree.writes.watch(kit, self.seat.listing.entry.id, self._tallies)
        return kit

    def _picks(self) -> dict[str, str]:
        brief, caller, config = self._post.brief, self._post.caller, self._config
        picked, agent = self.root.journal.history.settings, find_agent(brief.agent, config)
        picks = {"agent": agent.tag, "system_mode": "append", "system_text": _ROLE + _READONLY * self._readonly}
        if profile_for(agent, config.settings.model_copy(update={"model": ModelBlock.model_construct()})).name:
            return picks | {"model": brief.model, "effort": ""}
        named = (each.brief.model for each in reversed(self._posts))
        model = next(filter(None, named), picked.get("model", ""))
        if not model:
            model = inherited_model(config.settings, caller.choices.profile(config, caller.choices.agent(config)).name)
        return picks | {"model": model, "effort": picked.get("effort", "")}

    def _site(self) -> Site:
        top, entry = self._top, self.seat.listing.entry
        project = copy(top.workspace)  # with what it knows of where its folders lead, and the editor's buffers
        project.seen, project.keep_unsaved = (
            ReadTracker(OwnedState(self.journal, "files")),
            partial(_keep_unsaved, top.workspace),
        )
        workdir: Workspace = copy(project)
        workdir.cwd, workdir.unreadable = Path(entry.cwd), lambda: project.unreadable()
        witness = Witness(self._tallies)
        recorded = top.undo.wrap
        assert recorded
        undo = Feature(wrap=lambda tool: witness.wrap(recorded(tool)))
        rules = SharedCalls(OwnedState(self.journal, "guardrails"), top.rules)
        return replace(top, config=self._config, workspace=project, workdir=workdir, undo=undo, rules=rules, child=True)


async def _keep_unsaved(top: Workspace, path: Path, data: bytes) -> None:
    if keep := top.keep_unsaved:
        await keep(path, data)


def _preloading(config: Config, brief: SubagentSpec) -> Config:
    lists = {"OCTOMIND_SKILLS": brief.skills, "OCTOMIND_CAPABILITIES": brief.capabilities}
    more = {key: ",".join([config.env.get(key, ""), *names]) for key, names in lists.items() if names}
    return replace(config, env={**config.env, **more}) if more else config
