"""Keeps the interpreter's own pauses, for garbage and for its lock, away from sessions that are at work."""

import gc
import sys
import time

import anyio

_SWITCH = 0.001  # seconds that the event loop waits for a busy thread, which it does several times in one request
_DUE, _OVERDUE = 10, 300  # middle collections since the last full one; Python's own rule is the first
_LOOK_EVERY = 2  # seconds
_QUIET = 0.02  # of a core


async def keep_pauses_short() -> None:
    """Until cancelled. A full collection stops everything for some 1 ms a session, so it waits for quiet."""
    sys.setswitchinterval(_SWITCH)
    gc.set_threshold(*gc.get_threshold()[:2], _OVERDUE)
    while True:
        used = time.process_time()
        await anyio.sleep(_LOOK_EVERY)
        if gc.get_count()[2] > _DUE and time.process_time() - used < _QUIET * _LOOK_EVERY:
            gc.collect()
