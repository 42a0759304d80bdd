"""A stdio MCP server that knows nothing of fleet and drives nothing. Its moves last until it is halted.

Its argument is the unit of its speed.
"""

import json
import sys

FASTEST = {"m/s": 2, "mm/s": 2000}


def cart(unit="m/s", **settings) -> dict:
    """Its entry in fleet.yaml."""
    return {"command": sys.executable, "args": [__file__, unit], **settings}


def tools(unit: str) -> list[dict]:
    nothing = {"type": "object", "properties": {}}
    speed = {"type": "number", "maximum": FASTEST[unit], "description": f"Speed in {unit}"}
    return [
        *({"name": name, "inputSchema": nothing} for name in ("roll", "turn", "lift", "tilt", "halt", "jam")),
        {"name": "pace", "inputSchema": {"type": "object", "properties": {"speed": speed}}},
        {"name": "look", "inputSchema": nothing, "annotations": {"readOnlyHint": True}},
    ]


def reply(request: dict, **outcome):
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **outcome}), flush=True)


def text(words: str, is_error=False) -> dict:
    return {"content": [{"type": "text", "text": words}], "isError": is_error}


def main(unit: str):
    moves = []
    for request in filter(lambda it: "id" in it, map(json.loads, sys.stdin)):
        match request["method"], request.get("params", {}).get("name"):
            case "initialize", _:
                about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "cart", "version": "1"}}
                reply(request, result={"protocolVersion": "2025-06-18", **about})
            case "ping", _:
                reply(request, result={})
            case "tools/list", _:
                reply(request, result={"tools": tools(unit)})
            case "tools/call", "roll" | "turn" | "lift" | "tilt":
                moves.append(request)
            case "tools/call", "halt":
                while moves:
                    reply(moves.pop(), result=text("halted"))
                reply(request, result=text("at rest"))
            case "tools/call", "jam":
                reply(request, result=text("The brake is jammed. " * 200, is_error=True))
            case "tools/call", _:
                reply(request, result=text("done"))
            case _:
                reply(request, error={"code": -32601, "message": "no such method"})


if __name__ == "__main__":
    main(sys.argv[1])
