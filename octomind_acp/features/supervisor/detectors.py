"""Notices, with no model call, that an agent is going round in circles."""

from collections.abc import Sequence
from typing import NamedTuple

from octomind_acp.core.messages import ToolMessage

_REMEMBERED = 64  # calls
_Call = tuple[str, str]


class Rut(NamedTuple):
    """How stuck the agent is after a round."""

    tool: str  # the one with the most `repeats`
    repeats: int  # rounds in which one call had the same result, with nothing new in between
    stale: int  # rounds in a row with nothing new


class Rounds:
    """A result is new when it differs from the one that the same call had last time."""

    def __init__(self) -> None:
        self._latest: dict[_Call, ToolMessage] = {}
        self._repeats: dict[_Call, int] = {}
        self._stale = 0

    def add(self, results: Sequence[ToolMessage]) -> Rut:
        calls = {(result.call.name, result.call.arguments): result for result in results}
        self._stale += 1
        for call, result in calls.items():
            # Comparing with the result itself is exact, and many times quicker than hashing it.
            before, self._latest[call] = self._latest.pop(call, None), result
            if before is None or (before.text, before.media) != (result.text, result.media):
                self._stale, self._repeats = 0, {}
        while len(self._latest) > max(_REMEMBERED, len(calls)):
            del self._latest[next(iter(self._latest))]
        for call in calls:
            self._repeats[call] = self._repeats.get(call, 0) + 1
        most = max(calls, key=self._repeats.__getitem__)
        return Rut(most[0], self._repeats[most], self._stale)


def steering(rut: Rut, loop_threshold: int, no_progress_window: int) -> str:
    """The note for the model, if one is due. A limit of 0 is off."""
    if 0 < loop_threshold <= rut.repeats:
        if not rut.stale or rut.repeats % loop_threshold:
            return ""
        seen = f"The same {rut.tool} call has now given the same result {rut.repeats} times."
    elif rut.stale and no_progress_window and not rut.stale % no_progress_window:
        seen = f"Your last {rut.stale} rounds of calls brought nothing that you had not already seen."
    else:
        return ""
    return f"{seen} Use what you have and try another way, or stop and tell the user what is in the way."
