"""Holds the agent's frames to the official schema when ACP_SCHEMA names it, and otherwise to the SDK's models."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path

import jsonschema_rs

from octomind_acp.conformance.validator import CALLS, RESULTS, SchemaValidator

SCHEMA = Path(os.environ["ACP_SCHEMA"]) if os.environ.get("ACP_SCHEMA") else None
_SLOW_JUDGE = SchemaValidator(SCHEMA)


class _FastValidator:
    """Passes a valid frame in microseconds, and leaves any other to the slow validator, which explains the fault."""

    def __init__(self, slow):
        self._slow, self._fast = slow, jsonschema_rs.Draft202012Validator(slow.schema)

    def iter_errors(self, instance):
        with suppress(ValueError):  # it cannot take a lone surrogate
            if self._fast.is_valid(instance):
                return []
        return self._slow.iter_errors(instance)


class _FastJudge(SchemaValidator):
    def _validator(self, name):
        return _fast_validator(name)


@cache
def _fast_validator(name):
    return _FastValidator(_SLOW_JUDGE._validator(name))


JUDGE = _FastJudge(None)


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
