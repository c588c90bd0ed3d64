"""Starts `octomind run --daemon` and sends it messages."""

import json
import re
import stat
import subprocess
from pathlib import Path

import httpx
import pytest

from harness.processes import octomind_command, run_octomind


class Daemon(subprocess.Popen):
    def __init__(self, args, project, env):
        command = [*octomind_command(env), "run", "--daemon", "-n", "bot", "--format", "jsonl", *args]
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        super().__init__(command, cwd=project, env=env, encoding="utf-8", **streams)
        self.greeting = ""
        while "Listening" not in self.greeting and (line := self.stderr.readline()):
            self.greeting += line

    def result(self):
        return next(record for record in map(json.loads, self.stdout) if record["type"] == "result")

    def hook(self):
        url, path = re.search(r"is at (\S+) .* is in (.*)", self.greeting).groups()
        assert stat.S_IMODE(Path(path).stat().st_mode) == 0o600
        headers = {"Authorization": f"Bearer {Path(path).read_text()}"}
        return httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=30)


@pytest.fixture
def start(project, env):
    started = []
    yield lambda *args: started.append(Daemon(args, project, env)) or started[-1]
    for daemon in started:
        daemon.terminate()
        daemon.communicate(timeout=30)


@pytest.fixture
def send(project, env):
    def run(*args, stdin=""):
        command = ["send", "--name", "bot", *args]
        done = run_octomind(*command, input=stdin, cwd=project, env=env, capture_output=True, text=True, timeout=50)
        return done.returncode, done.stderr

    return run


def add_hook(data, bind="127.0.0.1:0", more=""):
    (data / "config" / "hooks.toml").write_text(f'[[hooks]]\nname = "ci"\nbind = "{bind}"\n{more}')
