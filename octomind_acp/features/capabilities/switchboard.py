"""Keeps on the capabilities that are wanted: a window of those that come and go, and those that something holds."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import TYPE_CHECKING

import anyio

from octomind_acp.agents.capabilities import Capability
from octomind_acp.core.codec import Json, printable
from octomind_acp.core.errors import ToolError, UserError
from octomind_acp.core.interfaces import DECLINED, UNANSWERED
from octomind_acp.core.markdown import code
from octomind_acp.core.tool import PreparedCall, Progress, SimpleCall, ToolResult, ToolSpec
from octomind_acp.features.capabilities.catalogue import name_in, resolve
from octomind_acp.features.capabilities.showing import Showing
from octomind_acp.features.capabilities.surroundings import PRELOAD, Lasting, Setup

if TYPE_CHECKING:
    from octomind_acp.features.capabilities.starting import Start

WINDOW = 4
MOST_PRELOADED = 32
_NOT_APPROVED = {DECLINED: "the user declined it", UNANSWERED: "the question about it got no answer"}
_AGENT = "the agent"
_FAILED = "a script of its failed"


class Switchboard:
    """What is wanted is saved with the session. Consent is not, so after a restart `settle` gets it again."""

    def __init__(self, lasting: Lasting, setup: Callable[[], Setup], showing: Showing) -> None:
        self._lasting, self._state, self._setup, self._showing = lasting, lasting.state, setup, showing
        self._refusals = lasting.refusals
        self._on: dict[str, Start] = {}
        self._failed: set[str] = set()
        self._entering: set[str] = set()  # not yet in the window, and not to be stopped by a call beside theirs
        self._warned: set[str] = set()
        self._one_at_a_time = anyio.Lock(fast_acquire=True)
        self.troubles: dict[str, str] = {}  # why each that is wanted is off

    @property
    def on(self) -> dict[str, Capability]:
        return {name: start.capability for name, start in self._on.items()}

    @property
    def picked(self) -> list[str]:
        """All that a message, the model or the user has chosen in this session."""
        return self._saved("picked")

    def holders(self, name: str) -> list[str]:
        return [owner for owner, held in self._holds().items() if name in map(name_in, held)]

    def hold(self, owner: str, references: Sequence[str]) -> None:
        """With no references, it lets go. What is newly held comes on at the next `settle`."""
        holds = dict(self._state.get("held") or {})
        if holds.pop(owner, []) != list(references):
            self._state.put("held", holds | ({owner: list(references)} if references else {}))
            self._tidy()

    async def settle(self) -> None:
        """Switch on what is wanted and off, and ask again about what has changed. What fails becomes a warning."""
        self.hold(_AGENT, [each.name for each in self._setup().agent().capabilities])
        self._tidy()
        self.troubles = {}
        for name, reference in self._wanted().items():
            try:
                if news := await self._switch_on(self._resolve(reference), unasked=True):
                    self._lasting.upkeep.tell(news)
            except UserError as fault:
                self._stop([name])
                self.troubles[name] = str(fault)
                if str(fault) not in _NOT_APPROVED.values():
                    self.warn(f"The capability {code(name)} is off: {code(str(fault))}")

    async def enable(self, reference: str, unasked: bool = False, progress: Progress | None = None) -> str:
        """What is new, if anything. `progress` is that of the running call, if there is one. Raises UserError."""
        capability = self._resolve(reference)
        async with self._one_at_a_time:
            name, before = capability.name, self._on.keys() | self._wanted().keys()
            self._save("picked", list(dict.fromkeys([*self.picked, name])))
            self._entering = {name}
            try:
                news = await self._switch_on(capability, unasked, progress)
                self._refusals.lift(name)
                if name in before:
                    self.touch(name)
                elif news and (self.on[name].servers or self._reveals(capability)):
                    self._save("window", [*self._saved("window"), reference])
            finally:
                self._entering = set()
                self._tidy()
            return news

    def disable(self, name: str, for_good: bool) -> None:
        """`for_good` keeps it off until it is asked for by name."""
        self._save("window", [each for each in self._saved("window") if name_in(each) != name])
        if for_good:
            self._refusals.add(name)
        self._tidy()

    async def note_calls(self, tools: Collection[str]) -> None:
        """A call keeps its capability in the window, or brings it there."""
        setup, servers = self._setup(), self._lasting.servers
        rare = self._showing.rare(setup)
        for name, capability in self.on.items():
            offered = [tool for server in capability.servers for tool in servers.tools_of(server.name)]
            if any(tool in offered or (tool in rare and capability.grants(tool, rare[tool].servers)) for tool in tools):
                self.touch(name)
        for tool in self._showing.hidden(setup, self.on.values()):
            if tool in tools and (news := await self.enable(rare[tool].capability)):
                self._lasting.upkeep.tell(news)

    def touch(self, name: str) -> None:
        self._save("window", sorted(self._saved("window"), key=lambda each: name_in(each) == name))

    def warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self._lasting.upkeep.warn(printable(text))

    def _resolve(self, reference: str) -> Capability:
        """The agent's own come first, since its manifest may have named another tap's."""
        setup = self._setup()
        own = (each for each in setup.agent().capabilities if each.name == reference)
        return next(own, None) or resolve(reference, setup.config)

    async def _switch_on(self, capability: Capability, unasked: bool, progress: Progress | None = None) -> str:
        from octomind_acp.features.capabilities.starting import check_programs, plan_start  # saves 5 ms until now

        name, setup, servers = capability.name, self._setup(), self._lasting.servers
        if unasked and (refusal := self._refusals.of(name)):
            raise UserError(_NOT_APPROVED[refusal])
        start = plan_start(capability, setup, servers.own_names())
        if name in self._on and self._on[name].digest == start.digest:
            self._on[name] = start
            self._lend()
            return ""
        self._stop([name])
        if unasked and name in self._failed:
            raise UserError(_FAILED)
        if _AGENT in self.holders(name):
            check_programs(start, setup)
        for fault in start.unreadable:
            self.warn(f"A script of the capability {code(name)} is left out: {code(fault)}")
        if start.asks:
            await self._consent_and_prepare(start, progress)
        revealed = self._reveals(capability)
        self._on[name] = start
        self._lend()
        if start.capability.servers:
            await servers.ready()
        tools = [*revealed, *(tool for each in start.capability.servers for tool in servers.tools_of(each.name))]
        listed = f": {', '.join(map(code, tools[:8]))}{' and more' if tools[8:] else ''}" if tools else ""
        if start.capability.servers or revealed:
            return f"Capability {code(name)} is on{listed}."
        return f"Capability {code(name)} has run its scripts." if start.asks else ""

    async def _consent_and_prepare(self, start: "Start", progress: Progress | None) -> None:
        from octomind_acp.features.capabilities.starting import run_scripts  # loaded by `_switch_on`

        name, agreed = start.capability.name, False
        if self._lasting.mode() == "plan":
            raise UserError("plan mode starts no program")

        async def prepare(shown: Progress) -> ToolResult:
            nonlocal agreed
            agreed = True
            await run_scripts(start, self._setup(), shown)
            return ToolResult(start.card.detail)

        if progress:
            try:
                await progress.extend(start.card, start.access)
                result = await prepare(progress)
            except (ToolError, OSError) as error:
                result = ToolResult(str(error), failed=True)
        else:
            result = await self._lasting.call(_Question(SimpleCall(start.card, start.access, prepare)), {"name": name})
        if not agreed:
            self._refusals.note(name, result.text)
            self.disable(name, for_good=False)
            raise UserError(_NOT_APPROVED[self._refusals.of(name)])
        if result.failed:
            self._failed.add(name)
            raise UserError(f"{_FAILED}: {result.text}" if progress else _FAILED)
        self._failed.discard(name)

    def _reveals(self, capability: Capability) -> list[str]:
        """The tools that would be hidden but for it."""
        hidden = partial(self._showing.hidden, self._setup())
        others = [each for name, each in self.on.items() if name != capability.name]
        return [tool for tool in hidden(others) if tool not in hidden([capability])]

    def _holds(self) -> dict[str, list[str]]:
        listed = self._setup().config.env.get(PRELOAD, "").split(",", MOST_PRELOADED)
        if listed[MOST_PRELOADED:]:
            self.warn(f"{PRELOAD} may have {MOST_PRELOADED} names, and the rest are left out.")
        preloaded = [name for each in listed[:MOST_PRELOADED] if (name := each.strip()[:200])]
        return {PRELOAD: preloaded, **(self._state.get("held") or {})}

    def _wanted(self) -> dict[str, str]:
        """The references by name."""
        references = [*self._saved("window"), *(each for held in self._holds().values() for each in held)]
        return {name_in(each): each for each in references if name_in(each) not in self._refusals}

    def _tidy(self) -> None:
        """Evict what overflows the window, and stop what nothing wants."""
        window = self._saved("window")
        evicted = [each for each in window if not self.holders(name_in(each))][:-WINDOW]
        self._save("window", [each for each in window if each not in evicted])
        for each in evicted:
            self._lasting.upkeep.tell(f"Capability {code(each)} is off, having gone unused the longest.")
        self._stop(self._on.keys() - self._wanted().keys() - self._entering)

    def _stop(self, names: Collection[str]) -> None:
        if [self._on.pop(name) for name in names if name in self._on]:
            self._lend()

    def _lend(self) -> None:
        self._lasting.servers.run_for([each for each in self.on.values() if each.servers], self._setup().env)

    def _saved(self, key: str) -> list[str]:
        return self._state.get(key) or []

    def _save(self, key: str, names: list[str]) -> None:
        if names != self._saved(key):
            self._state.put(key, names)


class _Question:
    """The question as a call, since that is what an editor can ask about."""

    spec = ToolSpec("capability", "", {}, "execute")

    def __init__(self, action: PreparedCall) -> None:
        self._action = action

    def plan(self, arguments: Json) -> PreparedCall:
        return self._action
