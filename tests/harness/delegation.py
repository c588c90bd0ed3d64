"""Scripts a lead agent and the specialists that it delegates to."""

import json
import re
import subprocess

import pytest

from harness import call

ROLES = """
[decision]
taps = false
[matcher]
model = "none"
[[roles]]
name = "worker"
system = "You work in {{CWD}}."
[[roles]]
name = "foreman"
system = "You lead."
[[roles]]
name = "reader"
system = "You read."
model = "local:own"
mcp.allowed_tools = ["view"]
"""


@pytest.fixture(autouse=True)
def config(data):
    def add(text="", root=""):
        path.write_text(root + path.read_text() + text)

    path = data / "config" / "config.toml"
    add(ROLES)
    return add


@pytest.fixture
def repository(project):
    """Only in one is it known what a command changed."""
    subprocess.run(["git", "init", "-q", project], check=True)
    return project


def run(prompt, role="worker", **more):
    return call("tap", action="run", prompt=prompt, role=role, **more)


def write(path, text):
    return call("text_editor", command="create", path=path, content=text)


def lead(model, *steps, opening="Go"):
    """The caller makes these calls, and then has a word for each time that it is woken."""
    model.lane(opening, *steps, *["Fine."] * 20)


def told(model, opening="Go"):
    """The reports that the caller had by its last request."""
    texts = "\n".join(model.asked(opening)[-1].user_texts)
    return re.findall(r"(?s)\[Agent .*?(?=\n\[Agent |\Z)", texts)


def results(model, opening="Go"):
    return model.asked(opening)[-1].tool_results


def started(model, place=0):
    return json.loads(results(model)[place])
