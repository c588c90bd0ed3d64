"""Decides which step of a workflow runs next, and keeps the outputs."""

from collections.abc import Mapping, Sequence
from itertools import islice
from typing import NamedTuple, assert_never

import anyio
import anyio.lowlevel
import anyio.to_thread

from octomind_acp.core.errors import TurnLimitError, UserError
from octomind_acp.core.events import Notice
from octomind_acp.core.regex import GroupFinder
from octomind_acp.core.tasks import plain_task_group
from octomind_acp.features.workflows.steps import StepFailedError, StepRunner
from octomind_acp.features.workflows.workflow import (
    END,
    INPUT,
    MAX_BRANCHES,
    Condition,
    Conditional,
    Loop,
    Parallel,
    Plain,
    Step,
    Workflow,
)

MAX_PARALLEL = 8  # half of a session's specialists, so that steps can still delegate
_MAX_MATCHES = 10 * MAX_BRANCHES  # with blank ones, since each search may cost the length of the text


class _Branch(NamedTuple):
    label: str
    step: Plain
    item: Mapping[str, str]  # in a fan-out, under the block's name


class Flow:
    """One run of a workflow."""

    def __init__(self, workflow: Workflow, given: str, steps: StepRunner) -> None:
        self._workflow, self._steps = workflow, steps
        # In a loop or a graph, a step may name one that has not had its turn yet.
        self._outputs = {step.name: "" for step in (*workflow.steps, *workflow.plain_steps())} | {INPUT: given}
        self._latest = given
        self.unfinished = ""  # why, when the last step taken was a loop that ran out

    async def run(self) -> str:
        """Run the workflow and return its last output. Raises UserError."""
        if self._workflow.entry:
            await self._run_graph()
        else:
            for step in self._workflow.steps:
                await self._run_step(step)
        return self._latest

    async def _run_graph(self) -> None:
        workflow = self._workflow
        nodes, name = {step.name: step for step in workflow.steps}, workflow.entry
        for _ in range(workflow.max_transitions):
            await self._run_step(nodes[name])
            await anyio.lowlevel.checkpoint()  # a node may have run no session
            name = next(edge.to for edge in workflow.edges if edge.start == name and self._holds(edge.when))
            if name == END:
                return
        raise TurnLimitError(f"Stopped before step {name}: max_transitions is {workflow.max_transitions}.")

    async def _run_step(self, step: Step) -> None:
        self.unfinished = ""
        match step:
            case Plain():
                output = await self._steps.run(step, self._outputs, {INPUT}, self._latest)
            case Parallel():
                output = await self._parallel(step)
            case Loop():
                output = await self._loop(step)
            case Conditional():
                if not await self._conditional(step):
                    return
                output = self._latest
            case _:
                assert_never(step)
        self._outputs[step.name] = self._latest = output

    def _holds(self, condition: Condition | None) -> bool:
        return not condition or condition.holds(self._outputs[condition.output] if condition.output else self._latest)

    async def _loop(self, block: Loop) -> str:
        for _ in range(block.max_iterations):
            for child in block.run:
                await self._run_step(child)
            self._outputs[block.name] = self._latest
            if self._holds(block.exit_when):
                return self._latest
        self._warn(f"The loop {block.name} ran {block.max_iterations} times, and its exit_when never held.")
        self.unfinished = f"The workflow {self._workflow.name} did not finish: its loop {block.name} ran out of passes."
        return self._latest

    async def _conditional(self, block: Conditional) -> bool:
        """Run the steps that the condition selects, and return whether there were any."""
        chosen = block.on_match if self._holds(block.condition) else block.on_no_match
        children = {child.name: child for child in block.run}
        self._outputs |= dict.fromkeys([block.name, *(children.keys() - chosen)], "")
        for name in chosen:
            await self._run_step(children[name])
        return bool(chosen)

    async def _parallel(self, block: Parallel) -> str:
        branches = await self._fan_out(block, block.match) if block.match else _copies(block)
        results = await self._gather(block, branches)
        for child in block.run:
            own = {each.label: results[each.label] for each in branches if each.step is child and each.label in results}
            self._outputs[child.name] = own[child.name] if child.name in own else _joined(own)
        return _joined(results)

    async def _fan_out(self, block: Parallel, finder: GroupFinder) -> list[_Branch]:
        matches = islice(finder.items(self._outputs[block.source]), _MAX_MATCHES)
        found = await anyio.to_thread.run_sync(lambda: list(matches), abandon_on_cancel=True)
        items = list(filter(None, found))
        if len(items) > MAX_BRANCHES or len(found) == _MAX_MATCHES:
            raise UserError(f"Step {block.name} has over {MAX_BRANCHES} matches in {block.source}, the limit.")
        if not items:
            self._warn(f"Step {block.name} found no items in {block.source}.")
        [child] = block.run
        return [_Branch(f"{child.name} #{number}", child, {block.name: item}) for number, item in enumerate(items, 1)]

    async def _gather(self, block: Parallel, branches: Sequence[_Branch]) -> dict[str, str]:
        """Run the branches, and return their outputs in order. Once too many have failed, the rest are stopped."""
        if (spare := len(branches) - (block.min_success or len(branches))) < 0:
            raise UserError(f"Step {block.name} has {len(branches)} items, and min_success is {block.min_success}.")
        room = anyio.Semaphore(min(block.max_parallel or MAX_PARALLEL, MAX_PARALLEL))
        typed = {INPUT, block.name} if block.source == INPUT else {INPUT}
        results: dict[str, str] = {}
        failures: list[StepFailedError] = []

        async def run(branch: _Branch) -> None:
            async with room:
                try:
                    outputs = {**self._outputs, **branch.item}
                    results[branch.label] = await self._steps.run(branch.step, outputs, typed, None, branch.label)
                except StepFailedError as failure:
                    failures.append(failure)
                    if len(failures) > spare:
                        raise
                    self._warn(str(failure))

        async with plain_task_group() as tasks:
            for branch in branches:
                tasks.start_soon(run, branch)
        return {each.label: results[each.label] for each in branches if each.label in results}

    def _warn(self, text: str) -> None:
        self._steps.tell(Notice(text, "warning"))


def _copies(block: Parallel) -> list[_Branch]:
    return [
        _Branch(f"{child.name} #{number + 1}" if child.count > 1 else child.name, child, {})
        for child in block.run
        for number in range(child.count)
    ]


def _joined(outputs: Mapping[str, str]) -> str:
    return "\n\n".join(f"── {label} ──\n{text}" for label, text in outputs.items())
