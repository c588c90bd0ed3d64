"""Capabilities as a feature. The rest is imported late throughout, which saves `session/new` all of its cost."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import anyio

from octomind_acp.agents.capabilities import CapabilityServers
from octomind_acp.context import FeatureContext
from octomind_acp.core.codec import Json
from octomind_acp.core.errors import ConfigError
from octomind_acp.core.feature import Command, CommandResult, Feature
from octomind_acp.core.hooks import Hooks
from octomind_acp.core.interfaces import Capabilities
from octomind_acp.core.messages import ToolMessage, UserMessage
from octomind_acp.core.model import Request
from octomind_acp.core.tool import PreparedCall, ToolSpec
from octomind_acp.features.capabilities.surroundings import Lasting, Setup
from octomind_acp.host.environment import child_environment
from octomind_acp.permissions.refusals import Refusals
from octomind_acp.providers.table import KEY_NAMES

if TYPE_CHECKING:
    from octomind_acp.features.capabilities.control import Control
    from octomind_acp.features.capabilities.picking import Picker
    from octomind_acp.features.capabilities.showing import Showing
    from octomind_acp.features.capabilities.switchboard import Switchboard

_TEXT = {"type": "string"}
_PARAMETERS = {"action": _TEXT | {"enum": ["list", "discover", "enable", "disable"]}, "name": _TEXT, "intent": _TEXT}
_PREPARE_AFTER = 0.5  # seconds, so that the model's loading does not compete with a prompt sent at once


class _CapabilityTool:
    def __init__(self, control: Callable[[], "Control"]) -> None:
        self._control = control

    @cached_property
    def spec(self) -> ToolSpec:
        from octomind_acp.features.capabilities.catalogue import on_demand

        text = f"Get more tools: discover by intent, enable by name. Built in: {', '.join(on_demand())}."
        parameters = {"type": "object", "properties": _PARAMETERS, "required": ["action"]}
        return ToolSpec("capability", text, parameters, "other")

    def plan(self, arguments: Json) -> PreparedCall:
        return self._control().plan(arguments)


def build(ctx: FeatureContext) -> Feature:
    return ctx.resources.get(SessionCapabilities).feature(ctx)


class SessionCapabilities(Capabilities):
    """One for each session, and its Capabilities. It outlives a change of config, and so does what is on."""

    def __init__(self) -> None:
        self._picking: Picker | None = None
        self._deferred = self._closed = False

    def feature(self, ctx: FeatureContext) -> Feature:
        self._drop_picker()
        config, env = ctx.config, ctx.env
        keyless = child_environment(env, config.file_env, KEY_NAMES, ()) if ctx.settings.shell.pass_env else env
        self._ctx, self._embedder = ctx, ctx.embedder
        self._setup = Setup(config, keyless, KEY_NAMES, ctx.agent, lambda: [each.fixed for each in ctx.features])
        return Feature(
            [_CapabilityTool(self._control)],
            [
                Command(
                    "capability", "List capabilities, or switch one on or off", self._command, "[name]", exclusive=True
                )
            ],
            Hooks(self._on_input, self._before_request, self._after_tools),
            servers=("runtime",),
            info=self._info,
            provides=self,
            background_tasks=[self._prepare] if ctx.settings.auto_capabilities else [],
        )

    async def hold(self, owner: str, names: Sequence[str]) -> None:
        self._board.hold(owner, names)
        # A question is a call of its own, so from within another it waits until the batch has ended.
        self._deferred = self._lasting.in_call()
        if not self._deferred:
            await self._board.settle()

    def release(self, owner: str) -> None:
        self._board.hold(owner, ())

    def capability_of(self, server: str, tool: str) -> str:
        """The capability that a server's tool belongs to, whether it is on or not. Empty when there is none."""
        from octomind_acp.features.capabilities.catalogue import catalogue, owner

        return owner([*self._board.on.values(), *catalogue(self._setup.config)[0].values()], server, tool)

    def with_servers(self) -> Collection[str]:
        """The capabilities that a server's tool can belong to."""
        from octomind_acp.features.capabilities.catalogue import catalogue

        known, own = catalogue(self._setup.config)[0] | self._board.on, set(self._lasting.servers.own_names())
        return [name for name, each in known.items() if each.servers or own.intersection(each.server_refs)]

    async def aclose(self) -> None:
        self._closed = True
        self._drop_picker()

    @cached_property
    def _lasting(self) -> Lasting:
        ctx, state = self._ctx, self._ctx.state("capabilities")
        return Lasting(
            upkeep=ctx,
            state=state,
            refusals=Refusals(state) if ctx.parent else ctx.approvals.refused_capabilities,
            servers=ctx.features.get(CapabilityServers),
            mode=ctx.mode,
            call=lambda tool, arguments: self._ctx.call(tool, arguments),
            in_call=lambda: bool(ctx.history.open_calls),
        )

    @cached_property
    def _showing(self) -> "Showing":
        from octomind_acp.features.capabilities.showing import Showing

        return Showing()

    @cached_property
    def _board(self) -> "Switchboard":
        from octomind_acp.features.capabilities.switchboard import Switchboard

        return Switchboard(self._lasting, lambda: self._setup, self._showing)

    def _picker(self) -> "Picker":
        if self._picking is None:
            from octomind_acp.features.capabilities.picking import Picker

            self._picking = Picker(self._setup, self._embedder, self._board)
        return self._picking

    def _drop_picker(self) -> None:
        if self._picking:
            self._picking.close()
        self._picking = None

    def _control(self) -> "Control":
        from octomind_acp.features.capabilities.control import Control

        return Control(self._setup, self._board, self._picker())

    async def _prepare(self) -> None:
        await anyio.sleep(_PREPARE_AFTER)
        if not self._closed and self._setup.config.settings.auto_capabilities:
            await (picker := self._picker()).refresh()
            if picker is self._picking:
                with suppress(ConfigError):  # there is no such agent, which a prompt will say
                    picker.prepare()

    async def _on_input(self, message: UserMessage) -> None:
        await self._board.settle()
        if self._setup.config.settings.auto_capabilities and (news := await self._picker().pick(message)):
            self._lasting.upkeep.tell(news)

    async def _before_request(self, request: Request) -> Request:
        return replace(request, tools=self._showing.shown(request.tools, self._setup, self._board.on.values()))

    async def _after_tools(self, results: Sequence[ToolMessage]) -> None:
        if self._deferred:
            self._deferred = False
            await self._board.settle()
        await self._board.note_calls({result.call.name for result in results})
        if self._picking and (news := await self._picking.pick_again()):
            self._lasting.upkeep.tell(news)

    async def _command(self, text: str) -> CommandResult:
        return CommandResult(await self._control().command(text.strip()))

    def _info(self) -> Mapping[str, str]:
        with suppress(ConfigError):  # there is no such agent, which a prompt will say
            return self._control().info()
        return {}
