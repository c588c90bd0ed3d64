"""The answer to `initialize`. It is sent before anything else loads, so this module imports next to nothing."""

import json

from octomind_acp.core.version import VERSION


def initialize_result() -> dict[str, object]:
    """Always version 1: a client that asks for a later one decides whether it can go on."""
    return {
        "protocolVersion": 1,
        "agentInfo": {"name": "octomind", "title": "Octomind", "version": VERSION},
        "agentCapabilities": {
            "loadSession": True,
            "promptCapabilities": {"image": True, "audio": True, "embeddedContext": True},
            "sessionCapabilities": {
                **{name: {} for name in ("list", "resume", "close", "delete", "title", "additionalDirectories")},
                "systemPrompt": {"mode": {"override": {}}},
            },
            "_meta": {"octomind.dev": {"commands": True}},
        },
        "authMethods": [],
    }


def answer_early(line: bytes) -> tuple[dict[str, object], bytes] | None:
    """For a plain `initialize` request, its params and the reply. Anything else is left to the full server."""
    try:
        match json.loads(line):
            case {"jsonrpc": "2.0", "method": "initialize", "id": request_id, "params": dict(params)} if (
                type(request_id) in (int, str) and type(params.get("protocolVersion")) is int
            ):
                reply = {"jsonrpc": "2.0", "id": request_id, "result": initialize_result()}
                return params, json.dumps(reply).encode() + b"\n"
    except (ValueError, RecursionError):
        pass
    return None
