"""The executables in `.agents/tools/`, as tools and as slash commands."""

import os
import re
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path

import anyio

from octomind_acp.context import FeatureContext
from octomind_acp.core.errors import BadInputError, ToolError, UntrustedError
from octomind_acp.core.feature import Command, CommandResult, Feature, ScriptOutput, Toolset
from octomind_acp.core.markdown import code
from octomind_acp.core.trust import TrustItem
from octomind_acp.features.project_tools.arguments import PREFIX, checked, parse_line, shown, usage
from octomind_acp.features.project_tools.folder import FOLDER, Contents, ScriptFolder
from octomind_acp.features.project_tools.names import Standing, settle_names
from octomind_acp.features.project_tools.tool import Printed, Project, ScriptTool
from octomind_acp.host.watching import follow
from octomind_acp.tools.shell.launch import Launcher

_SERVER = "local"
_MOST_WARNINGS = 20


def build(ctx: FeatureContext) -> Feature:
    workspace = ctx.project
    # When a project tool started this agent, its arguments must not pass for those of our calls.
    env = {name: value for name, value in ctx.env.items() if not name.startswith(PREFIX)}
    launcher = Launcher(lambda: workspace.cwd, env, workspace.note_command_ran, ctx.sandbox)
    folder = ScriptFolder(workspace.cwd, workspace.holds_secrets, env)
    tools = _ProjectTools(Project(folder, launcher, ctx.trust.allows), ctx)
    return Feature(
        servers=(_SERVER,),
        dynamic_tools=tools.toolsets,
        trust_items=tools.trust_items,
        background_tasks=[partial(tools.watch, workspace.cwd)],
        aclose=tools.aclose,
    )


class _ProjectTools:
    """One session's tools, kept in step with the folder."""

    def __init__(self, project: Project, ctx: FeatureContext) -> None:
        self._project, self._ctx = project, ctx
        self._made_from: tuple[Contents, Collection[str]] | None = None
        self._standing = Standing({}, [], [])
        self._tools: dict[str, ScriptTool] = {}
        self._offered: Sequence[Toolset] = ()
        self._withheld: Sequence[Toolset] = ()  # the commands alone
        self._listing: list[tuple[str, str, str]] = []
        self._reported: Sequence[str] = ()
        self._quiet = False
        self._watching = anyio.CancelScope()

    def toolsets(self) -> Sequence[Toolset]:
        self._refresh()
        if not self._quiet and self._reported is not self._standing.reports:
            known, self._reported = set(self._reported), self._standing.reports
            new = [report for report in self._reported if report not in known]
            for report in new[:_MOST_WARNINGS]:
                self._ctx.warn(report)
            if rest := new[_MOST_WARNINGS:]:
                self._ctx.warn(f"And {len(rest):,} more in {code(str(FOLDER))}. `octomind tools` lists them all.")
        return self._offered if self._tools and self._ctx.trust.allows() else self._withheld

    def trust_items(self) -> list[TrustItem]:
        self._refresh()
        return [TrustItem(f"tool {name}", f"{FOLDER}/{name}") for name in self._tools]

    async def watch(self, cwd: Path) -> None:
        root, folder = Path(os.path.realpath(cwd)), self._project.folder
        with self._watching:
            await follow(root, lambda: [root / FOLDER, *folder.contents().links], self._refresh_quietly)

    async def aclose(self) -> None:
        self._watching.cancel()
        await self._project.launcher.close_if_idle()

    def _refresh_quietly(self) -> None:
        """A script is often saved before it is finished or has its run bit, so faults wait until tools are needed."""
        self._quiet = True
        try:
            self._refresh()
        finally:
            self._quiet = False

    def _refresh(self) -> None:
        contents = self._project.folder.contents()
        sources = contents, self._ctx.features.names_before(_SERVER) if contents.headers else ()
        if sources == self._made_from:
            return
        first, self._made_from = self._made_from is None, sources
        self._standing, former = settle_names(*sources), self._tools
        self._tools = {}
        for name, header in self._standing.tools.items():
            unchanged = name in former and former[name].header == header
            self._tools[name] = former[name] if unchanged else ScriptTool(name, header, self._project)
        commands = [self._command(self._tools[name]) for name in self._standing.commands]
        self._offered = [Toolset(list(self._tools.values()), (_SERVER,), commands, unfiltered=True)]
        self._withheld = [Toolset((), (_SERVER,), commands, unfiltered=True)]
        listing, self._listing = self._listing, [(each.name, each.description, each.hint) for each in commands]
        if listing != self._listing and (self._quiet or not first):  # whoever else asks first announces them
            self._ctx.announce_commands()

    def _command(self, tool: ScriptTool) -> Command:
        run = partial(self._run, tool)
        return Command(tool.spec.name, tool.header.summary, run, usage(tool.header), exclusive=True, from_project=True)

    async def _run(self, tool: ScriptTool, text: str) -> CommandResult:
        name = tool.spec.name
        try:
            self._project.require_trust()
        except ToolError as error:
            raise UntrustedError(str(error)) from None
        try:
            arguments = checked(name, tool.header, parse_line(tool.header, text))
        except ToolError as error:  # Markdown would take <string> for a tag, and a pipe would show a backslash
            raise BadInputError(re.sub(r"\S+", _tag_as_code, str(error))) from None
        printed = Printed()
        result = await self._ctx.perform(ScriptTool(name, tool.header, self._project, printed), arguments)
        if result.exit_code is None:
            verdict = "did not complete. " + result.text.rpartition("\n")[2]
        else:
            verdict = f"failed with exit code {result.exit_code}." if result.failed else "succeeded."
        note = f"The user called the project tool {code(shown(name, arguments))}. The result:\n{result.text}"
        return CommandResult(
            f"{code(name)} {verdict}",
            note,
            script_output=ScriptOutput(result.failed, printed.stdout.text(), printed.stderr),
        )


def _tag_as_code(word: re.Match[str]) -> str:
    return code(word[0]) if "<" in word[0] else word[0]
