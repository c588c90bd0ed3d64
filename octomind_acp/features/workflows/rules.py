"""Checks that the steps of a workflow fit together: their names, what they refer to, and the edges between them."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from octomind_acp.features.workflows.workflow import (
    END,
    INPUT,
    MAX_BRANCHES,
    Block,
    Condition,
    Conditional,
    Loop,
    Parallel,
    Plain,
    Step,
    Workflow,
)


def faults_of(workflow: Workflow, placeholders: Collection[str]) -> Iterator[str]:
    """Yield a workflow's errors. Only the first is reliable, since each check assumes those before it."""
    names = Counter(_names(workflow.steps))
    for name, uses in names.items():
        if name == INPUT or uses > 1:
            yield f"step {name!r}: name: {'it is reserved' if name == INPUT else 'another step has it too'}"
    if is_graph := bool(workflow.entry or workflow.edges or workflow.max_transitions):
        yield from _graph_faults(workflow)
    for number, step in enumerate(workflow.steps):
        earlier = _leading_to(step, workflow) if is_graph else workflow.steps[:number]
        scope = _Scope({INPUT, *_names(earlier)}, names, placeholders)
        yield from _step_faults(step, scope)
        for edge in workflow.edges:
            if edge.start == step.name:
                yield from scope.plus(_names([step])).condition(step, f"the edge to {edge.to!r}", edge.when)


class _Scope(NamedTuple):
    """The outputs that exist at one point of a workflow."""

    ready: Collection[str]
    everywhere: Collection[str]
    placeholders: Collection[str]

    def plus(self, names: Iterable[str]) -> "_Scope":
        return self._replace(ready={*self.ready, *names})

    def output(self, step: Step, key: str, name: str) -> Iterator[str]:
        if name not in self.ready:
            cause = f"{name!r} has not run by then" if name in self.everywhere else f"there is no step {name!r}"
            yield f"step {step.name!r}: {key}: {cause}"

    def condition(self, step: Step, key: str, condition: Condition | None) -> Iterator[str]:
        if condition and condition.output:
            yield from self.output(step, key, condition.output)

    def prompt(self, step: Plain) -> Iterator[str]:
        for name in step.variables:
            if name in self.everywhere or name not in self.placeholders:
                yield from self.output(step, f"prompt: {{{{{name}}}}}", name)


def _names(steps: Iterable[Step]) -> Iterator[str]:
    for step in steps:
        yield step.name
        yield from _names(step.run if isinstance(step, Block) else ())


def _step_faults(step: Step, scope: _Scope) -> Iterator[str]:
    for child in step.run if isinstance(step, Block) else [step]:
        if child.count > 1 and not (isinstance(step, Parallel) and not step.match):
            yield f"step {child.name!r}: count: it is only for a step of a parallel block that is no fan-out"
    match step:
        case Plain():
            yield from scope.prompt(step)
        case Parallel():
            yield from _parallel_faults(step, scope)
        case Loop():
            inside = scope.plus(_names([step]))  # a later step's output is that of the pass before
            for child in step.run:
                yield from inside.prompt(child)
            yield from inside.condition(step, "exit_when", step.exit_when)
        case Conditional():
            yield from _conditional_faults(step, scope)


def _parallel_faults(block: Parallel, scope: _Scope) -> Iterator[str]:
    place, branches = f"step {block.name!r}", sum(child.count for child in block.run)
    if block.match or block.source:
        if not (block.match and block.source and branches == 1):
            yield f"{place}: a fan-out needs source, match and exactly one [[steps.run]]"
        yield from scope.output(block, "source", block.source)
        scope = scope.plus([block.name])
    elif not 2 <= branches <= MAX_BRANCHES:
        yield f"{place}: a parallel block needs from 2 to {MAX_BRANCHES} branches, and it has {branches}"
    elif (block.min_success or 0) > branches:
        yield f"{place}: min_success: there are only {branches} branches"
    for child in block.run:
        yield from scope.prompt(child)


def _conditional_faults(block: Conditional, scope: _Scope) -> Iterator[str]:
    yield from scope.condition(block, "condition", block.condition)
    children = {child.name: child for child in block.run}
    for key, chosen in (("on_match", block.on_match), ("on_no_match", block.on_no_match)):
        for name in chosen:
            if name not in children:
                yield f"step {block.name!r}: {key}: {name!r} is none of its [[steps.run]]"
        skipped = children.keys() - chosen
        for number, name in enumerate(chosen):
            yield from scope.plus([*skipped, *chosen[:number]]).prompt(children[name])
    for name in children:
        if name not in (*block.on_match, *block.on_no_match):
            yield f"step {name!r}: it is in neither on_match nor on_no_match, so it would never run"


def _graph_faults(workflow: Workflow) -> Iterator[str]:
    nodes = [step.name for step in workflow.steps]
    if not (workflow.entry and workflow.max_transitions and workflow.edges):
        yield "a graph needs entry, max_transitions and [[edges]]"
    if workflow.entry not in nodes:
        yield f"entry: {workflow.entry!r} is none of the [[steps]]"
    for number, edge in enumerate(workflow.edges, 1):
        for key, name, known in (("from", edge.start, nodes), ("to", edge.to, [*nodes, END])):
            if name not in known:
                yield f"edge {number}: {key}: {name!r} is none of the [[steps]]"
    reached = _reach([workflow.entry], [(edge.start, edge.to) for edge in workflow.edges]) | {workflow.entry}
    for name in nodes:
        always = [edge.when is None for edge in workflow.edges if edge.start == name]
        if always.count(True) != 1 or not always[-1]:
            yield f"step {name!r}: its last edge, and no other, must be without `when`"
        if name not in reached:
            yield f"step {name!r}: no edges lead to it from the entry"
    if END not in reached:
        yield f"edges: none leads to {END}"


def _leading_to(step: Step, workflow: Workflow) -> list[Step]:
    """Return the steps that can run before this one, which include itself if it is on a cycle."""
    before = _reach([step.name], [(edge.to, edge.start) for edge in workflow.edges])
    return [each for each in workflow.steps if each.name in before]


def _reach(starts: Collection[str], links: Sequence[tuple[str, str]]) -> set[str]:
    """Return the nodes that lie one link or more from `starts`."""
    found: set[str] = set()
    while starts := {end for start, end in links if start in starts} - found:
        found.update(starts)
    return found
