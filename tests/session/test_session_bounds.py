"""The session stays small, and opening one loads no more than it needs."""

import subprocess
import sys
from pathlib import Path

import pytest

import octomind_acp


@pytest.mark.parametrize(("module", "most"), [("core/loop.py", 100), ("session/session.py", 300), ("context.py", 300)])
def test_the_central_modules_do_not_grow(module, most):
    lines = (Path(octomind_acp.__file__).parent / module).read_text(encoding="utf-8").splitlines()

    assert len(lines) <= most, "Put new behaviour in a feature, or in a service that the context hands out."


def test_serving_an_editor_loads_no_features_until_a_session_needs_them():
    script = "import sys, octomind_acp.acp.server; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()

    assert "octomind_acp.session.session" in loaded
    assert not {"octomind_acp.session.features", "httpx2"} & set(loaded)
