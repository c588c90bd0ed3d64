"""An agent whose files are replaced while it runs asks for a restart, and never mixes two versions."""

import shutil
import subprocess
from pathlib import Path

import pytest

import octomind_acp
from harness import call
from harness.file_calls import Files
from harness.processes import OCTOMIND

pytestmark = [pytest.mark.anyio, pytest.mark.installed_command]

RESTART = "Restart it to go on"


@pytest.fixture
def installed(tmp_path, env):
    """A copy of the package, which the agent runs."""
    env["PYTHONPATH"] = str(tmp_path / "site")
    return shutil.copytree(Path(octomind_acp.__file__).parent, tmp_path / "site" / "octomind_acp")


def upgrade(installed):
    for path in installed.rglob("*.py"):
        path.write_bytes(path.read_bytes() + b"# The next version.\n")


async def test_the_next_prompt_asks_for_a_restart_and_the_session_opens_after_it(installed, spawn, model):
    editor = await spawn()
    await Files(editor, model).call("shell", command="echo before")
    upgrade(installed)

    assert RESTART in str(await editor.failure("Again"))
    await editor.close()

    assert (editor.process.returncode, editor.stderr) == (0, "")
    assert "before" in (await (await spawn(session=False)).load(editor.session)).calls[0]["text"]


@pytest.mark.parametrize("change", [Path.unlink, lambda path: path.write_text("")], ids=["removed", "rewritten"])
async def test_a_tool_loads_no_changed_module(installed, spawn, model, change):
    files = Files(await spawn(), model)
    change(installed / "tools" / "shell" / "output.py")

    assert RESTART in (await files.call("shell", command="true", background=True)).text


def test_an_upgrade_in_mid_turn_of_a_pipe_shows_no_import_error(installed, model, project, env):
    def upgrade_and_call(_):
        upgrade(installed)
        return call("view", path=".")

    model.script(upgrade_and_call, "Done.")
    done = subprocess.run([OCTOMIND], input="Go", cwd=project, env=env, capture_output=True, text=True)

    assert RESTART in done.stderr
    assert "Error" not in done.stderr
