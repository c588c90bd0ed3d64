"""Holds the agent's frames to the official schema when ACP_SCHEMA names it, and otherwise to the SDK's models."""

import os
from pathlib import Path

from octomind_acp.conformance.judge import CALLS, RESULTS, Judge

SCHEMA = Path(os.environ["ACP_SCHEMA"]) if os.environ.get("ACP_SCHEMA") else None
JUDGE = Judge(SCHEMA)


def check_frames(frames):
    """`frames` are (sender, message) in order."""
    methods, announced = {}, set()
    for sender, frame in frames:
        if sender == "editor":
            if "method" in frame:
                methods[frame.get("id")] = frame["method"]
            continue
        assert frame["jsonrpc"] == "2.0"
        asked = methods[frame["id"]] if "result" in frame else None
        assert "error" in frame or asked in RESULTS or str(asked).startswith("_") or frame["method"] in CALLS
        assert (problem := JUDGE.problem(frame, asked)) is None, (problem, frame)
        # Stricter than the kit, for which a permission request may introduce a call.
        params = frame.get("params", {})
        update = params.get("update", {})
        if update.get("sessionUpdate") == "tool_call":
            announced.add(update["toolCallId"])
        if "toolCallId" in (about := params.get("toolCall", update)):
            assert about["toolCallId"] in announced, frame
