"""A requirement, and the ways in which checking it can end."""

from collections.abc import Awaitable, Callable, Iterable
from typing import TYPE_CHECKING, Literal

from octomind_acp.conformance.transcript import Frame, dig
from octomind_acp.core.record import record

if TYPE_CHECKING:
    from octomind_acp.conformance.visit import Visit

Basis = Literal["ACP", "ACP SHOULD", "JSON-RPC", "editors"]
Status = Literal["passed", "failed", "skipped"]
Check = Callable[["Visit"], Awaitable[None]]


class Unmet(Exception):
    """Ends a check early, as an assertion ends a test."""

    status: Status

    def __init__(self, reason: str, frame: Frame | None = None) -> None:
        super().__init__(reason)
        self.frame = frame


class Failed(Unmet):
    """The agent broke the requirement."""

    status = "failed"


class Skipped(Unmet):
    """The requirement does not apply, or its situation did not come about."""

    status = "skipped"


@record
class Requirement:
    """`basis` says who demands it: "editors" is for what the specification leaves open."""

    name: str
    basis: Basis
    text: str
    check: Check


@record
class Verdict:
    requirement: Requirement
    status: Status
    reason: str = ""
    frame: str | None = None


class Chapter(list[Requirement]):
    """Requirements in the order in which they are checked."""

    def add(self, name: str, basis: Basis, text: str) -> Callable[[Check], Check]:
        def enter(check: Check) -> Check:
            self.append(Requirement(name, basis, text, check))
            return check

        return enter


def expect(condition: object, reason: str, frame: Frame | None = None) -> None:
    if not condition:
        raise Failed(reason, frame)


def need(condition: object, reason: str) -> None:
    if not condition:
        raise Skipped(reason)


def some(frames: Iterable[Frame], what: str) -> list[Frame]:
    """With nothing to look at, a requirement is skipped rather than passed."""
    found = list(frames)
    need(found, f"The agent sent no {what}.")
    return found


def succeeded(reply: Frame) -> Frame:
    expect(reply.error is None, f"{reply.asked} was refused: {reason_of(reply)}", reply)
    return reply


def reason_of(reply: Frame) -> str:
    """An error in the agent's own words."""
    error = reply.error
    said = (dig(error, "message"), dig(error, "data", "details"), dig(error, "data", "message"), dig(error, "data"))
    words = dict.fromkeys(text for text in said if isinstance(text, str))
    return f"{': '.join(words)} ({dig(error, 'code')})"
