"""The `replay:FILE` model, which plays a TOML script instead of asking a provider."""

import re
import tomllib
from pathlib import Path
from typing import Literal

import anyio.lowlevel
from pydantic import BaseModel, ConfigDict, ValidationError

from octomind_acp.core.codec import Json, encode, explain
from octomind_acp.core.errors import ConfigError, ProviderError
from octomind_acp.core.messages import AssistantMessage, ToolCall, UserMessage, new_id
from octomind_acp.core.model import Reply, Request, StreamSink, Usage

_BUILT_IN = {"showcase": Path(__file__).with_name("showcase.toml")}


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, defer_build=True)


class _Call(_Table):
    name: str
    arguments: Json = {}


class _Reply(_Table):
    thought: str = ""
    text: str = ""
    call: list[_Call] = []


class _Script(_Table):
    version: Literal[1]
    reply: list[_Reply]
    supervisor: str = ""  # the answer to every question of the supervisor's


async def play(file: str, request: Request, sink: StreamSink) -> Reply:
    """Stream the script's next reply. The history says which that is, so a script goes on after a restart."""
    script, model = _load(file), request.profile.name
    if isinstance(first := next(iter(request.messages), None), UserMessage) and first.source == "supervisor":
        if not script.supervisor:
            raise ProviderError(f"The replay script {file} has no `supervisor` answer.")
        return Reply(AssistantMessage(script.supervisor, model=model), Usage())
    replies = script.reply
    played = sum(isinstance(message, AssistantMessage) for message in request.messages)
    if played >= len(replies):
        raise ProviderError(
            f"The replay script {file} has run out: reply {played + 1} is needed and it holds {len(replies)}. "
            "Start a new session to play it again, or choose a real model."
        )
    reply = replies[played]
    for words, emit in ((reply.thought, sink.thought), (reply.text, sink.text)):
        for piece in re.findall(r"\S+\s*|\s+", words):
            emit(piece)
            await anyio.lowlevel.checkpoint()
    calls = tuple(ToolCall(new_id(), call.name, encode(call.arguments).decode(), model=model) for call in reply.call)
    return Reply(AssistantMessage(reply.text, reply.thought, calls, model), Usage())


def _load(file: str) -> _Script:
    try:
        path = _BUILT_IN.get(file) or Path(file).expanduser()
        script = _Script.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise ConfigError(f"The replay script {file} cannot be read: {error.strerror}.") from None
    except ValidationError as error:
        raise ConfigError(f"The replay script {file} is not valid: {explain(error)}.") from None
    except (ValueError, RuntimeError) as error:  # bad TOML or UTF-8, endless nesting, an unknown ~user
        raise ConfigError(f"The replay script {file} is not valid: {error}.") from None
    for place, reply in enumerate(script.reply):
        if not (reply.thought or reply.text or reply.call):
            raise ConfigError(f"The replay script {file} is not valid: reply.{place}: needs a thought, text or call.")
    return script
