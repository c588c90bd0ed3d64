"""Puts the questions of learning to a model, and reads its answers."""

from dataclasses import replace
from typing import NamedTuple

import anyio

from octomind_acp.config.profiles import resolve_profile
from octomind_acp.config.prompt_files import prompt
from octomind_acp.context import FeatureContext
from octomind_acp.core.codec import Json, decode, encode
from octomind_acp.core.errors import UserError
from octomind_acp.core.text import is_pass, objects_in, verdict_schema, without_thinking
from octomind_acp.services.side_query import side_query

_TIMEOUT = 180  # seconds


class SideModel(NamedTuple):
    """The supervisor's model of the session that is learnt from. Its methods raise UserError if it cannot answer.

    Requests are charged to the session of `ctx` and held to its spending limits, even after it has closed.
    """

    ctx: FeatureContext
    model: str

    async def ask(self, task: str, data: Json) -> Json | None:
        """Send `data` with the prompt file `task`, and return the first JSON object in the answer, if any."""
        return _object_in(await self._answer(task, data))

    async def objections(self, check: str, data: Json) -> list[str]:
        """Have the model verify `data`, and return what it finds wrong. Only a clear pass gives nothing."""
        answer = await self._answer("memory_checking", {"check": check} | data, verdict_schema("problems"))
        if is_pass(answer, "problems"):
            return []
        problems = (_object_in(answer) or {}).get("problems") or "The verifier did not pass it."
        return [str(each)[:300] for each in (problems if isinstance(problems, list) else [problems])][:8]

    async def _answer(self, task: str, data: Json, schema: Json | None = None) -> str:
        ctx, system, question = self.ctx, prompt(task), encode(data).decode()
        profile = replace(resolve_profile(ctx.settings, "supervisor"), name=self.model)
        with anyio.move_on_after(_TIMEOUT):
            return await side_query(
                ctx.metered("supervisor"), profile, ctx.redact, "supervisor", system, question, schema
            )
        raise UserError(f"{self.model} did not answer in {_TIMEOUT} s.")


def _object_in(answer: str) -> Json | None:
    """Return the first JSON object in an answer, or None if there is none that can be saved."""
    if not (objects := list(objects_in(without_thinking(answer)))):
        return None
    try:
        found: Json = decode(encode(next(filter(None, objects), {})))  # prose may hold a `{}`
    except (ValueError, RecursionError):
        return None
    return found
