"""What a child starts ends with it, on every system. Each process holds a socket, which closes when it dies."""

import os
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress

import anyio
import pytest

from octomind_acp.host import process
from octomind_acp.host.process_reaper import ProcessReaper

DAEMON = """
import socket, sys
link = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
print(flush=True)
while data := link.recv(1):
    link.send(data)
"""
# Exits once its daemon is up, or stays if it is given a second argument.
COMMAND = f"""
import subprocess, sys
pipe, null = subprocess.PIPE, subprocess.DEVNULL
daemon = subprocess.Popen([sys.executable, "-c", {DAEMON!r}, sys.argv[1]], stdin=null, stdout=pipe, stderr=null)
daemon.stdout.readline()
print("up", flush=True)
if sys.argv[2:]:
    daemon.wait()
"""
AGENT = """
import os, sys, anyio
from octomind_acp.host import process
from octomind_acp.host.process_reaper import ProcessReaper

async def main():
    keeper = ProcessReaper()
    for argv in (sys.argv[1:], [*sys.argv[1:], "stay"]):
        await process.run(argv, os.getcwd(), os.environ, lambda _: anyio.sleep(0), None, reaper=keeper)

anyio.run(main)
"""


@pytest.fixture
def daemons():
    """The command, and a function that waits for the socket of its next daemon."""
    with socket.create_server(("127.0.0.1", 0)) as server, ExitStack() as links:
        server.settimeout(30)

        def accept():
            link = links.enter_context(server.accept()[0])
            link.settimeout(30)
            return link

        yield [sys.executable, "-c", COMMAND, str(server.getsockname()[1])], accept


def answers(link):
    with suppress(ConnectionError):
        link.send(b"?")
        return link.recv(1) == b"?"
    return False


def ends(link):
    with suppress(ConnectionError):
        return link.recv(1) == b""
    return True


async def enough(_):
    return True


async def more(_):
    return False


def test_a_killed_agent_takes_a_running_command_and_an_orphan_with_it(daemons):
    argv, accept = daemons
    with subprocess.Popen([sys.executable, "-c", AGENT, *argv]) as agent:
        try:
            orphan, running = accept(), accept()
            assert answers(orphan) and answers(running)
        finally:
            agent.kill()

    assert ends(orphan) and ends(running)


async def test_stopping_a_command_spares_an_earlier_daemon_until_the_keeper_closes(daemons, project):
    (argv, accept), reaper = daemons, ProcessReaper()
    try:
        first = await process.run(argv, project, os.environ, more, None, reaper=reaper)
        second = await process.run([*argv, "stay"], project, os.environ, enough, None, reaper=reaper)
        earlier, stopped = await anyio.to_thread.run_sync(lambda: (accept(), accept()))

        assert (first.exit_code, second.exit_code) == (0, None)
        assert ends(stopped) and answers(earlier)
    finally:
        await reaper.aclose()
    assert ends(earlier)


async def test_without_a_keeper_nothing_is_left_behind(daemons, project):
    argv, accept = daemons

    assert (await process.run(argv, project, os.environ, more, None)).exit_code == 0
    assert ends(accept())
