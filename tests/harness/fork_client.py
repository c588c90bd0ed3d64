"""Asks the fork server for a process. Run as `fork_client.py ADDRESS COMMAND...`, it stands in for that process."""

import json
import os
import signal
import socket
import sys
from contextlib import suppress


def request_fork(address, argv, env, cwd, descriptors):
    """Return the connection on which the process's id and exit code will come. Closing it kills the process."""
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(address)
    socket.send_fds(connection, [b"\n"], descriptors)
    connection.sendall(json.dumps([argv, env, cwd], default=os.fspath).encode() + b"\n")
    return connection


def stand_in(address, argv):
    """Have a fork run the command, pass signals on to it, and end as it does."""
    forwarded = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGWINCH)
    signal.pthread_sigmask(signal.SIG_BLOCK, forwarded)  # until there is a process to pass them to
    with request_fork(address, argv, dict(os.environ), os.getcwd(), [0, 1, 2]).makefile() as replies:
        pid = int(replies.readline())

        def forward(number, _):
            with suppress(ProcessLookupError):  # its exit code is on the way
                os.kill(pid, number)

        for number in forwarded:
            signal.signal(number, forward)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, forwarded)
        code = int(replies.readline())
    if code < 0:
        with suppress(OSError):  # SIGKILL has no handler to remove
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    os._exit(code)


if __name__ == "__main__":
    stand_in(sys.argv[1], sys.argv[2:])
