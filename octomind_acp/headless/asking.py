"""Puts one piped text to a session, and sees it through to its answer."""

from typing import TYPE_CHECKING

from octomind_acp.core.errors import BadInputError
from octomind_acp.core.events import Notice
from octomind_acp.core.feature import CommandResult
from octomind_acp.core.messages import Text, new_id
from octomind_acp.headless.exits import Exit
from octomind_acp.headless.frontend import Outcome
from octomind_acp.headless.running import Run
from octomind_acp.session.session import Session

if TYPE_CHECKING:
    from octomind_acp.headless.schema import Schema

REPAIRS = 2


def is_command(session: Session, text: str) -> bool:
    """Only one line that starts with the exact name of a command is one. A path or a diff may start with `/` too."""
    if not text.startswith("/") or "\n" in text:
        return False
    name, *rest = text.lower().split(None, 1)
    if name == "/mode" and rest:
        raise BadInputError("Only --mode sets the mode of an unattended run.")
    return name[1:] in session.context().features.commands().commands


async def ask(session: Session, text: str) -> CommandResult | None:
    """What a command comes to. None when the text led to a turn, whose answer comes as events. Raises UserError."""
    if is_command(session, text):
        said = await session.command(text)
        return None if said.prompt else said
    await session.answer([Text(text)])
    return None


def conclude(run: Run, outcome: Outcome, said: CommandResult) -> None:
    """A script's streams become ours, and its failure the run's."""
    if said.unfinished and not outcome.denied:  # a denial is the likely cause, and has a code of its own
        outcome.stop, outcome.error = "limit", said.unfinished
    if not (ran := said.script_output):
        outcome.answer = outcome.answer or said.text
        return
    redact = run.session.redact
    outcome.answer = redact(ran.stdout)
    if ran.stderr:
        run.output.note(redact(ran.stderr))
    if ran.failed and not outcome.denied:  # a denial has been told already, and has a code of its own
        outcome.stop, outcome.error = "error", said.text


async def answer_once(text: str, run: Run) -> Exit:
    said = await ask(run.session, text)
    await run.settle()
    if said:
        conclude(run, run.frontend.outcome, said)
    return run.frontend.outcome.code


async def answer_in_json(text: str, schema: "Schema", run: Run) -> Exit:
    """The answer that is left fits the schema, or is empty."""
    outcome = run.frontend.outcome
    run.session.info.set_default_title(run.session.redact(text))
    await run.session.answer([Text(text), Text(schema.instruction())])
    for repairs_left in range(REPAIRS, -1, -1):
        await run.settle()
        if outcome.stop != "end_turn":
            outcome.answer = ""
            return outcome.code
        outcome.answer, faults = schema.check(outcome.answer)
        if not faults:
            return outcome.code
        if repairs_left:
            await _repair(run, faults)
    outcome.answer, outcome.error = "", f"The answer does not fit the schema after {REPAIRS} repairs. {faults[0]}"
    return Exit.BAD_ANSWER


async def _repair(run: Run, faults: list[str]) -> None:
    """Through the inbox, so that the complaint is never taken for the user's word."""
    session, totals = run.session, run.session.history.totals
    run.frontend.emit(Notice(f"The answer does not fit the schema, so it was sent back. {faults[0]}"))
    lines = ["[From the schema check, not the user] Your reply does not fit:", *faults, "Send only the corrected JSON."]
    turns = totals.turns
    session.jobs.post(new_id(), "schema", "\n".join(lines))
    await session.jobs.until(lambda: totals.turns > turns or not session.pending)
