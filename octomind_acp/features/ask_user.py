"""The `ask_user` tool, which puts a question to the user without ending the turn."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Annotated

from pydantic import Field

from octomind_acp.context import FeatureContext
from octomind_acp.core.codec import Json
from octomind_acp.core.feature import Feature
from octomind_acp.core.tool import Access, PreparedCall, Progress, SimpleCall, ToolCard, ToolResult, ToolSpec
from octomind_acp.tools.arguments import Arguments

Ask = Callable[[str, Sequence[str]], Awaitable[str | None]]

_PROPERTIES = {"question": {"type": "string"}, "options": {"type": "array", "items": {"type": "string"}}}


class _Arguments(Arguments):
    question: str = Field(min_length=1, max_length=16_000)
    options: list[Annotated[str, Field(max_length=2000)]] | None = Field(None, max_length=20)


class _AskTool:
    spec = ToolSpec(
        "ask_user",
        "Ask the user one question and wait for the answer, when only they can decide. Give `options` if there are "
        "a few likely answers. Never ask for a secret.",
        {"type": "object", "properties": _PROPERTIES, "required": ["question"]},
        "other",
    )

    def __init__(self, ask: Ask) -> None:
        self._ask = ask

    def plan(self, arguments: Json) -> PreparedCall:
        given = _Arguments.model_validate(arguments)

        async def put(_: Progress) -> ToolResult:
            answer = await self._ask(given.question, list(dict.fromkeys(given.options or ())))
            if answer is None:
                return ToolResult("The user gave no answer. If you cannot go on without one, ask in your reply.")
            return ToolResult(f"The user answered: {answer}")

        return SimpleCall(ToolCard(given.question, "other"), Access("none"), put)


def build(ctx: FeatureContext) -> Feature:
    return Feature([_AskTool(ctx.frontend.ask)] if ctx.frontend.can_ask else [])
