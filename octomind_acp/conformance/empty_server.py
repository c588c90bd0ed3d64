"""An MCP server with no tools, so that an agent which connects to what the kit lists finds a real one."""

import json
import sys


def serve() -> None:
    for line in sys.stdin.buffer:
        request = json.loads(line)
        if "id" not in request or "method" not in request:
            continue
        results = {
            "initialize": {
                "protocolVersion": (request.get("params") or {}).get("protocolVersion"),
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "conformance", "version": "1"},
            },
            "tools/list": {"tools": []},
            "ping": {},
        }
        result = results.get(request["method"])
        reply = {"error": {"code": -32601, "message": "Method not found"}} if result is None else {"result": result}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)


if __name__ == "__main__":
    serve()
