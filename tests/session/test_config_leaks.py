"""A change of config leaves no process, thread, descriptor or temp folder behind."""

import shutil
import sys

import psutil
import pytest

from harness.file_calls import Files

pytestmark = [pytest.mark.anyio, pytest.mark.skipif(sys.platform == "win32", reason="counts descriptors")]

needs_bwrap = pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")


@pytest.mark.parametrize("options", [(), pytest.param(("--sandbox",), marks=needs_bwrap)], ids=["plain", "sandbox"])
async def test_nothing_piles_up(spawn, model, data, tmp_path, options):
    (temp := tmp_path / "temp").mkdir()
    files = Files(await spawn(*options, env={"TMPDIR": str(temp)}), model)
    agent, seen = psutil.Process(files.editor.process.pid), []

    for number in range(10):
        (data / "config" / "more.toml").write_text(f"[shell]\ntimeout_seconds = {100 + number}\n")
        assert not (await files.call("shell", command="true")).failed
        watchers = [child.pid for child in agent.children() if "octomind-watcher" in child.cmdline()]
        seen.append((watchers, list(temp.iterdir()), agent.num_fds(), agent.num_threads()))

    watchers, folders, descriptors, threads = seen[1]
    assert len(watchers) == 1
    assert seen[-1][:2] == (watchers, folders)
    assert seen[-1][2] < descriptors + 8  # a few come and go, and a leak would add one for each change
    assert seen[-1][3] < threads + 8
    await files.editor.close()
    assert not list(temp.iterdir())
