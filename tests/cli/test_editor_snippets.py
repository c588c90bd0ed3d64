"""`octomind editor`, and the files in editors/."""

import json
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

from harness.paths import REPOSITORY
from harness.processes import run_octomind
from octomind_acp.cli.editor import snippet
from octomind_acp.core.version import VERSION

EDITORS = REPOSITORY / "editors"
FILES = {"zed": "zed.json", "jetbrains": "jetbrains.json", "neovim": "codecompanion.lua", "avante": "avante.lua"}


@pytest.mark.parametrize("name", FILES)
def test_the_files_are_what_the_command_prints(name):
    assert (EDITORS / FILES[name]).read_text("utf-8") == snippet(name, ["octomind-acp"])


def test_the_printed_command_starts_the_agent(env):
    printed = run_octomind("editor", "zed", env=env, capture_output=True, check=True).stdout
    server = json.loads(printed)["agent_servers"]["Octomind"]

    assert Path(server["command"]).is_absolute()
    subprocess.run([server["command"], *server["args"]], input=b"", env=env, check=True)


def test_an_awkward_path_is_escaped():
    path = 'C:\\My "é1"\\100%s'

    assert json.loads(snippet("jetbrains", [path]))["agent_servers"]["Octomind"]["command"] == path
    assert r'{ "C:\\My \"\195\1691\"\\100%s" }' in snippet("neovim", [path])


def test_the_registry_entry_follows_the_version():
    folder = EDITORS / "registry" / "octomind-acp"
    entry, icon = json.loads((folder / "agent.json").read_text()), ElementTree.parse(folder / "icon.svg").getroot()

    assert (entry["id"], entry["version"]) == (folder.name, VERSION)
    assert entry["distribution"] == {"uvx": {"package": f"octomind-acp=={VERSION}"}}
    assert (icon.get("width"), icon.get("height")) == ("16", "16")
    assert {part.get(paint, "none") for part in icon.iter() for paint in ("fill", "stroke")} == {"currentColor", "none"}
