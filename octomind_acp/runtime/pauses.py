"""Keeps the interpreter's own pauses, for garbage and for its lock, away from sessions that are at work."""

import gc
import sys
import time
from collections.abc import Sized

import anyio

_SWITCH = 0.0002  # seconds that the event loop waits for a busy thread, which it does several times in one request
# Young collections to a middle one. At Python's 10, that takes 5 ms while sessions open. 3.14 reads it another way.
_MIDDLE = 3 if sys.version_info < (3, 14) else 10
_DUE, _OVERDUE = 30, 1000  # middle collections since the last full one; the first is about Python's own rule
_LOOK_EVERY = 2  # seconds
_QUIET = 0.02  # of a core
_FEW = 10  # sessions


async def keep_pauses_short(open_sessions: Sized) -> None:
    """Until cancelled. A full collection stops everything for up to 1 ms for each open session.

    Closing a session frees it with none, and what is left, such as the frames of cancelled tasks, is small. So one
    waits until all is quiet and few sessions are open.
    """
    sys.setswitchinterval(_SWITCH)
    gc.set_threshold(gc.get_threshold()[0], _MIDDLE, _OVERDUE)
    while True:
        used = time.process_time()
        await anyio.sleep(_LOOK_EVERY)
        quiet = time.process_time() - used < _QUIET * _LOOK_EVERY
        if quiet and gc.get_count()[2] > _DUE and len(open_sessions) <= _FEW:
            gc.collect()
