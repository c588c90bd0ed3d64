"""Tells whether a process that a command started is still alive."""

import asyncio
import os
import select
import shlex

import psutil


class Lifeline:
    """A FIFO that a command and all its descendants hold open, so it reaches its end when the last one is gone."""

    def __init__(self, path):
        os.mkfifo(path)
        self.hold = f"exec 9>{shlex.quote(str(path))}; "
        self.fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)

    def is_held(self):
        try:
            return os.read(self.fd, 1) != b""
        except BlockingIOError:
            return True

    async def released(self):
        await asyncio.to_thread(select.select, [self.fd], [], [], 30)
        return not self.is_held()


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
