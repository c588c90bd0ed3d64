"""Checks that docs/architecture.md is true: its example works as pasted, and the files that it names exist."""

import re
import shutil

import pytest

from harness.paths import REPOSITORY

PAGE = (REPOSITORY / "docs" / "architecture.md").read_text("utf-8")
PACKAGE = REPOSITORY / "octomind_acp"
EXAMPLE_PATH = "octomind_acp/features/line_count.py"
FEATURE, TEST = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


def insert_after(path, line, addition):
    before, found, after = path.read_text("utf-8").partition(line)
    assert found
    path.write_text(before + line + addition + after, "utf-8")


@pytest.fixture
def with_example(tmp_path):
    """The variables for an agent that runs a copy of the package, changed as the page says."""
    root = tmp_path / "checkout"
    package = shutil.copytree(PACKAGE, root / PACKAGE.name)
    (root / EXAMPLE_PATH).write_text(FEATURE, "utf-8")
    insert_after(package / "session" / "features.py", "from octomind_acp.features import (\n", "    line_count,\n")
    insert_after(package / "session" / "features.py", "FEATURES = (\n", "    line_count.build,\n")
    setting = re.search(r"Add `(.+?)` to `Settings`", PAGE)[1]
    insert_after(package / "config" / "settings.py", '"""The root of the merged files."""\n', f"    {setting}\n")
    return {"PYTHONPATH": str(root)}


async def test_the_example_adds_a_tool_a_command_and_a_setting(spawn, model, project, data, with_example):
    editor = await spawn(env=with_example)
    exec(TEST, example := {})

    await example["test_the_model_counts_lines"](editor, model, project)

    (project / "b.txt").write_text("one\n\ntwo\n")
    assert (await editor.prompt("/lines b.txt")).text.strip() == "3"
    (data / "config" / "lines.toml").write_text("skip_blank_lines = true\n")
    assert (await editor.prompt("/lines b.txt")).text.strip() == "2"


def test_the_files_that_the_page_names_exist():
    named = set(re.findall(r"`(\w+/[\w/]*(?:\.py)?)`", PAGE)) - {EXAMPLE_PATH}

    assert named
    assert [name for name in named if not (PACKAGE / name).exists() and not (REPOSITORY / name).exists()] == []
