"""Starts the `octomind` command as a real process, forked from a server that has done its imports where possible."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from harness import fork_client

OCTOMIND = str(Path(sysconfig.get_path("scripts"), "octomind"))
FORK_SERVER = "OCTOMIND_TEST_FORK_SERVER"  # holds the server's address; without it, the installed command is run
_READ_AT_START = ("PYTHON", "LANG", "LC_")  # variables that only a new interpreter obeys
_LINE_LIMIT = 2**28


@contextmanager
def fork_server():
    """Run the fork server, and give its address."""
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address := f"{folder}/socket")
        listener.listen()
        argv = [sys.executable, "-P", Path(__file__).with_name("fork_server.py"), str(listener.fileno())]
        options = {"env": {"PATH": os.environ["PATH"]}, "pass_fds": [listener.fileno()], "start_new_session": True}
        with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, **options):
            listener.close()  # if the server dies, a client is refused and does not wait
            yield address


def _fork_server_for(env):
    return None if any(name.startswith(_READ_AT_START) for name in env) else os.environ.get(FORK_SERVER)


def octomind_command(env):
    """Return the argv that starts the command with `env`.

    Its process may only stand in for the agent's. Mark a test `installed_command` if it needs the agent's id or sends
    SIGKILL.
    """
    address = _fork_server_for(env)
    return [sys.executable, "-I", "-S", fork_client.__file__, address, OCTOMIND] if address else [OCTOMIND]


def run_octomind(*args, env, **options):
    """Run the command to its end. The options and the result are those of `subprocess.run`."""
    return subprocess.run([*octomind_command(env), *args], env=env, **options)


async def start_octomind(*args, env, stderr):
    """Start the command with pipes for its input and output, and with its errors going to an open file."""
    if not (address := _fork_server_for(env)):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "limit": _LINE_LIMIT}
        return await asyncio.create_subprocess_exec(OCTOMIND, *args, stderr=stderr, env=env, **pipes)
    (its_input, to_it), (from_it, its_output) = os.pipe(), os.pipe()
    descriptors = [its_input, its_output, stderr.fileno()]
    connection = fork_client.request_fork(address, [OCTOMIND, *args], env, os.getcwd(), descriptors)
    os.close(its_input)
    os.close(its_output)
    stdin, stdout = await _pipe_writer(to_it), await _pipe_reader(from_it)
    replies, writer = await asyncio.open_unix_connection(sock=connection)
    return ForkedProcess(int(await replies.readline()), stdin, stdout, replies, writer)


async def _pipe_reader(descriptor):
    reader, pipe = asyncio.StreamReader(_LINE_LIMIT), os.fdopen(descriptor, "rb", 0)
    await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), pipe)
    return reader


async def _pipe_writer(descriptor):
    loop, pipe = asyncio.get_running_loop(), os.fdopen(descriptor, "wb", 0)
    transport, protocol = await loop.connect_write_pipe(lambda: asyncio.StreamReaderProtocol(None), pipe)
    return asyncio.StreamWriter(transport, protocol, None, loop)


class ForkedProcess:
    """A child of the fork server, with the interface of `asyncio.subprocess.Process`."""

    def __init__(self, pid, stdin, stdout, replies, writer):
        self.pid, self.stdin, self.stdout, self.returncode = pid, stdin, stdout, None
        self._ended = asyncio.ensure_future(self._read_exit_code(replies, writer))

    async def _read_exit_code(self, replies, writer):
        with closing(writer), closing(self.stdin):
            self.returncode = int(await replies.readline())

    async def wait(self):
        await asyncio.shield(self._ended)
        return self.returncode

    def send_signal(self, number):
        if self.returncode is not None:
            raise ProcessLookupError
        with suppress(ProcessLookupError):  # its exit code is on the way
            os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)
