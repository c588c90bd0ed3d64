"""The second stage of routing: the decision model picks from a shortlist, or says that nobody fits."""

import json
import re
from collections.abc import Sequence

import anyio

from octomind_acp.agents.agent import Agent
from octomind_acp.config.prompt_files import prompt
from octomind_acp.core.answers import without_thinking
from octomind_acp.core.errors import UserError
from octomind_acp.core.model import SideQuery

SHORTLIST = 16
_PATIENCE = 30  # seconds
_MAX_TASK, _MAX_DESCRIPTION = 8000, 600  # characters
_FENCE = re.compile(r"```\w*")


async def decide(task: str, shortlist: Sequence[Agent], consult: SideQuery) -> tuple[Agent | None, str]:
    """The choice, and why there is none if the model failed to make one."""
    # In order of their tags, so that the model does not lean to the first stage's favourite.
    roster = [
        {"tag": each.tag, "title": each.title, "description": each.description[:_MAX_DESCRIPTION]}
        for each in sorted(shortlist, key=lambda each: each.tag)
    ]
    if len(task) > _MAX_TASK:
        task = f"{task[: _MAX_TASK // 2]}\n…\n{task[-_MAX_TASK // 2 :]}"
    question = json.dumps({"specialists": roster, "task": task}, ensure_ascii=False)
    try:
        with anyio.fail_after(_PATIENCE):
            answer = await consult("decision", prompt("deciding"), question)
    except TimeoutError:
        return None, f"The decision model did not answer in {_PATIENCE} s."
    except UserError as error:
        return None, f"The decision model failed: {error}"
    # Only an answer that is nothing but a tag counts: prose may name an agent in order to rule it out.
    named = _FENCE.sub("", without_thinking(answer)).strip().strip("`*\"'. \n").casefold()
    chosen = next((each for each in shortlist if each.tag.casefold() == named), None)
    return chosen, "" if chosen or named == "none" else "The decision model's answer was not on the shortlist."
