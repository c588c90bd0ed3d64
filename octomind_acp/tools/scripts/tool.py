"""A script in `.agents/tools/` as a tool: its card, its run and its result."""

from collections.abc import Callable
from functools import partial

from octomind_acp.core.codec import Json, encode
from octomind_acp.core.errors import ToolError
from octomind_acp.core.executor import shorten
from octomind_acp.core.record import record
from octomind_acp.core.tool import Access, Card, PlainAction, Progress, ToolResult, ToolSpec
from octomind_acp.tools.scripts.arguments import checked, shown, variables
from octomind_acp.tools.scripts.folder import ScriptFolder
from octomind_acp.tools.scripts.header import Header
from octomind_acp.tools.shell.launch import Launcher, ending, result_of
from octomind_acp.tools.shell.output import Output

_LONGEST_TITLE = 2000  # the card's command is never shortened


@record
class Project:
    """What the tools of one project share."""

    folder: ScriptFolder
    launcher: Launcher
    trusted: Callable[[], bool]

    def require_trust(self) -> None:
        if not self.trusted():
            raise ToolError("This project is not trusted, so its tools do not run. /trust asks again.")


class ScriptTool:
    def __init__(self, name: str, header: Header, project: Project) -> None:
        self.header, self._project = header, project
        self.spec = ToolSpec(name, header.description, header.schema(), header.kind)

    def plan(self, arguments: Json) -> PlainAction:
        name = self.spec.name
        arguments = checked(name, self.header, arguments)
        line = shown(name, arguments)
        return PlainAction(
            Card(shorten(line, _LONGEST_TITLE), self.header.kind, command=line),
            Access("run", subject=f"the project tool {name}"),  # the declared kind is only the script's own word
            partial(self._execute, arguments),
        )

    async def _execute(self, arguments: Json, progress: Progress) -> ToolResult:
        project, name, timeout = self._project, self.spec.name, self.header.timeout
        project.require_trust()
        argv, output = project.folder.argv(name), Output(progress)
        env, notes = variables(arguments)
        env |= {"OCTOMIND_TOOL_NAME": name, "OCTOMIND_WORKDIR": str(project.launcher.cwd())}
        outcome = await project.launcher.run(argv, output, timeout, env, encode(arguments), split_stderr=True)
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
