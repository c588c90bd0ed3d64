"""Tells from its status whether a file or folder may have changed."""

import os
import time

Stamp = tuple[int, ...]  # empty for what cannot be reached
_UNSETTLED = (0,)  # equal to no real stamp


def stamp(path: str) -> Stamp:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return ()
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino, status.st_mode


def settled(taken: Stamp) -> Stamp:
    """What to remember: a stamp proves nothing while a second save could fall in the same tick of the disk's clock."""
    now = time.time_ns()
    for moment in taken[:2]:
        tick = 0.05e9 if moment % 10_000_000 else 2.1e9  # a round time suggests FAT, HFS+ or the like
        if abs(now - moment) < tick:
            return _UNSETTLED
    return taken
