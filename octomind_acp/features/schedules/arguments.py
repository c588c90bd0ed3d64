"""The arguments that the `schedule` tool and `/schedule` share."""

from typing import ClassVar, Literal

from pydantic import Field

from octomind_acp.core.codec import Json
from octomind_acp.core.errors import UserError
from octomind_acp.tools.arguments import Arguments

_NO_CALLS = "A tool call cannot be scheduled, since nobody may be there to approve it. Schedule a `message` instead."


class ScheduleArgs(Arguments):
    by_action: ClassVar = {
        "add": ("message", "when", "every", "description"),
        "list": (),
        "remove": ("id",),
        "edit": ("id", "message", "when", "every", "description"),
    }

    command: Literal["add", "list", "remove", "edit"]
    message: str = Field("", max_length=8000, description="What you will be told; make it stand alone")
    when: str = Field("", max_length=200, description="idle (default), now, in 1h30m, 15:30, 3:30pm, 2027-03-22 15:30")
    every: str = Field("", max_length=200, description="10m, 1d, idle, none, or a cron line")
    description: str = Field("", max_length=200)
    id: str = Field("", max_length=100, description="For remove and edit")


def without_tool_call(arguments: Json) -> Json:
    """Drop upstream's `tool_call` argument if it is empty, and otherwise raise UserError."""
    if arguments.get("tool_call"):
        raise UserError(_NO_CALLS)
    return {name: value for name, value in arguments.items() if name != "tool_call"}
