"""Runs the plain steps of one workflow on child sessions, with their retries, timeouts and budget."""

import time
from collections.abc import Callable, Collection, Mapping

from octomind_acp.context import FeatureContext
from octomind_acp.core.errors import TurnLimitError, UserError
from octomind_acp.core.events import Notice
from octomind_acp.core.timeouts import Timeout
from octomind_acp.core.usage import dollars
from octomind_acp.features.workflows.facts import StepFacts
from octomind_acp.features.workflows.prompting import Prompter
from octomind_acp.features.workflows.workflow import Plain, Workflow
from octomind_acp.services.subagents.spec import NO_WORD, Report, SubagentSpec
from octomind_acp.subagents import Subagent, Subagents

MOST_RUNS = 1000  # of steps in one workflow, with retries


class StepFailedError(UserError):
    """A step has used all its tries. A parallel block may outlive this, and no other error."""


def brief_for(step: Plain) -> SubagentSpec:
    return SubagentSpec(step.role, step.workdir, step.readonly, step.model, step.skills, step.capabilities)


class Steps:
    """`tell` hears of progress and warnings."""

    def __init__(self, workflow: Workflow, ctx: FeatureContext, tell: Callable[[Notice], None]) -> None:
        self._workflow, self._workspace, self.tell = workflow, ctx.workspace, tell
        self._team, self._facts = Subagents(ctx), StepFacts(ctx)
        self._continued: dict[str, Subagent] = {}
        self._traces: dict[str, None] = {}
        self._runs, self._cost, self._unpriced, self._latest = 0, 0.0, False, ""

    async def run(
        self, step: Plain, outputs: Mapping[str, str], typed: Collection[str], previous: str | None, label: str = ""
    ) -> str:
        """`typed` names the outputs that are the user's text. Without `previous` the session is always fresh."""
        label = label or step.name
        kept = self._continued.get(step.name)
        brief = (kept or self._team.spawn(brief_for(step))).spec
        prompter = Prompter(self._workspace, self._facts, brief, label)
        prompt = await (prompter.relay(previous) if kept and previous else prompter.fill(step, outputs, typed))
        for attempt in range(step.retries + 1):
            report = await self._ask(child := kept or self._team.spawn(brief), prompt, step.timeout, label)
            if report.stop == "end_turn":
                if step.session == "continue" and previous is not None:
                    self._continued[step.name] = child
                return report.text
            if attempt < step.retries:
                self.tell(Notice(f"Step {label} failed, retry {attempt + 1} of {step.retries}. {report.text}"))
        raise StepFailedError(f"Step {label} failed. {report.text}")

    def summary(self) -> str:
        return f"{self._runs} step{'s' * (self._runs != 1)} run, cost {dollars(self._cost, self._unpriced)}"

    def details(self) -> dict[str, str]:
        return {"Step": self._latest, "Cost": dollars(self._cost, self._unpriced)}

    def traces(self) -> str:
        return "\n".join(self._traces)

    async def _ask(self, child: Subagent, prompt: str, timeout: float, label: str) -> Report:
        await self._facts.room_in()
        self._require_budget(label)
        report, began = Report("error", f"It took over {timeout:g} s.", 0), time.monotonic()
        pending = child.ask(prompt)
        self._runs, self._latest = self._runs + 1, label
        try:
            with Timeout(timeout or None).running() as limit:
                report = await pending
        finally:
            self._count(child, label)
        if limit.cancel_called and report.stop == "cancelled":
            return report._replace(stop="error", text=f"It took over {timeout:g} s.")
        if report.stop in ("cancelled", "limit"):
            raise (TurnLimitError if report.stop == "limit" else UserError)(f"Step {label} ended early. {report.text}")
        if report.text == NO_WORD:
            return report._replace(stop="error")
        if report.stop == "end_turn":
            cost = dollars(child.activity.totals.cost, bool(child.activity.totals.unpriced))
            self.tell(Notice(f"Step {label} ({child.spec.agent}) took {time.monotonic() - began:.1f} s, cost {cost}"))
        return report

    def _require_budget(self, label: str) -> None:
        most = self._workflow.max_cost
        if most and self._cost >= most:
            spent = dollars(self._cost)
            raise TurnLimitError(f"Stopped before step {label}: the cost is {spent}, max_cost is ${most:g}.")
        if self._runs >= MOST_RUNS:
            raise TurnLimitError(f"Stopped before step {label}: a workflow may run {MOST_RUNS:,} steps.")

    def _count(self, child: Subagent, label: str) -> None:
        self._cost += child.activity.totals.cost
        self._traces[f"Step {label}:\n{child.summary()}"] = None
        if child.activity.totals.unpriced and not self._unpriced:
            self._unpriced = True
            if self._workflow.max_cost:
                self.tell(Notice(f"The cost of step {label} is unknown, so max_cost does not count it.", "warning"))
