"""The `shell` tool: runs a command line, in the session's folder or another."""

import sys
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from pydantic import Field

from octomind_acp.core.codec import Json
from octomind_acp.core.jobs import JobRunner
from octomind_acp.core.redaction import Redactor
from octomind_acp.core.tool import PreparedCall, Progress, ToolResult, ToolSpec
from octomind_acp.host import process
from octomind_acp.host.process_reaper import ProcessReaper
from octomind_acp.host.side_files import SideFiles
from octomind_acp.host.workspace import Workspace
from octomind_acp.sandbox.policy import Sandbox
from octomind_acp.tools.arguments import Arguments
from octomind_acp.tools.shell.command import CommandAction, ShellCommand
from octomind_acp.tools.shell.launch import Launcher, ending, result_of
from octomind_acp.tools.shell.output import Output
from octomind_acp.tools.shell.spill import OutputFile

SERVERS = ("octofs", "filesystem")  # the names by which `allowed_tools` refers to the file tools and the shell
_POSIX = ("bash", "sh")
_WILL_COME = "What comes of it will reach you as a message. Go on with other work, or end your reply to wait."
_ENDS_WITH_TASK = "What comes of it reaches you only while you work: it is stopped when you give your report."


class _Arguments(Arguments):
    command: str
    cwd: str = ""
    timeout: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    background: bool = False


class Shell:
    """One session's commands. What they leave in the background lives until `keeper` is closed."""

    def __init__(
        self,
        workspace: Workspace,
        env: Mapping[str, str],
        default_timeout: float,
        keeper: ProcessReaper,
        sandbox: Sandbox,
        jobs: JobRunner,
        redact: Redactor,
        side_files: SideFiles,
        child: bool,
    ) -> None:
        self._jobs, self._redact, self._side_files = jobs, redact, side_files
        self.how_results_come = _ENDS_WITH_TASK if child else _WILL_COME
        self._workspace = workspace
        self._launcher = Launcher(lambda: workspace.cwd, env, workspace.note_command_ran, sandbox, keeper)
        self._default_timeout = default_timeout
        self._program = find_shell(env)
        self.name = self._program.stem
        self.spec = _spec(self.name, default_timeout)

    def plan(self, arguments: Json) -> PreparedCall:
        call = _Arguments.model_validate(arguments)
        command = ShellCommand(call.command, call.cwd, self._workspace)
        title, work = (f"{command.line} &", self._launch) if call.background else (command.line, self._execute)
        return CommandAction(command, self.name, title, call.background, partial(work, command, call.timeout or 0))

    async def run(self, command: ShellCommand, output: Output, timeout: float) -> process.Outcome:
        """Run a command that has consent. A timeout of 0 is none."""
        return await self._launcher.run(_argv(self._program, command.text), output, timeout, cwd=command.folder)

    async def _launch(self, command: ShellCommand, timeout: float, _: Progress) -> ToolResult:
        from octomind_acp.tools.shell.jobs import command_job  # most sessions start none

        job_id, run = self._jobs.new_id("job"), partial(self.run, command)
        spill = OutputFile(self._side_files, self._redact)
        self._jobs.launch(command_job(job_id, command.line, run, timeout, spill, self._redact))
        control = "The capability monitor shows its output so far, and stops it."
        return ToolResult(f"Started {job_id}. {self.how_results_come} {control}")

    async def _execute(self, command: ShellCommand, timeout: float, progress: Progress) -> ToolResult:
        spill = OutputFile(self._side_files, self._redact)
        output, timeout = Output(progress, spill.add), timeout or self._default_timeout
        outcome = await self.run(command, output, timeout)
        status = ending(outcome, timeout, "Pass a larger timeout, or run it in the background.")
        return result_of(outcome, await spill.note(), output.stdout.text(), status)


def _spec(shell: str, default_timeout: float) -> ToolSpec:
    server = "Start a server with `cmd >log 2>&1 &`; it runs until the session closes. " * (shell in _POSIX)
    description = (
        f"Run a {shell} command and get its output and exit code. Each call is a new shell "
        "with no terminal or stdin: cd and variables do not carry over. Long output keeps its start and end. "
        f"{server}Use view and text_editor to read, search and edit files."
    )
    timeout = f"Seconds before it is killed (default {f'{default_timeout:g}' if default_timeout else 'none'})"
    properties = {
        "command": {"type": "string"},
        "cwd": {"type": "string", "description": "Default: the working directory"},
        "timeout": {"type": "number", "description": timeout},
        "background": {"type": "boolean", "description": "Return at once; the result comes as a message"},
    }
    parameters = {"type": "object", "properties": properties, "required": ["command"]}
    return ToolSpec("shell", description, parameters, "execute")


def find_shell(env: Mapping[str, str]) -> Path:
    if bash := process.find_bash(env):
        return Path(bash)
    if sys.platform == "win32":
        # With its folder, since Windows looks for a bare name in the current one, which may be a stranger's project.
        built_in = Path(env.get("SYSTEMROOT", "C:/Windows"), "System32/WindowsPowerShell/v1.0/powershell.exe")
        return Path(process.find_program("pwsh", env) or process.find_program("powershell", env) or built_in)
    return Path("/bin/sh")


def _argv(shell: Path, command: str) -> list[str]:
    if shell.stem in _POSIX:
        return [str(shell), "-c", command]
    return [str(shell), "-NoProfile", "-NonInteractive", "-Command", command]
