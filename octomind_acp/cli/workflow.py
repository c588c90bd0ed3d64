"""`octomind workflow`: lists the workflows, shows one's steps, or runs it on what is piped in."""

import os
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import anyio

from octomind_acp.agents.catalog import find_agent
from octomind_acp.agents.taps import find_taps
from octomind_acp.cli.startup import prepare_process
from octomind_acp.config.loading import Config, load_config
from octomind_acp.core.errors import BadInputError, UserError
from octomind_acp.core.text import escape_controls
from octomind_acp.features.workflows.files import describe_workflows, find_workflow, is_file_name, read_workflow
from octomind_acp.features.workflows.requirements import PLACEHOLDERS, require_model
from octomind_acp.features.workflows.workflow import Block, Conditional, Loop, Parallel, Plain, Step, Workflow
from octomind_acp.headless.exit_codes import Exit, exit_for_error
from octomind_acp.headless.output import Output
from octomind_acp.headless.prompts import record_command_result
from octomind_acp.headless.run import Run, run_unattended
from octomind_acp.headless.stdin import read_piped


def run(options: Namespace) -> int:
    cli_options, output, name = prepare_process(options), Output(options.format == "jsonl"), options.workflow
    try:
        config = load_config(os.environ)
        if not name:
            return _list(config, output)
        path = Path(name).expanduser() if is_file_name(name) else find_workflow(name, find_taps(config.data_dir))
        workflow = read_workflow(path, PLACEHOLDERS)  # before stdin is waited for
        if options.dry_run:
            return _dry_run(workflow, path, config, output)
        line = f"/workflow {_quoted(str(path))} {read_piped()}"
    except UserError as error:
        return output.result(exit_for_error(error), error=str(error))
    return anyio.run(run_unattended, cli_options, options.mode, output.jsonl, partial(_work, line))


async def _work(line: str, run: Run) -> Exit:
    record_command_result(run, run.outcome, await run.session.command(line))
    return run.outcome.code


def _quoted(path: str) -> str:
    if not (quote := next((each for each in "\"'" if each not in path), "")):
        raise BadInputError("A workflow's path cannot hold both kinds of quotation mark.")
    return f"{quote}{path}{quote}"


def _list(config: Config, output: Output) -> Exit:
    found = describe_workflows(find_taps(config.data_dir), PLACEHOLDERS)
    for name, about in found.items():
        if output.jsonl:
            output.record({"type": "workflow", "name": name, "description": about})
        else:
            output.answer(escape_controls(f"{name:{max(map(len, found))}}  {about}".rstrip()))
    return output.result(Exit.OK)


def _dry_run(workflow: Workflow, path: Path, config: Config, output: Output) -> Exit:
    """Show a workflow's steps. What this machine lacks is only a warning, as the file may be for another."""
    lacks: dict[str, list[str]] = {}
    for step in workflow.plain_steps():
        try:
            find_agent(step.role, config)
            if step.model:
                require_model(step.model, config)
        except UserError as fault:
            lacks.setdefault(str(fault), []).append(repr(step.name))
    for cause, names in lacks.items():
        output.record({"type": "notice", "severity": "warning", "text": f"{path}: step {', '.join(names)}: {cause}"})
    return output.result(Exit.OK, escape_controls("\n".join(_outline(workflow))))


def _outline(workflow: Workflow) -> Iterator[str]:
    yield f"{workflow.name}: {workflow.description}".removesuffix(": ")
    if workflow.max_cost:
        yield f"Stops at ${workflow.max_cost:.{2 if workflow.max_cost >= 0.1 else 4}f}."
    for step in workflow.steps:
        yield f"  {step.name}: {_about(step)}"
        yield from (f"    {inner.name}: {_about(inner)}" for inner in (step.run if isinstance(step, Block) else ()))
    if workflow.entry:
        yield f"Starts at {workflow.entry}, for at most {workflow.max_transitions} transitions:"
        yield from (f"  {edge.start} -> {edge.to}" + f" when {edge.when}" * bool(edge.when) for edge in workflow.edges)


def _about(step: Step) -> str:
    match step:
        case Plain():
            given = step.model_dump(exclude_defaults=True, exclude={"name", "role", "prompt"})
            return ", ".join([step.role, *(key if value is True else f"{key} {value}" for key, value in given.items())])
        case Parallel():
            return f"for each {step.match.source} in {step.source}" if step.match else "in parallel"
        case Loop():
            return f"up to {step.max_iterations} times, until {step.exit_when}"
        case Conditional():
            then, otherwise = (", ".join(names) or "nothing" for names in (step.on_match, step.on_no_match))
            return f"if {step.condition} then {then}, else {otherwise}"
