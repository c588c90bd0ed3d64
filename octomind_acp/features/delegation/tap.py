"""Carries out the calls of the `tap` tool."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, ClassVar, Literal

from pydantic import ConfigDict

from octomind_acp.agents.agent import Agent
from octomind_acp.context import FeatureContext
from octomind_acp.core.codec import Json, encode
from octomind_acp.core.errors import ToolError, UserError
from octomind_acp.core.interfaces import WorkflowLauncher
from octomind_acp.core.model import SideQuery
from octomind_acp.core.tool import PreparedCall, ToolResult
from octomind_acp.features.delegation.handing import delegating, launch
from octomind_acp.services.subagents.spec import SubagentSpec
from octomind_acp.subagents import Subagent, Subagents
from octomind_acp.tools.arguments import Arguments

if TYPE_CHECKING:
    from octomind_acp.features.delegation.routing import Route, Router

_NOBODY = "No specialist matches this task. You can reach none, so do it with your own tools or say that you cannot."
_NO_MATCH = "No specialist was matched to this task."
_WAY_ON = "To pick one, repeat `run` with its name as `role`. Otherwise do the task yourself, or say that you cannot."
_NEVER_INLINE = "\n[A run is always in the background, whatever `background` says. End your reply to wait for it.]"
_LISTED = 50


class _Arguments(Arguments):
    model_config = ConfigDict(str_strip_whitespace=True)
    by_action: ClassVar = {
        "run": ("prompt", "role", "session", "workdir", "readonly", "background"),
        "list": (),
        "stop": ("session",),
        "workflow": ("name", "input", "prompt", "background"),
    }

    action: Literal["run", "list", "stop", "workflow"]
    prompt: str | None = None
    role: str | None = None
    session: str | None = None
    workdir: str | None = None
    readonly: bool | None = None
    name: str | None = None
    input: str | None = None
    background: bool | None = None  # not offered, but older prompts still send it


class TapCalls:
    """One for each kit."""

    def __init__(self, ctx: FeatureContext) -> None:
        self._ctx, self._team, self._background = ctx, Subagents(ctx), ctx.jobs
        self._router: Router | None = None
        self._warned = False

    def plan(self, arguments: Json) -> PreparedCall:
        call = _Arguments.model_validate(arguments)
        if call.action == "list":
            return delegating("List the specialists' runs", self._list)
        if call.action == "stop":
            return delegating(f"Stop {call.session or 'a specialist'}", partial(self._stop, call.session or ""))
        if call.action == "workflow":
            title = f"Run the workflow {call.name}" if call.name else "List the workflows"
            return delegating(title, partial(self._workflow, call))
        if not call.prompt:
            raise ToolError("`run` needs a `prompt` that holds the whole task.")
        title = f"Delegate to {call.session or call.role or 'the specialist that fits'}"
        return delegating(title, partial(self._run, call, call.prompt))

    def close(self) -> None:
        if self._router:
            self._router.close()

    async def _run(self, call: _Arguments, prompt: str) -> ToolResult:
        if not (candidates := self._team.reachable()):
            raise ToolError(_NOBODY)
        if call.session:
            child = self._recalled(call, call.session)
            await self._named(child.spec.agent, prompt, candidates)  # the caller may have changed its role since
        else:
            tag = await (self._named(call.role, prompt, candidates) if call.role else self._matched(prompt, candidates))
            child = self._team.spawn(SubagentSpec(tag, call.workdir or "", bool(call.readonly)))
        started = launch(child, prompt, self._background)
        return ToolResult(started.text + _NEVER_INLINE * (call.background is False))

    async def _workflow(self, call: _Arguments) -> ToolResult:
        if call.input and call.prompt:
            raise ToolError("A workflow takes one text. Put all of it in `input`, and leave `prompt` out.")
        return ToolResult(
            await self._ctx.features.get(WorkflowLauncher).launch(call.name or "", call.input or call.prompt or "")
        )

    def _recalled(self, call: _Arguments, child_id: str) -> Subagent:
        child = self._team.resume(child_id, bool(call.readonly))
        brief = child.spec
        if brief.readonly and call.readonly is False:
            raise ToolError(f"{child_id} is read-only and stays so. To have changes made, leave `session` out.")
        meant = self._team.spawn(SubagentSpec(call.role or brief.agent, call.workdir or brief.workdir)).spec
        if (meant.agent, meant.workdir) != (brief.agent, brief.workdir):
            raise ToolError(f"{child_id} is {brief.agent} in {brief.workdir}. For any other, leave `session` out.")
        return child

    async def _named(self, role: str, task: str, candidates: Sequence[Agent]) -> str:
        tags = {each.tag for each in candidates}
        try:
            if (tag := self._team.find(role).tag) in tags:
                return tag
        except UserError:
            if role in tags:  # its manifest has a fault
                raise
        closest = (await self._route(task, candidates, None)).closest
        raise _refusal(f"{role[:100]!r} is not one that you can reach.", closest)

    async def _matched(self, task: str, candidates: Sequence[Agent]) -> str:
        decides = self._ctx.settings.decision.taps
        route = await self._route(task, candidates, self._ctx.ask_model if decides else None)
        if route.fault and not self._warned:
            self._warned = True
            self._ctx.warn(f"A task was matched to no specialist. {route.fault}")
        if not route.chosen:
            raise _refusal("Nothing was started.", route.closest)
        return route.chosen.tag

    async def _route(self, task: str, candidates: Sequence[Agent], consult: SideQuery | None) -> "Route":
        from octomind_acp.features.delegation.routing import Router  # a call that names its role does without

        self._router = self._router or Router(self._ctx.embedder)
        return await self._router.route(task, candidates, consult)

    async def _list(self) -> ToolResult:
        jobs = [job for job in self._background.jobs.values() if job.kind == "agent"]
        shown = [job for job in jobs[:-_LISTED] if job.state == "running"] + jobs[-_LISTED:]
        runs = [
            {"id": job.id, "state": job.state, "task": job.label}
            | {label.lower().replace(" ", "_"): text for label, text in self._background.details(job.id).items()}
            for job in shown
        ]
        return ToolResult(encode({"runs": runs}).decode())

    async def _stop(self, child_id: str) -> ToolResult:
        if not (job := self._background.jobs.get(child_id)) or job.kind != "agent":
            raise ToolError("`stop` needs the id of a run as `session`. `list` gives the ids.")
        return ToolResult(f"Stopped {child_id}." if await self._background.stop(child_id) else "It had already ended.")


def _refusal(reason: str, closest: Sequence[Agent]) -> ToolError:
    lines = [" ".join(f"- {each.tag} — {each.title.rstrip('.')}. {each.description}".split()) for each in closest[:5]]
    return ToolError("\n".join([f"{_NO_MATCH} {reason} These come nearest:", *lines, _WAY_ON]))
