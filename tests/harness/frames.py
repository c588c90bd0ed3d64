"""Judges the agent's frames by the official SDK's models and, when ACP_SCHEMA names it, by the official schema."""

import json
import os
from functools import cache
from pathlib import Path

import acp.schema
import jsonschema

_TYPES = {
    "initialize": "InitializeResponse",
    "session/new": "NewSessionResponse",
    "session/load": "LoadSessionResponse",
    "session/prompt": "PromptResponse",
    "session/resume": "ResumeSessionResponse",
    "session/list": "ListSessionsResponse",
    "session/close": "CloseSessionResponse",
    "session/delete": "DeleteSessionResponse",
    "session/set_title": "SetSessionTitleResponse",
    "session/set_mode": "SetSessionModeResponse",
    "session/set_config_option": "SetSessionConfigOptionResponse",
    "authenticate": "AuthenticateResponse",
    "logout": "LogoutResponse",
    "auth/status": "AuthStatusResponse",
    "auth/status_update": "AuthStatusUpdateNotification",
    "elicitation/create": "CreateElicitationRequest",
    "$/cancel_request": "CancelRequestNotification",
    "session/update": "SessionNotification",
    "session/request_permission": "RequestPermissionRequest",
    "fs/read_text_file": "ReadTextFileRequest",
    "fs/write_text_file": "WriteTextFileRequest",
}


@cache
def _validator(name):
    if path := os.environ.get("ACP_SCHEMA"):
        schema = {"$defs": json.loads(Path(path).read_text("utf-8"))["$defs"], "$ref": f"#/$defs/{name}"}
    else:
        schema = getattr(acp.schema, name).model_json_schema()
    return jsonschema.Draft202012Validator(schema)


def check_frames(frames):
    """`frames` are (sender, message) in order."""
    methods, announced = {}, set()
    for sender, frame in frames:
        if sender == "editor":
            if "method" in frame:
                methods[frame.get("id")] = frame["method"]
            continue
        assert frame["jsonrpc"] == "2.0"
        if "error" in frame:
            _validator("Error").validate(frame["error"])
        elif "result" in frame and methods[frame["id"]].startswith("_"):
            continue
        elif "result" in frame:
            _validator(_TYPES[methods[frame["id"]]]).validate(frame["result"])
        else:
            _validator(_TYPES[frame["method"]]).validate(frame["params"])
            update = frame["params"].get("update", {})
            if update.get("sessionUpdate") == "tool_call":
                announced.add(update["toolCallId"])
            if "toolCallId" in (about := frame["params"].get("toolCall", update)):
                assert about["toolCallId"] in announced, frame
