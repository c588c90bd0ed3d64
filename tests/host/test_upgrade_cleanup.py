"""An agent whose files are replaced while it runs still ends the processes that its commands left behind."""

import shutil
import sys
from pathlib import Path

import psutil
import pytest

import octomind_acp
from harness import call

pytestmark = [pytest.mark.anyio, pytest.mark.skipif(sys.platform == "win32", reason="Windows has job objects")]


async def test_a_process_left_behind_after_an_upgrade_ends_with_the_agent(spawn, model, env, project, tmp_path):
    env["PYTHONPATH"] = str(tmp_path / "site")
    installed = shutil.copytree(Path(octomind_acp.__file__).parent, tmp_path / "site" / "octomind_acp")

    def upgrade_and_call(_):
        module = installed / "host" / "process_tree.py"
        module.write_bytes(module.read_bytes() + b"# The next version.\n")
        return call("shell", command="sleep 30 >/dev/null 2>&1 & echo $! > pid")

    model.script(upgrade_and_call, "Done.")
    editor = await spawn()
    turn = await editor.prompt("Go")
    assert "still running in the background" in model.requests[-1].last_text, turn.calls
    left = psutil.Process(int((project / "pid").read_text()))

    await editor.close()

    assert not left.is_running() or left.status() == psutil.STATUS_ZOMBIE
