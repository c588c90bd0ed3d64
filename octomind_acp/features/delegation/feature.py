"""Delegation as a feature: `tap`, the tools of `[[agents]]`, and `/run`. All but their specs load at the first use."""

from functools import cached_property
from typing import TYPE_CHECKING

from octomind_acp.context import FeatureContext
from octomind_acp.core.codec import Json
from octomind_acp.core.feature import Command, CommandResult, Feature
from octomind_acp.core.tool import PreparedCall, ToolSpec

if TYPE_CHECKING:
    from octomind_acp.config.settings import ConfiguredAgent
    from octomind_acp.features.delegation.tap import TapCalls

_TEXT, _FLAG = {"type": "string"}, {"type": "boolean"}
_PROPERTIES = {
    "action": _TEXT | {"enum": ["run", "list", "stop", "workflow"]},
    "prompt": _TEXT,
    "role": _TEXT,
    "session": _TEXT | {"description": "A run's id, to follow up or stop"},
    "workdir": _TEXT,
    "readonly": _FLAG,
    "name": _TEXT | {"description": "A workflow; omit to list them"},
    "input": _TEXT,
}


def build(ctx: FeatureContext) -> Feature:
    tool = _TapTool(ctx)
    return Feature([tool], servers=("orchestration",), aclose=tool.aclose)


def build_configured_agents(ctx: FeatureContext) -> Feature:
    async def run(text: str) -> CommandResult:
        from octomind_acp.features.delegation.configured import run_command

        return await run_command(text, ctx)

    command = Command("run", "Run a command of your config", run, "[name] [text]", exclusive=True, from_project=True)
    tools = [_AgentTool(entry, ctx) for entry in ctx.settings.agents]
    return Feature(tools, [command] if ctx.settings.commands else [], servers=("agent",))


class _TapTool:
    spec = ToolSpec(
        "tap",
        "Hand a sizeable task to a specialist, matched to the prompt unless you give a role. It sees only the prompt. "
        "run returns at once and the report comes as a message: end your reply to wait, never poll.",
        {"type": "object", "properties": _PROPERTIES, "required": ["action"]},
        "other",
    )

    def __init__(self, ctx: FeatureContext) -> None:
        self._ctx = ctx

    def plan(self, arguments: Json) -> PreparedCall:
        return self._calls.plan(arguments)

    async def aclose(self) -> None:
        if "_calls" in vars(self):
            self._calls.close()

    @cached_property
    def _calls(self) -> "TapCalls":
        from octomind_acp.features.delegation.tap import TapCalls

        return TapCalls(self._ctx)


class _AgentTool:
    def __init__(self, entry: "ConfiguredAgent", ctx: FeatureContext) -> None:
        self._entry, self._ctx = entry, ctx
        properties = {"task": _TEXT, "async": _FLAG | {"description": "Return at once; the report comes as a message"}}
        parameters = {"type": "object", "properties": properties, "required": ["task"]}
        self.spec = ToolSpec(f"agent_{entry.name}", entry.description, parameters, "other")

    def plan(self, arguments: Json) -> PreparedCall:
        from octomind_acp.features.delegation.configured import plan_agent

        return plan_agent(self._entry, arguments, self._ctx)
