"""Runs `octomind` with a prompt on its standard input."""

import subprocess
import sys

import pytest

from harness.processes import run_octomind

COMMAND = [sys.executable, "-m", "octomind_acp"]
COUNT = {"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]}


@pytest.fixture
def pipe(project, env):
    def run(text, *args, **streams):
        data = text if isinstance(text, bytes) else text.encode()
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
        done = run_octomind(*args, input=data, cwd=project, env=env, timeout=50, **streams)
        return done.returncode, (done.stdout or b"").decode(), done.stderr.decode()

    return run


def configure(data, text):
    (data / "config" / "more.toml").write_text(text)
