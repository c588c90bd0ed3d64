"""Hands a prompt to a child, and words what comes back for the model."""

from collections.abc import Awaitable, Callable
from functools import partial

from octomind_acp.core.codec import encode
from octomind_acp.core.errors import ToolError, UserError
from octomind_acp.core.jobs import Job, StoppedError
from octomind_acp.core.tool import Access, Progress, SimpleCall, ToolCard, ToolResult
from octomind_acp.services.jobs import Jobs
from octomind_acp.services.subagents.spec import Report
from octomind_acp.subagents import Subagent

_STARTED = "Started. Its report will come as a message. Go on with other work, or end your reply to wait for it."


def delegating(title: str, work: Callable[[], Awaitable[ToolResult]]) -> SimpleCall:
    """It needs no consent, since each call of the child is put to the user as the caller's own would be."""

    async def execute(_: Progress) -> ToolResult:
        try:
            return await work()
        except UserError as refusal:
            raise ToolError(str(refusal)) from None

    return SimpleCall(ToolCard(title, "other"), Access("none"), execute)


def launch(child: Subagent, prompt: str, background: Jobs) -> ToolResult:
    work = partial(_outcome, child.ask(prompt))
    background.launch(
        Job(child.id, "agent", f"{child.title}: {prompt[:200]}", work, "turn", child.details, child.summary)
    )
    brief = child.spec
    started = {"id": child.id, "role": brief.agent, "title": child.title, "workdir": brief.workdir, "message": _STARTED}
    return ToolResult(encode(started).decode())


async def _outcome(pending: Awaitable[Report]) -> str:
    report = await pending
    if report.stop == "cancelled":
        raise StoppedError(f"The user stopped it. {report.text}")
    if report.stop != "end_turn":
        raise ToolError(report.text)
    return report.text
