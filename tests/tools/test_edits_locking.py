"""Two agent processes that change one file."""

import asyncio
import os
import shutil

import pytest

from harness import Model, call
from harness.editor import PLAIN, ZED
from harness.file_calls import Files


@pytest.fixture
def pair(spawn, model, data, tmp_path):
    """Starts two agents that share nothing but the project."""
    with Model() as second:

        async def start(hello):
            shutil.copytree(data, own := tmp_path / "other")
            env = {"OCTOMIND_DATA_DIR": str(own), "HOME": str(own), "TMPDIR": str(own), "LOCAL_API_URL": second.url}
            return Files(await spawn(hello=hello), model), Files(await spawn(hello=hello, env=env), second)

        yield start
        second.shutdown()


@pytest.mark.parametrize(("hello", "link"), [(ZED, os.symlink), (PLAIN, os.link)])
async def test_every_reported_edit_is_on_disk(pair, project, hello, link):
    (path := project / "a").write_text("".join(f"{name}{n} todo\n\n" for name in "ab" for n in range(15)))
    link(path, project / "b")
    agents = await pair(hello)
    for agent, name in zip(agents, "ab", strict=True):
        edits = [{"old_text": f"{name}{n} todo", "new_text": f"{name}{n} done"} for n in range(15)]
        agent.model.script(*(call("text_editor", command="str_replace", path=name, **each) for each in edits), "Done.")

    turns = await asyncio.gather(*(agent.editor.prompt("Go") for agent in agents))

    reported = sum(each["status"] == "completed" for turn in turns for each in turn.calls)
    assert reported == path.read_text().count("done") > 0
    assert sorted(os.listdir(project)) == ["a", "b"]


async def test_a_create_waits_for_one_that_another_editor_is_saving(pair, project):
    first, second = await pair(ZED)
    saving, approved = asyncio.Event(), asyncio.Event()

    async def save_late(params):
        saving.set()
        await approved.wait()
        await second.editor.until(lambda: any(u.get("status") == "in_progress" for u in second.editor.updates))
        (project / "new").write_text(params["content"])
        return {}

    first.editor.handlers["fs/write_text_file"] = save_late
    second.while_asking(approved.set)
    creating = asyncio.ensure_future(first.create("new", "first\n"))
    await saving.wait()

    assert "changed while" in (await second.create("new", "second\n")).text
    assert not (await creating).failed and (project / "new").read_text() == "first\n"


async def test_a_buffer_that_lags_behind_another_agent_does_not_revert_it(pair, project):
    (path := project / "a").write_text("one\ntwo\nthree\n")
    first, second = await pair(ZED)
    second.editor.buffers[path] = path.read_text()

    await first.replace("a", "one", "1")
    await first.replace("a", "two", "2")
    await second.replace("a", "three", "3")

    assert path.read_text() == "1\n2\n3\n"
