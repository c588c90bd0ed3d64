"""The `shell` tool: runs a command line in the session's folder."""

import sys
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field

from octomind_acp.core.codec import Json
from octomind_acp.core.errors import ToolError
from octomind_acp.core.tool import Access, Card, PlainAction, Progress, ToolResult, ToolSpec
from octomind_acp.host import process
from octomind_acp.host.sandbox import Sandbox
from octomind_acp.tools.shell_launch import Launcher, ending, result_of
from octomind_acp.tools.shell_output import Output


class _Arguments(BaseModel):
    model_config = ConfigDict(defer_build=True)

    command: str
    timeout: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    background: bool | None = None  # not offered, but prompts written for octofs still send it


class Shell:
    """One session's commands. What they leave in the background lives until `aclose`."""

    def __init__(
        self,
        cwd: Callable[[], Path],
        env: Mapping[str, str],
        default_timeout: float,
        after_run: Callable[[float], None],
        sandbox: Sandbox,
    ) -> None:
        self._launcher = Launcher(cwd, env, after_run, sandbox)
        self._default_timeout = default_timeout
        self._program = find_shell(env)
        self.spec = _spec(self._program.stem, default_timeout)

    def plan(self, arguments: Json) -> PlainAction:
        call = _Arguments.model_validate(arguments)
        if not call.command.strip():
            raise ToolError("The command is empty.")
        if "\0" in call.command:
            raise ToolError(r"A command cannot hold a NUL character. Have it produce one instead: printf '\0'.")
        argv = _argv(self._program, call.command, bool(call.background))
        return PlainAction(
            # The title is never shortened: in some editors it is all that the user sees when asked for consent.
            Card(f"{call.command} &" if call.background else call.command, "execute", command=call.command),
            Access("run", call.command, shell=self._program.stem, background=bool(call.background)),
            partial(self._execute, argv, call.timeout or self._default_timeout),
        )

    async def aclose(self) -> None:
        """End every process that a command started. Completes even in a cancelled scope."""
        await self._launcher.aclose()

    async def _execute(self, argv: list[str], timeout: float, progress: Progress) -> ToolResult:
        output = Output(progress)
        outcome = await self._launcher.run(argv, output, timeout)
        status = ending(outcome, timeout, "Pass a larger timeout, or run it in the background.")
        return result_of(outcome, output.stdout.text(), status)


def _spec(shell: str, default_timeout: float) -> ToolSpec:
    description = (
        f"Run a {shell} command in the working directory and get its output and exit code. Each call is a new shell "
        "with no terminal or stdin: cd and variables do not carry over. Long output keeps its start and end. "
        "Start a server with `cmd >log 2>&1 &`; it runs until the session closes. "
        "Use view and text_editor to read, search and edit files."
    )
    timeout = f"Seconds before it is killed (default {f'{default_timeout:g}' if default_timeout else 'none'})"
    properties = {"command": {"type": "string"}, "timeout": {"type": "number", "description": timeout}}
    parameters = {"type": "object", "properties": properties, "required": ["command"]}
    return ToolSpec("shell", description, parameters, "execute")


def find_shell(env: Mapping[str, str]) -> Path:
    if bash := process.find_bash(env):
        return Path(bash)
    if sys.platform == "win32":
        return Path(process.find_program("pwsh", env) or process.find_program("powershell", env) or "powershell.exe")
    return Path("/bin/sh")


def _argv(shell: Path, command: str, background: bool) -> list[str]:
    if shell.stem in ("bash", "sh"):
        return [str(shell), "-c", *(['eval "$1" &', shell.stem] if background else []), command]
    if background:
        raise ToolError("PowerShell has no `background` here. Use Start-Process in the command.")
    return [str(shell), "-NoProfile", "-NonInteractive", "-Command", command]
