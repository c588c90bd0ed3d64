"""Asks the fork server for a process. Run as `fork_client.py ADDRESS COMMAND...`, it stands in for that process."""

import json
import os
import socket
import sys


def request_fork(address, argv, env, cwd, descriptors):
    """Return the connection on which the process's id and exit code will come. Closing it kills the process."""
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(address)
    socket.send_fds(connection, [b"\n"], descriptors)
    connection.sendall(json.dumps([argv, env, cwd], default=os.fspath).encode() + b"\n")
    return connection


if __name__ == "__main__":
    with request_fork(sys.argv[1], sys.argv[2:], dict(os.environ), os.getcwd(), [0, 1, 2]).makefile() as replies:
        _, code = map(int, replies)
    os._exit(code if code >= 0 else 128 - code)
