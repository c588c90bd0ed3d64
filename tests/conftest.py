import os
import sys
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest
from hypothesis import HealthCheck, settings

from harness import Editor, Model
from harness.editor import PLAIN
from harness.meaning import fetch_model
from octomind_acp.semantic.model import CANNOT_RUN, can_run, named_model

# A file of its own outlives a test's rewriting of config.toml. It loads after that one and before any other.
_SIDE_FILE = "0-side.toml"
_SIDE_MODELS = '[supervisor.model]\nname = "local:supervisor"\n[compression.model]\nname = "local:compression"\n'
# These look at the config folder as a whole, or script the decision model, which inherits the supervisor's name.
_BARE = {"test_config_command", "test_configure", "test_routing", "test_signin"}

# Every property inherits this. By default, one fails when a busy machine is slow to make or to run its examples.
settings.register_profile("untimed", deadline=None, suppress_health_check=[HealthCheck.too_slow])
settings.load_profile("untimed")


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def model():
    with Model() as server:
        yield server
        server.shutdown()


@pytest.fixture
def project(tmp_path):
    """The session's folder."""
    (folder := tmp_path.resolve() / "project").mkdir()
    return folder


@pytest.fixture
def data(tmp_path, request):
    """OCTOMIND_DATA_DIR, with a config that names the scripted model and turns the supervisor off."""
    (folder := tmp_path.resolve() / "data").joinpath("config").mkdir(parents=True)
    (folder / "config" / "config.toml").write_text('[model]\nname = "local:test"\nretry_timeout = 0.01\n')
    if request.path.stem not in _BARE:
        (folder / "config" / _SIDE_FILE).write_text(f"[supervisor]\nenabled = false\n{_SIDE_MODELS}")
    return folder


@pytest.fixture
def supervised(data, request):
    """Turns the supervisor on. Its requests are answered from `model.script(supervisor=[...])`."""
    # Learning asks in its own time, and would take the answers meant for another test's subject.
    learning = "" if "memory" in request.path.stem else "[supervisor.learning]\nenabled = false\n"
    (data / "config" / _SIDE_FILE).write_text(_SIDE_MODELS + learning)


@pytest.fixture
def env(tmp_path, data, model):
    """The agent's whole environment: none of the developer's keys or settings."""
    (home := tmp_path.resolve() / "home").mkdir()
    inherited = ("PATH", "SYSTEMROOT") if sys.platform == "win32" else ("PATH",)
    own = {"HOME": str(home), "OCTOMIND_DATA_DIR": str(data), "LOCAL_API_URL": model.url, "HF_HUB_OFFLINE": "1"}
    return {name: os.environ[name] for name in inherited} | own


@pytest.fixture(scope="session")
def meaning(tmp_path_factory):
    """For `spawn(env=meaning)`: the agent finds the real embedding model. See `harness.meaning.until_matcher`."""
    if not can_run():
        pytest.skip(CANNOT_RUN)
    with ThreadPoolExecutor() as thread:  # this one may have a test's event loop
        fault = thread.submit(anyio.run, fetch_model, tmp_path_factory.mktemp("meaning")).result()
    found = named_model("", os.environ)
    if not found.files() and not os.environ.get("REQUIRE_EMBEDDING_MODEL"):
        pytest.skip(f"No embedding model: {fault}")
    assert not fault
    return {"HF_HUB_CACHE": str(found.hub_cache), "HF_ASSETS_CACHE": str(found.assets_cache)}


@pytest.fixture
async def spawn(tmp_path, project, env):
    """`await spawn("developer", env={"X": "1", "HOME": None}, hello=ZED)` gives an Editor with a session open."""
    editors, usual = [], env

    async def start(*args, env=None, hello=PLAIN, session=True):
        merged = {name: value for name, value in (usual | (env or {})).items() if value is not None}
        editors.append(editor := Editor(project, merged, tmp_path / f"stderr-{len(editors)}.log"))
        await editor.start(args, hello)
        if session and hello is not None:
            await editor.new_session()
        return editor

    yield start
    for editor in editors:
        await editor.finish()


@pytest.fixture
async def editor(spawn):
    """A client that offers no capabilities and allows each call once."""
    return await spawn()
