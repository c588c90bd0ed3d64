"""A script in `.agents/tools/` as a tool: its card, its run and its result."""

from collections.abc import Callable
from functools import partial

from octomind_acp.core.codec import Json, encode
from octomind_acp.core.errors import HOW_TO_TRUST, ToolError
from octomind_acp.core.executor import shorten
from octomind_acp.core.record import record
from octomind_acp.core.tool import Access, Progress, SimpleCall, ToolCard, ToolResult, ToolSpec
from octomind_acp.features.project_tools.arguments import checked, shown, variables
from octomind_acp.features.project_tools.folder import ScriptFolder
from octomind_acp.features.project_tools.header import Header
from octomind_acp.tools.shell.launch import Launcher, ending, result_of
from octomind_acp.tools.shell.output import Output, Stream

_LONGEST_TITLE = 2000  # the card's command is never shortened
_MOST_PRINTED = 8 * 1024 * 1024  # characters


@record
class Project:
    """What the tools of one project share."""

    folder: ScriptFolder
    launcher: Launcher
    trusted: Callable[[], bool]

    def require_trust(self) -> None:
        if not self.trusted():
            raise ToolError(f"This project is not trusted, so its tools do not run. {HOW_TO_TRUST}")


class Printed:
    """What one run prints, for the user who called it. A model gets only the two ends of stdout."""

    def __init__(self) -> None:
        self.stdout, self.stderr = Stream(lambda _: None, _MOST_PRINTED), ""


class _CopiedOutput(Output):
    def __init__(self, progress: Progress, copy: Stream) -> None:
        super().__init__(progress)
        self._copy = copy

    async def add(self, data: bytes) -> None:
        self._copy.add(data)
        await super().add(data)


class ScriptTool:
    def __init__(self, name: str, header: Header, project: Project, printed: Printed | None = None) -> None:
        self.header, self._project, self._printed = header, project, printed
        self.spec = ToolSpec(name, header.description, header.schema(), header.kind)

    def plan(self, arguments: Json) -> SimpleCall:
        name = self.spec.name
        arguments = checked(name, self.header, arguments)
        line = shown(name, arguments)
        return SimpleCall(
            ToolCard(shorten(line, _LONGEST_TITLE), self.header.kind, command=line),
            Access("run", subject=f"the project tool {name}"),  # the declared kind is only the script's own word
            partial(self._execute, arguments),
        )

    async def _execute(self, arguments: Json, progress: Progress) -> ToolResult:
        project, name, timeout = self._project, self.spec.name, self.header.timeout
        project.require_trust()
        argv, printed = project.folder.argv(name), self._printed
        output = _CopiedOutput(progress, printed.stdout) if printed else Output(progress)
        env, notes = variables(arguments)
        env |= {"OCTOMIND_TOOL_NAME": name, "OCTOMIND_WORKDIR": str(project.launcher.cwd())}
        outcome = await project.launcher.run(argv, output, timeout, env, encode(arguments), split_stderr=True)
        if printed:
            printed.stderr = output.stderr.text()
        stdout, stderr = output.stdout.text(), _section("stderr", output.stderr.text())
        status = ending(outcome, timeout, "A @timeout line in its header sets the limit.")
        if outcome.exit_code is None:  # a terminal card shows the last line as the cause
            return result_of(outcome, stderr, _section("stdout", stdout), *notes, status)
        if outcome.exit_code:
            return result_of(outcome, status, stderr, _section("stdout", stdout), *notes)
        worth_saying = outcome.left_running or not (stdout or stderr)
        return result_of(outcome, stdout, stderr, *notes, status if worth_saying else "")


def _section(title: str, text: str) -> str:
    return text and f"[{title}]\n{text}"
