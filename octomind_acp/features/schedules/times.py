"""Reads the times that people write, and finds when they next come. Every instant is a Unix time."""

import re
from datetime import date, datetime, time, timedelta, tzinfo
from typing import NamedTuple

from cronsim import CronSim, CronSimError

from octomind_acp.core.errors import UserError
from octomind_acp.core.markdown import code

DAY = 86_400
SHORTEST_INTERVAL = 10  # seconds
FURTHEST = 3660 * DAY

_UNITS = {
    name: seconds
    for seconds, names in {
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        DAY: "d day days",
        7 * DAY: "w week weeks",
    }.items()
    for name in names.split()
}
_AMOUNT = r"([0-9]{1,9}) ?([a-z]+)(?:,? (?:and )?)?"
_MOMENT = re.compile(
    r"(?:(?P<day>[0-9]{4}-[0-9]{2}-[0-9]{2}|tomorrow)(?:[ t]|$))?(?:at )?"
    r"(?:(?P<hour>[0-9]{1,2})(?::(?P<minute>[0-9]{2})(?::(?P<second>[0-9]{2}))?)? ?(?P<half>am|pm)?)?"
)
_WHEN = "Write now, idle, in 1h30m, 15:30, 3:30pm or 2027-03-22 15:30. A cron line goes in `every`."
_EVERY = "Write 10m, 1h30m, 2 days, idle, none, or a cron line of five fields such as 0 9 * * 1-5."


class Span(NamedTuple):
    """A length of time. Whole days, written as such, follow the calendar and so keep the time on the clock."""

    seconds: int
    by_calendar: bool


class Moment(NamedTuple):
    """An instant, and the local time that was meant. The two differ in an hour that daylight saving skips."""

    at: float
    clock: datetime


def plain(text: str) -> str:
    return " ".join(text.lower().split())


def moment_at(at: float, zone: tzinfo) -> Moment:
    return Moment(at, datetime.fromtimestamp(at, zone).replace(tzinfo=None))


def read_span(text: str) -> Span | None:
    """Parse a length of time, or return None if the text is not one."""
    amounts = re.findall(_AMOUNT, text)
    if not re.fullmatch(f"(?:{_AMOUNT})+", text) or any(unit not in _UNITS for _, unit in amounts):
        return None
    seconds = sum(int(number) * _UNITS[unit] for number, unit in amounts)
    if seconds > FURTHEST:
        raise UserError(f"{code(text)} is more than ten years.")
    return Span(seconds, all(_UNITS[unit] >= DAY for _, unit in amounts))


def read_when(text: str, now: float, zone: tzinfo) -> Moment:
    """Parse any `when` other than idle. Raises UserError."""
    text = plain(text)
    if text == "now":
        return moment_at(now, zone)
    if span := read_span(text.removeprefix("in ")):
        if not (span.by_calendar and span.seconds):
            return moment_at(now + span.seconds, zone)
        clock = moment_at(now, zone).clock.replace(fold=0) + timedelta(seconds=span.seconds)
        return Moment(clock.replace(tzinfo=zone).timestamp(), clock)
    found = _MOMENT.fullmatch(text)
    if not found or not (found["minute"] or found["half"] if found["hour"] else found["day"]):
        raise UserError(f"{code(text)} is not a time. {_WHEN}")
    try:
        clocks = [datetime.combine(day, _clock_time(found)) for day in _days(found["day"], now, zone)]
    except ValueError as fault:
        raise UserError(f"{code(text)} is not a time: {fault}.") from None
    for clock in clocks:
        # The second reading matters in a repeated hour. In a skipped one it is the earlier, and so never chosen.
        for at in (clock.replace(tzinfo=zone, fold=fold).timestamp() for fold in (0, 1)):
            if at > now + FURTHEST:
                raise UserError(f"{code(text)} is more than ten years away.")
            if at > now:
                return Moment(at, clock)
    raise UserError(f"{code(text)} is in the past.")


def read_every(text: str) -> str:
    """Check an `every`, and return it as it is saved: empty, idle, an interval or a cron line. Raises UserError."""
    text = plain(text)
    if text in ("", "none", "idle"):
        return "" if text == "none" else text
    if span := read_span(text):
        if span.seconds < SHORTEST_INTERVAL:
            raise UserError(f"A schedule cannot repeat more often than every {SHORTEST_INTERVAL} seconds.")
    elif len(text.split()) != 5:
        raise UserError(f"{code(text)} is not an interval. {_EVERY}")
    return text


def next_after(rule: str, first: Moment, now: float, zone: tzinfo) -> float:
    """Return a rule's first occurrence after `now`, however many were missed. Intervals count from `first`."""
    if not (span := read_span(rule)):
        return _next_by_cron(rule, now, zone)
    steps = max(1, int((now - first.at) // span.seconds))
    while True:
        clock = first.clock.replace(tzinfo=zone, fold=0) + timedelta(seconds=steps * span.seconds)
        if (at := clock.timestamp() if span.by_calendar else first.at + steps * span.seconds) > now:
            return at
        steps += 1


def _next_by_cron(line: str, now: float, zone: tzinfo) -> float:
    try:
        # In a repeated hour it may first offer a time that has passed.
        times = (each.timestamp() for each in CronSim(line, datetime.fromtimestamp(now, zone)))
        return next(at for at in times if at > now)
    except (CronSimError, ValueError) as fault:
        raise UserError(f"{code(line)} is not a cron line: {fault}. {_EVERY}") from None
    except StopIteration:
        raise UserError(f"The cron line {code(line)} never comes due.") from None


def _clock_time(found: re.Match[str]) -> time:
    hour, minute, second = (int(found[name] or 0) for name in ("hour", "minute", "second"))
    if found["half"]:
        if not 1 <= hour <= 12:
            raise ValueError("with am or pm, the hour must be from 1 to 12")
        hour = hour % 12 + 12 * (found["half"] == "pm")
    return time(hour, minute, second)


def _days(word: str | None, now: float, zone: tzinfo) -> list[date]:
    if word and word != "tomorrow":
        return [date.fromisoformat(word)]
    today = datetime.fromtimestamp(now, zone).date()
    return [today + timedelta(days=1)] if word else [today, today + timedelta(days=1)]
