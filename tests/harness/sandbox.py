"""Starts an agent whose commands run in the sandbox."""

import shutil
import subprocess

import pytest

from harness import call


@pytest.fixture
def confined(spawn, model):
    """`await confined()` gives an editor whose `sh` runs commands, each in its own step, and returns their results."""
    bwrap = shutil.which("bwrap")
    if not bwrap or subprocess.run([bwrap, "--ro-bind", "/", "/", "--dev", "/dev", "true"]).returncode:
        pytest.skip("needs a bubblewrap that can make namespaces")

    async def start(**options):
        async def sh(*commands, **arguments):
            model.script(*(call("shell", command=command, **arguments) for command in commands), "Ok.")
            await editor.prompt("Go")
            return model.requests[-1].tool_results[-len(commands) :]

        editor = await spawn("--sandbox", **options)
        editor.sh = sh
        return editor

    return start


def worked(results):
    return [result.endswith("[Exit code 0]") for result in results]
