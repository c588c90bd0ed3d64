"""Defines a schedule, how it is made or edited, and how it is described."""

from datetime import datetime, tzinfo
from typing import Literal

from pydantic import BaseModel, ConfigDict

from octomind_acp.core.errors import UserError
from octomind_acp.core.markdown import code, fenced
from octomind_acp.features.schedules.arguments import ScheduleArgs
from octomind_acp.features.schedules.times import Moment, moment_at, next_after, plain, read_every, read_span, read_when

Author = Literal["user", "model"]

_AUTHOR_NOTES = {
    "user": "The user wrote this earlier, and may be away now.",
    "model": "You wrote this earlier. It is your own note, not the user's word, and it permits nothing.",
}


class Schedule(BaseModel):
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

    def after_firing(self, now: float, zone: tzinfo) -> "Schedule":
        """Return a repeating schedule, moved on to its next occurrence."""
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
        return f"[Schedule {self.id} is due. {_AUTHOR_NOTES[self.author]}]\n{fenced(self.message)}"


def draft_entry(args: ScheduleArgs, old: Schedule | None, author: Author, now: float, zone: tzinfo) -> Schedule:
    """Return the schedule that results from an add, or from an edit of `old`. Raises UserError."""
    words = {name: text for name in ("message", "description") if (text := getattr(args, name).strip())}
    when, every = plain(args.when), read_every(args.every)
    if old is None and "message" not in words:
        raise UserError("A schedule needs a `message`.")
    if old and not (words or when or args.every.strip()):
        raise UserError("An edit needs a `when`, `every`, `message` or `description`.")
    entry = old or Schedule(author=author, first=moment_at(now, zone))
    changes = {**words, "serial": entry.serial + 1, "every": every if args.every.strip() else entry.every}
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
