"""Puts the learner's questions to one model, and reads its answers."""

from typing import NamedTuple

import anyio

from octomind_acp.config.prompt_files import prompt
from octomind_acp.core.answers import is_pass, objects_in, verdict_schema, without_thinking
from octomind_acp.core.codec import Json, decode, encode
from octomind_acp.core.errors import UserError
from octomind_acp.features.memory.surroundings import Hindsight

_PATIENCE = 180  # seconds


class Asker(NamedTuple):
    """Both methods raise UserError when the model cannot be reached."""

    hindsight: Hindsight
    model: str

    async def __call__(self, task: str, data: Json) -> Json | None:
        """The first object in the answer, if there is one."""
        return _object_in(await self._answer(task, data))

    async def objections(self, check: str, data: Json) -> list[str]:
        """Empty only for a clear pass."""
        answer = await self._answer("memory_checking", {"check": check} | data, verdict_schema("problems"))
        if is_pass(answer, "problems"):
            return []
        problems = (_object_in(answer) or {}).get("problems") or "The verifier did not pass it."
        return [str(each)[:300] for each in (problems if isinstance(problems, list) else [problems])][:8]

    async def _answer(self, task: str, data: Json, schema: Json | None = None) -> str:
        system = prompt(task)
        with anyio.move_on_after(_PATIENCE):
            return await self.hindsight.ask(self.model, system, encode(data).decode(), schema)
        raise UserError(f"{self.model} did not answer in {_PATIENCE} s.")


def _object_in(answer: str) -> Json | None:
    objects = list(objects_in(without_thinking(answer)))
    if not objects:
        return None
    try:
        found: Json = decode(encode(next(filter(None, objects), {})))  # prose may hold a `{}`
    except (ValueError, RecursionError):
        return None
    return found
