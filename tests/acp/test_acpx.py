"""A whole turn under acpx, a client that we did not write. ACPX names its command, as in CI."""

import json
import os
import shlex
import subprocess
import sys

import pytest

from harness import call
from harness.processes import OCTOMIND

pytestmark = pytest.mark.skipif("ACPX" not in os.environ, reason="ACPX is not set")


@pytest.mark.parametrize(("policy", "result"), [("--approve-all", "a + b"), ("--deny-all", "a - b")])
def test_read_edit_test(model, project, env, policy, result):
    (source := project / "total.py").write_text("def total(a, b):\n    return a - b\n")
    check = shlex.join([sys.executable, "-c", "import total; print('sum', total.total(2, 3))"])
    edit = call("text_editor", command="str_replace", path="total.py", old_text="a - b", new_text="a + b")
    model.script(call("view", path="total.py"), edit, call("shell", command=check), "Done.")
    command = [os.environ["ACPX"], "--agent", shlex.join([OCTOMIND, "acp"]), "--format", "json", policy]

    done = subprocess.run([*command, "exec", "Fix it"], cwd=project, env=env, capture_output=True, timeout=60)

    frames = [json.loads(line) for line in done.stdout.splitlines()]
    assert {"stopReason": "end_turn"} in [frame.get("result") for frame in frames], done.stderr
    assert result in source.read_text()
    assert ("sum 5" in model.requests[-1].tool_results[-1]) == (policy == "--approve-all")
    assert ("return a - b" in model.requests[-1].tool_results[0]) == (policy == "--approve-all")
