"""Words the result of a command that ran as a background job."""

from octomind_acp.core.errors import ToolError
from octomind_acp.host.process import Outcome
from octomind_acp.tools.shell.launch import describe_exit


def job_result(outcome: Outcome, timeout: float, note: str = "") -> str:
    """Describe how a job's command ended. Raises ToolError with that text if it failed."""
    status = f"{describe_exit(outcome, timeout, 'Without a timeout, a job runs until it ends.')}\n{note}".rstrip()
    if outcome.exit_code != 0:
        raise ToolError(status)
    return status
