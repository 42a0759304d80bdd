"""A stdio MCP server whose tools and state are those in a JSON file. Each tool returns its arguments."""

import json
import sys
from pathlib import Path

STATE = "mirror://state"


def mirror(file: Path, tools: dict[str, dict] | None = None, state: dict | None = None) -> dict:
    """Sets its tools' schemas and its state, also while it runs, and gives its entry in fleet.yaml."""
    draft = file.with_suffix(".draft")
    draft.write_text(json.dumps({"tools": tools or {}, "state": state or {}}))
    draft.replace(file)
    return {"command": [sys.executable, "-I", "-S", __file__, str(file)]}


def answer(method: str, params: dict) -> dict | None:
    given = json.loads(Path(sys.argv[1]).read_text())
    return {
        "initialize": {
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {}, "resources": {}},
            "serverInfo": {"name": "mirror", "version": "1"},
        },
        "ping": {},
        "tools/list": {"tools": [{"name": name, "inputSchema": it} for name, it in given["tools"].items()]},
        "tools/call": {"content": [{"type": "text", "text": json.dumps(params.get("arguments"))}]},
        "resources/list": {"resources": [{"name": "state", "uri": STATE}]},
        "resources/read": {"contents": [{"uri": STATE, "text": json.dumps(given["state"])}]},
    }.get(method)


def main() -> None:
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            result = answer(request["method"], request.get("params") or {})
            error = {"code": -32601, "message": "no such method"}
            reply = {"error": error} if result is None else {"result": result}
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)


if __name__ == "__main__":
    main()
