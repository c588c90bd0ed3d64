"""The `capability` tool, `/capability`, and the lines of `/info`."""

from collections.abc import Iterable, Sequence
from typing import ClassVar, Literal

from octomind_acp.agents.capabilities import Capability
from octomind_acp.core.codec import Json, printable
from octomind_acp.core.errors import ToolError, UserError
from octomind_acp.core.markdown import bullets, code
from octomind_acp.core.tool import Access, PreparedCall, Progress, SimpleCall, ToolCard, ToolResult
from octomind_acp.features.capabilities.catalogue import name_in, resolve
from octomind_acp.features.capabilities.picking import Picker
from octomind_acp.features.capabilities.surroundings import Setup
from octomind_acp.features.capabilities.switchboard import Switchboard
from octomind_acp.semantic.ranking import near_names
from octomind_acp.tools.arguments import Arguments

_DISCOVERED, _NAMED, _DESCRIBED = 5, 12, 160  # capabilities; capabilities; characters
_DISCOVER_SECONDS = 1


class Order(Arguments):
    """The arguments of the `capability` tool."""

    by_action: ClassVar = {"list": (), "discover": ("intent",), "enable": ("name",), "disable": ("name",)}

    action: Literal["list", "discover", "enable", "disable"]
    name: str = ""
    intent: str = ""


class Control:
    """The model is kept to its agent's domain, and the user is not."""

    def __init__(self, setup: Setup, board: Switchboard, picker: Picker) -> None:
        self._setup, self._board, self._picker = setup, board, picker

    def plan(self, arguments: Json) -> PreparedCall:
        order = Order.model_validate(arguments)
        about = (order.intent if order.action == "discover" else order.name).strip()
        if order.action != "list" and not about:
            raise ToolError(f"{order.action} needs {'an intent' if order.action == 'discover' else 'a name'}.")

        async def run(progress: Progress) -> ToolResult:
            try:
                return ToolResult(await self._obey(order.action, about, progress))
            except UserError as fault:
                raise ToolError(str(fault)) from None

        return SimpleCall(ToolCard(f"Capabilities: {order.action} {about[:80]}".strip(), "other"), Access("none"), run)

    async def command(self, text: str) -> str:
        """Raises UserError."""
        if not text:
            return f"{await self._listing()}\n\n`/capability NAME` switches one on or off."
        if (name := name_in(text)) in self._board.on:
            self._board.disable(name, for_good=True)
            return f"Capability {code(name)} is off."
        await self._find(text)
        return await self._enable(text, None)

    def info(self) -> dict[str, str]:
        board, picker = self._board, self._picker
        lines = {
            "Capabilities": ", ".join(code(name) + self._held(name) for name in board.on) or "none on",
            "Capabilities kept off": "; ".join(
                f"{code(name)}: {code(why)}" for name, why in [*board.troubles.items()][:_NAMED]
            ),
            "Capability match": picker.verdict,
            "Capabilities never picked": _some(picker.never_picked()),
        }
        return {label: printable(text) for label, text in lines.items() if text}

    async def _obey(self, action: str, about: str, progress: Progress) -> str:
        if action == "list":
            return await self._listing()
        if action == "discover":
            known = await self._picker.refresh()
            matches = (await self._picker.discover(about, _DISCOVER_SECONDS))[:_DISCOVERED]
            return self._lines(known[each.key] for each in matches if each.key in known) or "Nothing matches. Try list."
        capability = await self._find(about)
        if action == "enable":
            if not capability.serves(self._setup.agent().tag):
                raise UserError(f"{capability.name} is only for the domains {', '.join(capability.domains)}.")
            return await self._enable(about, progress)
        if holders := self._board.holders(capability.name):
            raise UserError(f"{capability.name} is held by {', '.join(holders)}. Only the user can switch it off.")
        self._board.disable(capability.name, for_good=False)
        return f"Capability {code(capability.name)} is off."

    async def _find(self, reference: str) -> Capability:
        known = await self._picker.refresh()
        try:
            return resolve(reference, self._setup.config)
        except UserError as fault:
            raise UserError(f"{fault} Nearest: {', '.join(near_names(reference, known))}.") from None

    async def _enable(self, reference: str, progress: Progress | None) -> str:
        try:
            news = await self._board.enable(reference, progress=progress)
        except UserError as fault:
            raise UserError(f"Capability {code(reference)} stays off: {str(fault).rstrip('.')}.") from None
        return news or f"Capability {code(reference)} adds nothing to the tools that this agent has now."

    async def _listing(self) -> str:
        known, tag = await self._picker.refresh() | self._board.on, self._setup.agent().tag
        return self._lines(each for each in known.values() if each.serves(tag) or each.name in self._board.on)

    def _lines(self, capabilities: Iterable[Capability]) -> str:
        def line(each: Capability) -> str:
            state = f" is on{self._held(each.name)}" if each.name in self._board.on else ""
            about = (each.description or each.title)[:_DESCRIBED]
            return code(each.name) + state + (f": {code(about)}" if about else "")

        return printable(bullets(map(line, capabilities)))

    def _held(self, name: str) -> str:
        return f" (held by {', '.join(map(code, holders))})" if (holders := self._board.holders(name)) else ""


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
    return ", ".join(map(code, names[:_NAMED])) + more
