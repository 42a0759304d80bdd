"""A stdio MCP server that knows nothing of fleet, and appends each command to the file in its argument.

A move sets it moving until a halt, which fails while there is a file of that name with `.jammed` added.
Times are those of `time.monotonic`, which all test hosts share.
"""

import json
import os
import sys
import threading
import time

ANY = {"type": "object", "properties": {name: {} for name in ("tag", "seconds", "bytes", "times", "padding")}}
READ_ONLY = {"readOnlyHint": True}
TOOLS = [
    {"name": "move", "inputSchema": ANY},
    {"name": "lift", "inputSchema": ANY},
    {"name": "halt", "inputSchema": ANY, "_meta": {"fleet/stop": {}}},
    {"name": "get_caller", "inputSchema": ANY, "annotations": READ_ONLY},
    {"name": "report", "inputSchema": ANY, "annotations": READ_ONLY},
    {"name": "get_photo", "inputSchema": ANY, "annotations": READ_ONLY},
]
RESULTS = {
    "initialize": {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "recorder", "version": "1"},
    },
    "ping": {},
    "tools/list": {"tools": TOOLS},
}
RECORD = os.open(sys.argv[1], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
OUTPUT = threading.Lock()


def record(word: str, tag: object = None) -> None:
    os.write(RECORD, f"{json.dumps([time.monotonic(), word, tag])}\n".encode())


def write(**message: object) -> None:
    line = json.dumps({"jsonrpc": "2.0", **message})
    with OUTPUT:
        print(line, flush=True)


def call(id: object, params: dict) -> None:
    name, arguments = params["name"], params.get("arguments", {})
    content = {"type": "text", "text": "done"}
    if name == "get_caller":
        content["text"] = params["_meta"]["fleet/caller"]["name"]
    elif name == "get_photo":
        content = {"type": "image", "mimeType": "image/jpeg", "data": "A" * arguments["bytes"]}
    elif name == "report":
        for count in range(arguments["times"]):
            progress = {"progressToken": id, "progress": count, "message": "x" * arguments["bytes"]}
            write(method="notifications/progress", params=progress)
    if name == "halt" and os.path.exists(f"{sys.argv[1]}.jammed"):
        name = "jam"
    if name != "get_caller":
        record(name, arguments.get("tag"))
    reply = {"id": id, "result": {"content": [content], "isError": name == "jam"}}
    if seconds := arguments.get("seconds"):
        timer = threading.Timer(seconds, write, kwargs=reply)
        timer.daemon = True
        timer.start()
    else:
        write(**reply)


def main() -> None:
    for request in map(json.loads, sys.stdin):
        method = request["method"]
        if method == "notifications/cancelled":
            record("cancelled")
        elif method == "tools/call":
            call(request["id"], request["params"])
        elif method in RESULTS:
            write(id=request["id"], result=RESULTS[method])
        elif "id" in request:
            write(id=request["id"], error={"code": -32601, "message": "no such method"})


if __name__ == "__main__":
    main()
