"""What the exit code of an unattended run means."""

from enum import IntEnum

from octomind_acp.core.errors import BadInputError, TurnLimitError, UntrustedError, UserError
from octomind_acp.core.events import StopReason


class Exit(IntEnum):
    """An exit code, whose name in lower case is a JSON result's `status`. The last three are 128 plus a signal."""

    OK = 0
    FAILED = 1
    USAGE = 2
    DENIED = 3
    LIMIT = 4
    REJECTED = 5
    BAD_ANSWER = 6
    INTERRUPTED = 130
    OUTPUT_CLOSED = 141
    TERMINATED = 143


_STOPS: dict[StopReason, Exit] = {
    "end_turn": Exit.OK,
    "max_tokens": Exit.LIMIT,
    "limit": Exit.LIMIT,
    "refusal": Exit.FAILED,
    "cancelled": Exit.INTERRUPTED,
    "error": Exit.FAILED,
}


def exit_for(stop: StopReason, denied: bool = False, rejected: bool = False) -> Exit:
    """Return the code for a turn's end. A denial comes before a rejection, since it is the likely cause."""
    return _STOPS[stop] or (Exit.DENIED if denied else Exit.REJECTED if rejected else Exit.OK)


def exit_for_error(error: UserError) -> Exit:
    if isinstance(error, UntrustedError):
        return Exit.DENIED
    if isinstance(error, TurnLimitError):
        return Exit.LIMIT
    return Exit.USAGE if isinstance(error, BadInputError) else Exit.FAILED
