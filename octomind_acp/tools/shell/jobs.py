"""A command as a job, whose end is posted to the inbox."""

from collections.abc import Awaitable, Callable, Mapping

from octomind_acp.core.errors import ToolError
from octomind_acp.core.jobs import Job
from octomind_acp.core.redaction import Redactor
from octomind_acp.host.process import Outcome
from octomind_acp.tools.shell.launch import ending
from octomind_acp.tools.shell.output import Output
from octomind_acp.tools.shell.spill import OutputFile

_GLIMPSE = 400  # characters of output that `/status` shows


def command_job(
    job_id: str,
    command: str,
    run: Callable[[Output, float], Awaitable[Outcome]],
    timeout: float,
    spill: OutputFile,
    redact: Redactor,
) -> Job:
    output = Output(None, spill.add)

    async def work() -> str:
        outcome = await run(output, timeout)
        return conclusion(outcome, timeout, await spill.note())

    def details() -> Mapping[str, str]:
        return {"Latest output": redact.split(output.stdout.text())[0][-_GLIMPSE:]}

    return Job(job_id, "job", redact(command)[:200], work, "exit", details, output.stdout.text)


def conclusion(outcome: Outcome, timeout: float, note: str = "") -> str:
    """How a command succeeded. Raises ToolError with how it failed."""
    status = f"{ending(outcome, timeout, 'Without a timeout, a job runs until it ends.')}\n{note}".rstrip()
    if outcome.exit_code != 0:
        raise ToolError(status)
    return status
