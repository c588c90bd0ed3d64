"""Holds the frames that passed between the kit and an agent, and reads them whatever their shape."""

import json
from collections.abc import Iterable, Iterator
from typing import Any, Literal, NoReturn

from octomind_acp.core.codec import Json
from octomind_acp.core.record import record

CONTENT = ("agent_message_chunk", "agent_thought_chunk", "tool_call")


def dig(value: Any, *keys: str) -> Any:
    """Return the member at the end of `keys`, or None where the path is not made of objects."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def each(value: Any, *keys: str) -> list[Any]:
    """Return the array at the end of `keys`, or an empty one."""
    found = dig(value, *keys)
    return found if isinstance(found, list) else []


@record
class Frame:
    """One line that was sent or received. `message` is empty when the line is not a JSON object."""

    index: int
    sender: Literal["client", "agent"]
    line: str
    message: Json
    answers: "Frame | None" = None  # for the agent's first reply to a request, that request

    @property
    def method(self) -> Any:
        return self.message.get("method")

    @property
    def params(self) -> Any:
        return self.message.get("params")

    @property
    def result(self) -> Any:
        return self.message.get("result")

    @property
    def error(self) -> Any:
        return self.message.get("error")

    @property
    def asked(self) -> Any:
        """The method that this replies to."""
        return self.answers and self.answers.method

    @property
    def session(self) -> Any:
        return dig(self.params, "sessionId") or dig(self.result, "sessionId") or (self.answers and self.answers.session)

    @property
    def update(self) -> Any:
        return dig(self.params, "update") if self.method == "session/update" else None

    @property
    def kind(self) -> Any:
        return dig(self.update, "sessionUpdate")

    @property
    def call(self) -> Any:
        """The tool call that an update or a permission request is about."""
        if self.kind in ("tool_call", "tool_call_update"):
            return self.update
        return dig(self.params, "toolCall") if self.method == "session/request_permission" else None


@record
class Exchange:
    """A request's reply, with what the agent sent about the same session meanwhile."""

    during: list[Frame]
    reply: Frame

    def text(self, kind: str) -> str:
        return "".join(str(dig(frame.update, "content", "text") or "") for frame in of_kind(self.during, kind))

    @property
    def stop(self) -> Any:
        return dig(self.reply.result, "stopReason")


def of_kind(frames: Iterable[Frame], *kinds: str) -> Iterator[Frame]:
    return (frame for frame in frames if frame.kind in kinds)


def parse(line: bytes) -> Json:
    """Parse a line as strict JSON in UTF-8. Anything but an object gives an empty one."""
    try:
        message = json.loads(line.decode(), parse_constant=_refuse)
    except (ValueError, RecursionError):
        return {}
    return message if isinstance(message, dict) else {}


def _refuse(constant: str) -> NoReturn:
    raise ValueError(constant)
