"""Carries out calls to `remember`, `memorize` and `forget`."""

import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from typing import Annotated, Literal

from anyio.to_thread import run_sync
from pydantic import AliasChoices, BeforeValidator, ConfigDict, Field

from octomind_acp.core.codec import Json
from octomind_acp.core.errors import ToolError, UserError
from octomind_acp.core.messages import Message, UserMessage
from octomind_acp.core.tool import Access, PreparedCall, Progress, SimpleCall, ToolCard, ToolResult
from octomind_acp.features.memory.evidence import find_quote, typed_sentences, wording
from octomind_acp.features.memory.record import Memory
from octomind_acp.features.memory.retrieval import search
from octomind_acp.features.memory.rules import Statement, keep_rule, standing, twins_of
from octomind_acp.features.memory.store.store import Store
from octomind_acp.features.memory.tools import MemoryTool
from octomind_acp.tools.arguments import Arguments, not_applied

MATCHER_WAIT = 3.0  # seconds, after which words alone serve
_SHOWN = 4000  # characters of one memory
# Agents written for octobrain pass these filters and links, which memories here do not have.
_OCTOBRAIN_FILTERS = ("memory_types", "tags", "related_files", "project", "role", "min_relevance")
_OCTOBRAIN_DETAILS = ("source", "related_to", "related_files", "project", "role")

_Texts = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


class _Stripped(Arguments):
    model_config = ConfigDict(str_strip_whitespace=True)


class _Remember(_Stripped):
    query: _Texts = Field(min_length=1, max_length=20)
    limit: int = Field(5, ge=1)


class _Memorize(_Stripped):
    content: str = Field(min_length=1, max_length=16_000)
    title: str = Field("", max_length=300)
    tags: _Texts = Field([], max_length=32)
    importance: float = Field(0.5, ge=0, le=1)
    # One of octobrain's many, which becomes a tag.
    memory_type: str = Field("", max_length=40, validation_alias=AliasChoices("memory_type", "type"))
    scope: Literal["scoped", "global"] = "scoped"


class _Forget(_Stripped):
    memory_id: str = Field(min_length=1, max_length=500, validation_alias=AliasChoices("memory_id", "id"))
    confirm: Literal[True] = True  # agents written for octobrain send it


def _remember(tool: MemoryTool, arguments: Json) -> PreparedCall:
    given = _Remember.model_validate(arguments | dict.fromkeys(_OCTOBRAIN_FILTERS))

    async def run(_: Progress) -> str:
        await (store := tool.around.store()).refresh()
        found: dict[str, Memory] = {}
        for query in given.query:
            hits = await search(store, tool.around.embedder, query, min(given.limit, 20), MATCHER_WAIT)
            found |= {memory.key: memory for memory in hits}
        told = "\n\n".join(map(_told, found.values())) or "No memory matches."
        return told + not_applied([name for name in _OCTOBRAIN_FILTERS if arguments.get(name)])

    return _action(tool, f"Remember {', '.join(given.query)}", run)


def _told(memory: Memory) -> str:
    kind = "the user's rule" if memory.is_rule else "an unverified note" if memory.author else memory.memory_type
    marks = [kind, memory.created[:10], *["it failed"] * (memory.outcome == "failed"), *["archived"] * memory.archived]
    # Indented, so that no text can pass for the heading of another memory.
    lines = [*filter(None, [memory.title]), memory.content[:_SHOWN] + "…" * (len(memory.content) > _SHOWN)]
    return "\n  ".join([f"{memory.id} ({', '.join(marks)})", *"\n".join(lines).splitlines()])


def _memorize(tool: MemoryTool, arguments: Json) -> PreparedCall:
    given, around = _Memorize.model_validate(arguments | dict.fromkeys(_OCTOBRAIN_DETAILS)), tool.around
    tool.screen(Access("write"))

    async def run(progress: Progress) -> str:
        tool.screen(Access("write"))
        await (store := around.store()).refresh()
        # What a specialist takes for its user is another agent.
        messages = {} if around.child else dict(around.history.conversation.numbered())
        if around.history.conversation.fold and not around.child:
            messages = await run_sync(around.hindsight.messages, around.log_path) | messages
        if said := await run_sync(_statement, messages, around.log_path.stem, given.content):
            told = await _save_rule(store, said, given.scope == "global", progress)
            if given.unused(("content", "scope")):
                told += " A rule keeps only the user's words, with no title, tags or importance."
        else:
            told = await _save_note(store, given, around.session_id())
        around.upkeep.start(store.maintain_quietly)
        return told + not_applied([name for name in _OCTOBRAIN_DETAILS if arguments.get(name)])

    return _action(tool, f"Memorize {given.title or given.content}", run)


def _statement(messages: Mapping[int, Message], session: str, content: str) -> Statement | None:
    """Only if the content is whole sentences of the user's, and none of them is a question."""
    typed = {number: each for number, each in messages.items() if isinstance(each, UserMessage)}
    if found := find_quote({number: typed_sentences(each) for number, each in typed.items()}, content.rstrip(".!")):
        number, words = found
        if (sentences := wording(words)) == wording(content) and not any(each.endswith("?") for each in sentences):
            return Statement(words, session, number, typed[number].at or time.time())
    return None


async def _save_rule(store: Store, said: Statement, everywhere: bool, progress: Progress) -> str:
    rule = said.rule(everywhere)
    twins = [each for each in await twins_of(store, rule) if each.scope in (rule.scope, "global")]
    active = {each.key for each in standing(store.records.values()) if not each.archived} & {each.key for each in twins}
    if rule.scope == "global" and not active:
        card = ToolCard("Save a rule for every project", "other", detail=rule.content)
        await progress.extend(card, Access("run", subject="saving your rules for every project"))
    if not (kept := await keep_rule(store, rule, said.at, twins)):
        return "Not stored: the user has corrected or removed that rule since saying it."
    if kept.key in active:
        return f"Already stored as {kept.id}."
    return f"Stored {kept.id} as the user's rule for {'every project' if kept.scope == 'global' else 'this project'}."


async def _save_note(store: Store, given: _Memorize, session: str) -> str:
    for known in store.records.values():
        if (known.content, known.is_rule, known.scope) == (given.content, False, "scoped"):
            await store.promote(known.key)
            return f"Already stored as {known.id}."
    tags = tuple(dict.fromkeys(filter(None, [*given.tags, given.memory_type])))
    note = Memory(given.content, given.title, "orientation", given.importance, tags=tags, author="agent")
    stored = await store.add(replace(note, source=session))
    return f"Stored {stored.id} as your own note for this project, not as a rule."


def _forget(tool: MemoryTool, arguments: Json) -> PreparedCall:
    name = _Forget.model_validate(arguments).memory_id
    tool.screen(Access("write"))

    async def run(progress: Progress) -> str:
        tool.screen(Access("write"))
        await (store := tool.around.store()).refresh()
        memory = store.named(name)
        if memory.is_rule:
            card = ToolCard(f"Forget your rule: {memory.heading}", "delete", detail=memory.content[:_SHOWN])
            await progress.extend(card, Access("run", memory.key))
        await store.forget(memory.key)
        return f"Archived {memory.id}. It will not be recalled."

    return _action(tool, f"Forget {name}", run)


def _action(tool: MemoryTool, title: str, work: Callable[[Progress], Awaitable[str]]) -> PreparedCall:
    async def run(progress: Progress) -> ToolResult:
        try:
            return ToolResult(await work(progress))
        except UserError as error:
            raise ToolError(str(error)) from None

    return SimpleCall(ToolCard(" ".join(tool.around.redact(title).split())[:90], tool.spec.kind), Access("none"), run)


PLANS = {"remember": _remember, "memorize": _memorize, "forget": _forget}
