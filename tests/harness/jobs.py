"""Starts background jobs that run until a test releases them."""

import asyncio
import os
import re

import pytest

from harness import call

WAITS = "cat gate"


@pytest.fixture
def release(project):
    """Lets a command that begins with WAITS go on."""
    os.mkfifo(project / "gate")
    return lambda: asyncio.to_thread((project / "gate").write_text, "")


def configure(data, text):
    with (data / "config" / "config.toml").open("a") as file:
        file.write(text)


def job(command, **arguments):
    return call("shell", command=command, background=True, **arguments)


async def result_of(editor, model, made):
    model.script(made, "Waiting.")
    await editor.prompt("Go")
    return model.requests[-1].tool_results[-1]


async def start(editor, model, made):
    return re.search(r"(job|monitor)-[0-9a-f]{8}", await result_of(editor, model, made))[0]


def posts(model):
    return [text for text in model.requests[-1].user_texts if text.startswith(("[Job", "[Monitor"))]
