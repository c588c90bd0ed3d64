"""Hires child sessions, within the caps of the whole tree, and runs their prompts."""

import os
import re
from collections.abc import Awaitable, Mapping
from dataclasses import replace

import anyio

from octomind_acp.agents.agent import Agent
from octomind_acp.agents.catalog import find_agent, reachable
from octomind_acp.core.errors import UserError
from octomind_acp.core.events import Delegated, StopReason
from octomind_acp.core.messages import AssistantMessage, Text, new_id
from octomind_acp.core.record import record
from octomind_acp.core.subagents import NO_WORD, Report, SubagentSpec
from octomind_acp.core.usage import UsageTotals
from octomind_acp.services.subagents.activity import SubagentActivity
from octomind_acp.services.subagents.logs import mark_run, open_log
from octomind_acp.session.children.wiring import ChildWiring, Post
from octomind_acp.session.reading import restore
from octomind_acp.session.session import Session
from octomind_acp.session.site import Site
from octomind_acp.session.wiring import Wiring
from octomind_acp.storage.journal import Journal, OwnedState

MAX_DEPTH, MAX_AT_ONCE, MAX_PER_REQUEST = 3, 16, 100
_CUT_SHORT: dict[StopReason, str] = {
    "limit": "It reached a limit on spending or on steps.",
    "max_tokens": "Its reply reached the limit on tokens.",
    "refusal": "Its model refused to go on.",
    "cancelled": "It was stopped before it ended.",
}


@record
class Children:
    """The Team of `caller`, for the kit that was built on `site`."""

    caller: Wiring
    site: Site

    def reachable(self) -> list[Agent]:
        return reachable(self.caller.choices.agent(self.site.config), self.site.config)

    def find(self, name: str) -> Agent:
        return find_agent(name or "?", self.site.config)

    def hire(self, brief: SubagentSpec) -> "_Child":
        agent = self.find(brief.agent)
        stem = re.sub(r"[^A-Za-z0-9]+", "-", agent.tag)[:60].strip("-") or "role"
        return self._child(f"tap-{stem}-{os.urandom(3).hex()}", agent, brief)

    def allow(self, tasks: int) -> None:
        self.caller.tree.extra = tasks

    def recall(self, child_id: str, readonly: bool = False) -> "_Child":
        if not (saved := self.briefs.get(child_id)):
            raise UserError(f"This session has started no specialist {child_id[:100]!r}.")
        brief = SubagentSpec(**saved)
        return self._child(child_id, self.find(brief.agent), replace(brief, readonly=brief.readonly or readonly))

    @property
    def briefs(self) -> OwnedState:
        return OwnedState(self.caller.journal, "children")

    def _child(self, child_id: str, agent: Agent, brief: SubagentSpec) -> "_Child":
        workspace = self.site.workdir
        place = workspace.locate(brief.workdir or ".")
        if brief.workdir and not (place.zone == "workspace" and os.path.isdir(place.real)):
            raise UserError(f"The workdir must be a folder inside the workspace, and {place.path} is not.")
        workdir = str(workspace.named(place.real)) if place.path != workspace.cwd else ""
        settled = replace(brief, agent=agent.tag, workdir=workdir or str(workspace.cwd))
        return _Child(self, child_id, agent.title, settled)


class _Child:
    def __init__(self, team: Children, child_id: str, title: str, brief: SubagentSpec) -> None:
        self._team, self._caller, self._tree = team, team.caller, team.caller.tree
        self.id, self.title, self.brief = child_id, title, brief
        self._tally = SubagentActivity(team.site.workdir)

    @property
    def totals(self) -> UsageTotals:
        return self._tally.totals

    def ask(self, prompt: str) -> Awaitable[Report]:
        tree, root = self._tree, self._caller.root
        self._require_room()
        if not tree.asked and not root.journal.history.in_turn:
            root.kits.latest().begin_changes()
            root.journal.history.totals.turn_cost = 0
        tree.asked += 1
        tree.busy[self.id] = None
        self._tally = SubagentActivity(self._team.site.workdir)
        return self._run(prompt)

    def details(self) -> Mapping[str, str]:
        return {"Role": self.brief.agent} | self._tally.details()

    def traces(self) -> str:
        return self._tally.traces()

    def _require_room(self) -> None:
        tree = self._tree
        if self.id in tree.busy:
            raise UserError(f"{self.id} is still working. Wait for its report, or stop it.")
        if len(self._caller.superiors) >= MAX_DEPTH:
            raise UserError(f"Work is handed down at most {MAX_DEPTH} times, so this task stays with you.")
        if len(tree.busy) >= MAX_AT_ONCE:
            raise UserError(f"{MAX_AT_ONCE} specialists are working, which is the limit. Wait for a report.")
        if tree.asked >= MAX_PER_REQUEST + tree.extra:
            raise UserError(f"Specialists have had {tree.asked} tasks in this turn, which is the limit.")
        if tree.rules_changed():
            raise UserError("The guardrails changed in this turn, so no specialist starts until the user next writes.")

    async def _run(self, prompt: str) -> Report:
        journal, redact, tally = self._caller.journal, self._team.site.redact, self._tally
        run = Delegated(new_id(), self.id, self.title, redact(prompt), self.brief.workdir)
        stop: StopReason = "cancelled"
        text = _CUT_SHORT[stop]
        journal.emit(run)
        try:
            stop, text = await self._converse(run, prompt)
        except UserError as failure:
            stop, text = "error", redact(str(failure))
        finally:
            self._tree.leave(self.id)
            run = replace(run, changed=(*tally.changed,), commands=(*tally.commands,), traces=tally.traces())
            journal.emit(replace(run, stop=stop, report=text))
        return Report(stop, text, tally.totals.cost)

    async def _converse(self, run: Delegated, prompt: str) -> tuple[StopReason, str]:
        with anyio.CancelScope() as opening:
            self._tree.busy[self.id] = opening.cancel
            await self._tree.turn_to_start()
            session = await self._open(run)
        if opening.cancelled_caught:
            return "cancelled", _CUT_SHORT["cancelled"]
        self._tree.busy[self.id] = session.cancel
        conversation = session.journal.history.conversation
        earlier = conversation.latest
        try:
            stop = await session.answer([Text(prompt)])
            news = conversation.numbered(earlier)
        finally:
            await session.aclose()
        said = (each.text for _, each in reversed(news) if isinstance(each, AssistantMessage))
        last = next(filter(str.strip, said), "")
        return stop, "\n\n".join(filter(None, [_CUT_SHORT.get(stop), last])) or NO_WORD

    async def _open(self, run: Delegated) -> Session:
        caller, briefs = self._caller, self._team.briefs
        known = briefs.get(self.id) is not None
        with open_log(caller.seat.side_folder, run, create=not known).closed_on_failure() as log:
            journal = Journal(log, frontend := caller.seat.frontend.child(run))
            if known:
                await restore(journal)
                await anyio.lowlevel.checkpoint_if_cancelled()
            briefs.put(self.id, vars(self.brief))
            mark_run(journal, run)
            post = Post(caller, self._team.site, self.brief, self._tally)
            return Session(ChildWiring(post, run, journal, frontend))
