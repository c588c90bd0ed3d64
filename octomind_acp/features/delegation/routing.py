"""Picks the specialist for a task: a clear local winner, or else the decision model's choice."""

import json
import re
from collections.abc import Sequence
from typing import NamedTuple

import anyio

from octomind_acp.agents.agent import Agent
from octomind_acp.config.prompt_files import prompt
from octomind_acp.core.errors import UserError
from octomind_acp.core.model import SideQuery
from octomind_acp.core.text import without_thinking
from octomind_acp.features.delegation.agent_index import AgentIndex
from octomind_acp.semantic.embedder import Embedder

CLOSEST = 5
_SHORTLIST = 16
_DECISION_TIMEOUT = 30  # seconds
_MAX_TASK, _MAX_DESCRIPTION = 8000, 600  # characters
_FENCE = re.compile(r"```\w*")


class Route(NamedTuple):
    """The result of routing one task."""

    chosen: Agent | None
    closest: list[Agent]  # up to five, the best first
    fault: str = ""  # why the decision model gave no usable answer


class Router:
    """Routes tasks with a local index, and asks the decision model only when that has no clear winner."""

    def __init__(self, embedder: Embedder) -> None:
        self.index = AgentIndex(embedder)

    async def prepare(self, candidates: Sequence[Agent]) -> None:
        """Index the candidates' prompts and have them embedded, without waiting for the model."""
        self.index.update(candidates)
        await self.index.index_prompts()

    async def route(self, task: str, candidates: Sequence[Agent], ask_model: SideQuery | None) -> Route:
        """Pick an agent, waiting at most 2 s for the index. Without `ask_model`, a close call picks nobody."""
        if not candidates:
            return Route(None, [])
        self.index.update(candidates)
        ranking, by_tag = await self.index.rank(task), {each.tag: each for each in candidates}
        order = [by_tag[match.key] for match in ranking.matches if match.key in by_tag]
        chosen, fault = by_tag.get(ranking.winner.key) if ranking.winner else None, ""
        if not chosen and ask_model:
            chosen, fault = await _decide(task, order[:_SHORTLIST], ask_model)
        order.sort(key=lambda each: each is not chosen)
        return Route(chosen, order[:CLOSEST], fault)

    def close(self) -> None:
        """Free what the embedding process holds for the index."""
        self.index.close()


async def _decide(task: str, shortlist: Sequence[Agent], ask_model: SideQuery) -> tuple[Agent | None, str]:
    """Ask the decision model to pick from the shortlist. Returns its choice, and why it failed if it did."""
    # In order of their tags, so that the model does not lean to the index's favourite.
    specialists = [
        {"tag": each.tag, "title": each.title, "description": each.description[:_MAX_DESCRIPTION]}
        for each in sorted(shortlist, key=lambda each: each.tag)
    ]
    if len(task) > _MAX_TASK:
        task = f"{task[: _MAX_TASK // 2]}\n…\n{task[-_MAX_TASK // 2 :]}"
    question = json.dumps({"specialists": specialists, "task": task}, ensure_ascii=False)
    try:
        with anyio.fail_after(_DECISION_TIMEOUT):
            answer = await ask_model("decision", prompt("deciding"), question)
    except TimeoutError:
        return None, f"The decision model did not answer in {_DECISION_TIMEOUT} s."
    except UserError as error:
        return None, f"The decision model failed: {error}"
    # Only an answer that is nothing but a tag counts: prose may name an agent in order to rule it out.
    named = _FENCE.sub("", without_thinking(answer)).strip().strip("`*\"'. \n").casefold()
    chosen = next((each for each in shortlist if each.tag.casefold() == named), None)
    return chosen, "" if chosen or named == "none" else "The decision model's answer was not on the shortlist."
