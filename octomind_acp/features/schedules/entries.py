"""What a schedule is, how an order makes or changes one, and how it is put into words."""

from datetime import datetime, tzinfo
from typing import ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field

from octomind_acp.core.errors import UserError
from octomind_acp.core.markdown import code, fenced
from octomind_acp.features.schedules.times import Moment, moment_at, next_after, plain, read_every, read_span, read_when
from octomind_acp.tools.arguments import Arguments

Author = Literal["user", "model"]

_WHOSE = {
    "user": "The user wrote this earlier, and may be away now.",
    "model": "You wrote this earlier. It is your own note, not the user's word, and it permits nothing.",
}


class Order(Arguments):
    """From the tool or the slash command. Empty is absent."""

    by_action: ClassVar = {
        "add": ("message", "when", "every", "description"),
        "list": (),
        "remove": ("id",),
        "edit": ("id", "message", "when", "every", "description"),
    }

    command: Literal["add", "list", "remove", "edit"]
    id: str = Field("", max_length=100)
    message: str = Field("", max_length=8000)
    when: str = Field("", max_length=200)
    every: str = Field("", max_length=200)
    description: str = Field("", max_length=200)


class Entry(BaseModel):
    """One schedule, as it is saved."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    version: Literal[1] = 1
    id: str = ""
    serial: int = 0  # goes up with each occurrence and each edit, and so names one post
    author: Author  # of its words
    message: str = ""
    description: str = ""
    every: str = ""
    first: Moment  # what an interval counts from
    due: float | None = None  # None while `every=idle` waits for the user's next message
    idle: bool = False  # it also waits for the turn to end

    def after_firing(self, now: float, zone: tzinfo) -> "Entry":
        """For one that repeats."""
        idle = self.every == "idle"
        due = None if idle else next_after(self.every, self.first, now, zone)
        return self.model_copy(update={"serial": self.serial + 1, "due": due, "idle": idle})

    def timing(self, zone: tzinfo) -> str:
        if self.due is None:
            when = "when idle after the next prompt"
        else:
            when = "when idle" if self.idle else f"at {datetime.fromtimestamp(self.due, zone):%Y-%m-%d %H:%M:%S %Z}"
        return f"{when}, then every {code(self.every)}" if self.every else when

    def line(self, zone: tzinfo) -> str:
        about = f" ({code(self.description)})" if self.description else ""
        words = self.message if len(self.message) <= 200 else f"{self.message[:200]}..."
        return f"{self.id}{about}, by the {self.author}, {self.timing(zone)}: {code(words)}"

    def post(self) -> str:
        return f"[Schedule {self.id} is due. {_WHOSE[self.author]}]\n{fenced(self.message)}"


def drafted(order: Order, old: Entry | None, author: Author, now: float, zone: tzinfo) -> Entry:
    """The entry that an add, or an edit of `old`, comes to. Raises UserError."""
    words = {name: text for name in ("message", "description") if (text := getattr(order, name).strip())}
    when, every = plain(order.when), read_every(order.every)
    if old is None and "message" not in words:
        raise UserError("A schedule needs a `message`.")
    if old and not (words or when or order.every.strip()):
        raise UserError("An edit needs a `when`, `every`, `message` or `description`.")
    entry = old or Entry(author=author, first=moment_at(now, zone))
    changes = {**words, "serial": entry.serial + 1, "every": every if order.every.strip() else entry.every}
    if "message" in words or author == "model":  # a new time can change what the user's words mean
        changes["author"] = author
    if old and not (when or old.idle) and read_span(every):  # the new interval counts from the same start
        changes["due"] = old.first.at if old.first.at > now else next_after(every, old.first, now, zone)
    elif when or every or (entry.due is None and not (old and changes["every"])):
        changes |= _timing(when, every, now, zone)
    return entry.model_copy(update=changes)


def _timing(when: str, every: str, now: float, zone: tzinfo) -> dict[str, object]:
    first = moment_at(now, zone) if when in ("", "idle") else read_when(when, now, zone)
    if every not in ("", "idle"):
        due = next_after(every, first, now, zone)  # with a `when` too, since this is what checks a cron line
        if not when:
            return {"first": first, "due": due, "idle": False}
    return {"first": first, "due": first.at, "idle": when in ("", "idle")}
