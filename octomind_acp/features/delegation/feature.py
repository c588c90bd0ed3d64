"""Delegation as a feature: `tap`, the tools of `[[agents]]`, and `/run`. All but their specs load at the first use."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from octomind_acp.config.settings import Settings
from octomind_acp.core.codec import Json
from octomind_acp.core.events import Sink
from octomind_acp.core.feature import Command, CommandResult, Feature, Upkeep
from octomind_acp.core.jobs import Background
from octomind_acp.core.messages import Message
from octomind_acp.core.model import SideQuery
from octomind_acp.core.subagents import Subagents
from octomind_acp.core.tool import PreparedCall, ToolSpec
from octomind_acp.host.workspace import Workspace
from octomind_acp.sandbox.policy import Sandbox
from octomind_acp.semantic.embedder import Embedder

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


class Surroundings(NamedTuple):
    """What delegation is lent."""

    settings: Settings
    team: Callable[[], Subagents]
    background: Background
    embedder: Embedder
    consult: SideQuery
    sink: Sink
    messages: Sequence[Message]
    workspace: Workspace  # from here on, for agents that are other programs
    env: Mapping[str, str]
    sandbox: Sandbox
    upkeep: Upkeep
    replace_all: Callable[[str, bool], Awaitable[None]]  # folds the conversation into a text; True keeps nothing else
    workflow: Callable[[str, str], Awaitable[str]]  # starts the one named on an input, and returns what the model reads


def tap_feature(around: Surroundings) -> Feature:
    tool = _TapTool(around)
    return Feature([tool], servers=("orchestration",), aclose=tool.aclose)


def configured_feature(around: Surroundings) -> Feature:
    async def run(text: str) -> CommandResult:
        from octomind_acp.features.delegation.configured import run_command

        return await run_command(text, around)

    command = Command("run", "Run a command of your config", run, "[name] [text]", exclusive=True, from_project=True)
    tools = [_AgentTool(entry, around) for entry in around.settings.agents]
    return Feature(tools, [command] if around.settings.commands else [], servers=("agent",))


class _TapTool:
    spec = ToolSpec(
        "tap",
        "Hand a sizeable task to a specialist, matched to the prompt unless you give a role. It sees only the prompt. "
        "run returns at once and the report comes as a message: end your reply to wait, never poll.",
        {"type": "object", "properties": _PROPERTIES, "required": ["action"]},
        "other",
    )

    def __init__(self, around: Surroundings) -> None:
        self._around = around

    def plan(self, arguments: Json) -> PreparedCall:
        return self._calls.plan(arguments)

    async def aclose(self) -> None:
        if "_calls" in vars(self):
            self._calls.close()

    @cached_property
    def _calls(self) -> "TapCalls":
        from octomind_acp.features.delegation.tap import TapCalls

        return TapCalls(self._around)


class _AgentTool:
    def __init__(self, entry: "ConfiguredAgent", around: Surroundings) -> None:
        self._entry, self._around = entry, around
        properties = {"task": _TEXT, "async": _FLAG | {"description": "Return at once; the report comes as a message"}}
        parameters = {"type": "object", "properties": properties, "required": ["task"]}
        self.spec = ToolSpec(f"agent_{entry.name}", entry.description, parameters, "other")

    def plan(self, arguments: Json) -> PreparedCall:
        from octomind_acp.features.delegation.configured import plan_agent

        return plan_agent(self._entry, arguments, self._around)
