"""Saves a session's schedules, and posts those that are due."""

import io
import os
import struct
from contextlib import suppress
from datetime import tzinfo
from zoneinfo import ZoneInfo

from pydantic import ValidationError
from tzlocal import get_localzone

from octomind_acp.core.codec import explain
from octomind_acp.core.errors import UserError
from octomind_acp.core.history import History
from octomind_acp.core.interfaces import State
from octomind_acp.core.markdown import bullets, code
from octomind_acp.features.schedules.entries import Schedule
from octomind_acp.services.jobs import Jobs

MAX_SCHEDULES = 50


def _local_zone() -> tzinfo:
    try:
        return get_localzone()
    except (LookupError, ValueError, OSError) as fault:
        if any(map(str.isdigit, rule := os.environ.get("TZ", ""))):
            with suppress(ValueError):
                return _zone_by(rule)
        raise UserError(f"The time zone is unknown ({fault}). Set TZ to a name such as Europe/Paris.") from None


def _zone_by(rule: str) -> tzinfo:
    """Make a zone from a POSIX rule, which zoneinfo reads only as the last line of a zone file (RFC 8536)."""
    no_transitions = struct.pack(">5s15x6l7x", b"TZif2", 0, 0, 0, 0, 1, 1)
    return ZoneInfo.from_file(io.BytesIO(2 * no_transitions + f"\n{rule}\n".encode()))


class Timetable:
    """A session's saved schedules. It caches nothing, so two can overlap while the config changes."""

    def __init__(self, state: State, jobs: Jobs, history: History) -> None:
        self._state, self._jobs, self._history = state, jobs, history
        self.zone = _local_zone()

    def entries(self) -> list[Schedule]:
        return [self.find(each) for each in self._ids()]

    def find(self, entry_id: str) -> Schedule:
        try:
            return Schedule.model_validate(self._state.get(self._known(entry_id)))
        except ValidationError as fault:
            advice = f"`/schedule remove {entry_id}` drops it"
            raise UserError(f"Schedule {entry_id} cannot be read: {explain(fault)}. {advice}.") from None

    def listing(self) -> str:
        return bullets(entry.line(self.zone) for entry in self.entries()) or "Nothing is scheduled."

    def require_room(self) -> None:
        if len(self._ids()) >= MAX_SCHEDULES:
            raise UserError(f"A session can have {MAX_SCHEDULES} schedules. Remove one first.")

    def add(self, entry: Schedule) -> Schedule:
        self.require_room()
        self._state.put("made", made := (self._state.get("made") or 0) + 1)
        self.save(entry := entry.model_copy(update={"id": f"s{made}"}))
        self._state.put("ids", [*self._ids(), entry.id])
        return entry

    def save(self, entry: Schedule) -> None:
        self._state.put(entry.id, entry.model_dump(mode="json"))

    def remove(self, entry_id: str) -> None:
        known = self._known(entry_id)
        self._state.put("ids", [each for each in self._ids() if each != known])

    def arm(self, now: float) -> None:
        """Make `every=idle` schedules due again. Only the user's message may do so, or turns would never stop."""
        for entry in self.entries():
            if entry.due is None:
                self.save(entry.model_copy(update={"due": now}))

    def fire(self, now: float, idle: bool) -> float | None:
        """Post what is due, and return when the next timed schedule is."""
        for entry in self.entries():
            if entry.due is not None and (idle if entry.idle else entry.due <= now):
                # After a kill between these two steps the same key is posted again, which the inbox ignores.
                if not (entry.every and self._awaits_turn(entry)):
                    self._jobs.post(f"schedule {entry.id} {entry.serial}", "schedule", entry.post())
                if entry.every:
                    self.save(entry.after_firing(now, self.zone))
                else:
                    self.remove(entry.id)
        return min((each.due for each in self.entries() if each.due is not None and not each.idle), default=None)

    def _awaits_turn(self, entry: Schedule) -> bool:
        """Return whether an earlier post still waits for its turn. One that a provider refused does not."""
        return any(each.wakes and key.startswith(f"schedule {entry.id} ") for key, each in self._history.inbox.items())

    def _ids(self) -> list[str]:
        return self._state.get("ids") or []

    def _known(self, entry_id: str) -> str:
        if (wanted := entry_id.strip().lower()) not in self._ids():
            problem = f"There is no schedule {code(wanted)}" if wanted else "An `id` is needed"
            raise UserError(f"{problem}. The ids are: {', '.join(self._ids()) or 'none'}.")
        return wanted
