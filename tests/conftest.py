import gc
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import anyio
import pytest
from hypothesis import HealthCheck, settings

from harness import Editor, Model
from harness.editor import PLAIN
from harness.meaning import fetch_model
from harness.processes import FORK_SERVER, fork_server
from octomind_acp.semantic.model import CANNOT_RUN, can_run, named_model

# A file of its own outlives a test's rewriting of config.toml. It loads after that one and before any other.
_SIDE_FILE = "0-side.toml"
_SIDE_MODELS = '[supervisor.model]\nname = "local:supervisor"\n[compression.model]\nname = "local:compression"\n'
_MARKERS = (
    "installed_command: run the installed command and not a fork, for a test of start-up, imports, memory or /proc",
    "bare_config: write config.toml alone, without the file that names the side models and turns the supervisor off",
    "learning: leave learning on under the `supervised` fixture",
)

# Every property inherits this. By default, one fails when a busy machine is slow to make or to run its examples.
settings.register_profile("untimed", deadline=None, suppress_health_check=[HealthCheck.too_slow])
settings.load_profile("untimed")


def pytest_addoption(parser):
    parser.addoption("--installed-command", action="store_true", help="Run the installed command in every test.")


def pytest_configure(config):
    for marker in _MARKERS:
        config.addinivalue_line("markers", marker)
    _stop_ignoring_signals()
    # macOS's system libraries are not safe to use after a fork. Workers inherit the address of the one server.
    if sys.platform == "linux" and not config.getoption("installed_command") and not hasattr(config, "workerinput"):
        config.add_cleanup((stack := ExitStack()).close)
        stack.enter_context(pytest.MonkeyPatch.context()).setenv(FORK_SERVER, stack.enter_context(fork_server()))


def _stop_ignoring_signals():
    """Children inherit the signals that `nohup` and `&` ignore. A handler that does nothing is not inherited."""
    for name in ("SIGHUP", "SIGINT", "SIGQUIT"):
        if hasattr(signal, name) and signal.getsignal(number := getattr(signal, name)) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """Give `-n auto` two workers more than cores, since many tests wait for a time-out or a child process."""
    return None if "PYTEST_XDIST_AUTO_NUM_WORKERS" in os.environ else len(_usable_cores()) + 2


def _usable_cores():
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keep the garbage collector from scanning the imported modules, during collection and ever after."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(autouse=True)
def _installed_command(request, monkeypatch):
    if request.node.get_closest_marker("installed_command"):
        monkeypatch.delenv(FORK_SERVER, raising=False)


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
    if not request.node.get_closest_marker("bare_config"):
        (folder / "config" / _SIDE_FILE).write_text(f"[supervisor]\nenabled = false\n{_SIDE_MODELS}")
    return folder


@pytest.fixture
def supervised(data, request):
    """Turns the supervisor on. Its requests are answered from `model.script(supervisor=[...])`."""
    # Learning asks in its own time, and would take the answers meant for another test's subject.
    learning = "" if request.node.get_closest_marker("learning") else "[supervisor.learning]\nenabled = false\n"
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
