"""Carries out the calls of the `shell` tool, in the foreground or as jobs."""

from collections.abc import Sequence
from pathlib import Path

from octomind_acp.core.jobs import Job, JobRunner
from octomind_acp.core.record import record
from octomind_acp.core.redaction import Redactor
from octomind_acp.core.tool import PreparedCall, Progress, ToolResult
from octomind_acp.host.process import Outcome
from octomind_acp.host.side_files import SideFiles
from octomind_acp.host.workspace import Workspace
from octomind_acp.tools.shell.command import ShellCall, ShellCommand
from octomind_acp.tools.shell.launch import Launcher, describe_exit, job_result, result_of
from octomind_acp.tools.shell.output import Output, OutputFile

_STATUS_OUTPUT = 400  # characters of a job's output that `/status` shows


@record
class ShellRunner:
    """Runs command lines with one shell program. A timeout of 0 is none."""

    program: Path
    options: Sequence[str]  # what comes between the program and the command line
    workspace: Workspace
    launcher: Launcher
    jobs: JobRunner
    redact: Redactor
    side_files: SideFiles

    def foreground_call(self, text: str, cwd: str, timeout: float) -> PreparedCall:
        """Prepare a call that shows the command's output live, and returns it when the command ends."""
        command = ShellCommand(text, cwd, self.workspace)

        async def execute(progress: Progress) -> ToolResult:
            file = OutputFile(self.side_files, self.redact)
            output = Output(progress, file.add)
            outcome = await self.run(command, output, timeout)
            status = describe_exit(outcome, timeout, "Pass a larger timeout, or run it in the background.")
            return result_of(outcome, await file.note(), output.stdout.text(), status)

        return ShellCall(command, self.program.stem, command.line, False, execute)

    def background_call(self, text: str, cwd: str, timeout: float, how_results_come: str) -> PreparedCall:
        """Prepare a call that starts the command as a job and returns at once."""
        command, file = ShellCommand(text, cwd, self.workspace), OutputFile(self.side_files, self.redact)
        output = Output(None, file.add)

        async def work() -> str:
            return job_result(await self.run(command, output, timeout), timeout, await file.note())

        def details() -> dict[str, str]:
            return {"Latest output": self.redact.split(output.stdout.text())[0][-_STATUS_OUTPUT:]}

        async def start(_: Progress) -> ToolResult:
            job_id, label = self.jobs.new_id("job"), self.redact(command.line)[:200]
            self.jobs.launch(Job(job_id, "job", label, work, "exit", details, output.stdout.text))
            control = "The capability monitor shows its output so far, and stops it."
            return ToolResult(f"Started {job_id}. {how_results_come} {control}")

        return ShellCall(command, self.program.stem, f"{command.line} &", True, start)

    async def run(self, command: ShellCommand, output: Output, timeout: float) -> Outcome:
        argv = [str(self.program), *self.options, command.text]
        return await self.launcher.run(argv, output, timeout, cwd=command.folder)
