"""Carries out calls to `remember`, `memorize` and `forget`."""

import re
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import replace
from typing import Annotated

from pydantic import AliasChoices, BeforeValidator, ConfigDict, Field

from octomind_acp.core.codec import Json
from octomind_acp.core.errors import ToolError, UserError
from octomind_acp.core.messages import Text, UserMessage
from octomind_acp.core.tool import Access, Action, Card, PlainAction, Progress, ToolResult
from octomind_acp.features.memory.record import Memory
from octomind_acp.features.memory.retrieval import search
from octomind_acp.features.memory.surroundings import Surroundings
from octomind_acp.features.memory.tools import MemoryTool
from octomind_acp.tools.arguments import Arguments

MATCHER_WAIT = 3.0  # seconds, after which words alone serve
_SHOWN = 4000  # characters of one memory
_SHORTEST_RULE = 8
_PASTED = re.compile(r"^[ \t]*(```|~~~).*?(?:^[ \t]*\1|\Z)|^[ \t]*>[^\n]*", re.DOTALL | re.MULTILINE)
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\.[ge]\.)\s+|\n\s*\n")
_ASKING = re.compile(r"\A(?:please )?(?:remember|memori[sz]e|note)(?: this| that)?(?: for later)?[:,]? ")

_Texts = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


class _Lenient(Arguments):
    """Agents written for octobrain pass filters and links that mean nothing here."""

    model_config = ConfigDict(extra="ignore", str_strip_whitespace=True)


class _Remember(_Lenient):
    query: _Texts = Field(min_length=1, max_length=20)
    limit: int = Field(5, ge=1)


class _Memorize(_Lenient):
    content: str = Field(min_length=1, max_length=16_000)
    title: str = Field("", max_length=300)
    tags: _Texts = Field([], max_length=32)
    importance: float = Field(0.5, ge=0, le=1)
    memory_type: str = Field("", max_length=40)  # one of octobrain's many, which becomes a tag
    scope: str = "scoped"


class _Forget(_Lenient):
    memory_id: str = Field(min_length=1, max_length=500, validation_alias=AliasChoices("memory_id", "id"))


def _remember(tool: MemoryTool, arguments: Json) -> Action:
    given = _Remember.model_validate(arguments)

    async def run(_: Progress) -> str:
        await (store := tool.around.store()).refresh()
        found: dict[str, Memory] = {}
        for query in given.query:
            hits = await search(store, tool.around.embedder, query, min(given.limit, 20), MATCHER_WAIT)
            found |= {memory.key: memory for memory in hits}
        return "\n\n".join(map(_told, found.values())) or "No memory matches."

    return _action(tool, f"Remember {', '.join(given.query)}", run)


def _told(memory: Memory) -> str:
    kind = "the user's rule" if memory.is_rule else "an unverified note" if memory.author else memory.memory_type
    marks = [kind, memory.created[:10], *["it failed"] * (memory.outcome == "failed"), *["archived"] * memory.archived]
    # Indented, so that no text can pass for the heading of another memory.
    lines = [*filter(None, [memory.title]), memory.content[:_SHOWN] + "…" * (len(memory.content) > _SHOWN)]
    return "\n  ".join([f"{memory.id} ({', '.join(marks)})", *"\n".join(lines).splitlines()])


def _memorize(tool: MemoryTool, arguments: Json) -> Action:
    given, around = _Memorize.model_validate(arguments), tool.around
    tool.screen(Access("write"))

    async def run(progress: Progress) -> str:
        tool.screen(Access("write"))
        await (store := around.store()).refresh()
        memory = _rule(around, given) or _note(given)
        for known in store.records.values():
            if (known.content, known.is_rule, known.scope) == (memory.content, memory.is_rule, memory.scope):
                await store.promote(known.key)
                return f"Already stored as {known.id}."
        if memory.scope == "global":
            card = Card("Save a rule for every project", "other", detail=memory.content)
            await progress.extend(card, Access("run", subject="saving your rules for every project"))
        stored = await store.add(replace(memory, source=around.session_id()))
        around.upkeep.start(store.maintain_quietly)
        kind = "the user's rule" if stored.is_rule else "your own note for this project, not as a rule"
        return f"Stored {stored.id} as {kind}."

    return _action(tool, f"Memorize {given.title or given.content}", run)


def _note(given: _Memorize) -> Memory:
    tags = tuple(dict.fromkeys(filter(None, [*given.tags, given.memory_type])))
    return Memory(given.content, given.title, "orientation", given.importance, tags=tags, author="agent")


def _rule(around: Surroundings, given: _Memorize) -> Memory | None:
    """It has none of the model's words, not even a title. What a specialist takes for its user is another agent."""
    wanted = _plain(given.content)
    if around.child or len(wanted) < _SHORTEST_RULE:
        return None
    for message in around.history.messages:
        if isinstance(message, UserMessage) and message.source == "user":
            typed = "\n\n".join(part.text for part in message.parts if isinstance(part, Text))
            if wanted in _passages(typed, len(wanted)):
                rule = Memory(given.content, importance=0.9, confidence="high", user_rule=True, quote=given.content)
                return replace(rule, scope="global") if given.scope == "global" else rule
    return None


def _passages(typed: str, longest: int) -> Iterator[str]:
    """Runs of whole sentences, so that no "never" can be cut off. Pasted blocks and questions state no rule."""
    sentences = [each for each in _SENTENCE_END.split(_PASTED.sub("\n\n", typed)) if each.strip()]
    for start in range(len(sentences)):
        for end in range(start, len(sentences)):
            if sentences[end].rstrip().endswith("?"):
                break
            whole = _plain(" ".join(sentences[start : end + 1]))
            yield from (whole, bare := _ASKING.sub("", whole))
            if len(bare) >= longest:
                break


def _plain(text: str) -> str:
    return " ".join(text.lower().split()).rstrip(".!")


def _forget(tool: MemoryTool, arguments: Json) -> Action:
    name = _Forget.model_validate(arguments).memory_id
    tool.screen(Access("write"))

    async def run(progress: Progress) -> str:
        tool.screen(Access("write"))
        await (store := tool.around.store()).refresh()
        memory = store.named(name)
        if memory.is_rule:
            card = Card(f"Forget your rule: {memory.heading}", "delete", detail=memory.content[:_SHOWN])
            await progress.extend(card, Access("run", memory.key))
        await store.forget(memory.key)
        return f"Archived {memory.id}. It will not be recalled."

    return _action(tool, f"Forget {name}", run)


def _action(tool: MemoryTool, title: str, work: Callable[[Progress], Awaitable[str]]) -> Action:
    async def run(progress: Progress) -> ToolResult:
        try:
            return ToolResult(await work(progress))
        except UserError as error:
            raise ToolError(str(error)) from None

    return PlainAction(Card(" ".join(tool.around.redact(title).split())[:90], tool.spec.kind), Access("none"), run)


PLANS = {"remember": _remember, "memorize": _memorize, "forget": _forget}
