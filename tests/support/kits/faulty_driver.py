"""A driver written from docs/robot-protocol.md alone, which breaks the guarantee that its argument names.

Its simulated motor runs until it is told to stop. With `--real` it claims to be a real robot.
"""

import fcntl
import json
import os
import signal
import socket
import sys
import threading
import time

FAULT = sys.argv[1]
METADATA = {"simulated": "--real" not in sys.argv, "capabilities": ["lifeline"], "rest_timeout_ms": 3000}
SCHEMA = {"type": "object", "properties": {}}
TOOLS = [
    {"name": "go", "inputSchema": SCHEMA},
    {"name": "halt", "inputSchema": SCHEMA, "_meta": {"fleet/stop": {}}},
]
SECONDS = 2

changed = threading.Condition()
# The ids of the calls that have begun and not ended, and of all that are open.
running, open_calls = set(), []
motor = {"moving": False}
latch = {"count": 0, "holds": False}


def say(message: dict) -> None:
    os.write(1, json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")


def answer(id: int, delivery: str | None = None) -> None:
    failure = {"isError": True, "_meta": {"fleet/delivery": delivery}} if delivery else {}
    say({"id": id, "result": {"content": [], **failure}})


def interrupt(ids: list, stops_motor: bool) -> None:
    with changed:
        for id in [id for id in ids if id in open_calls]:
            answer(id, "unknown" if id in running else "not_sent")
            open_calls.remove(id)
            if id in running and stops_motor:
                motor["moving"] = False
            running.discard(id)
        changed.notify_all()


def may_begin(meta: dict) -> bool:
    is_late = time.time() * 1000 > meta.get("fleet/deadline", float("inf")) and FAULT != "a late deadline"
    is_stale = meta.get("fleet/estops", latch["count"]) < latch["count"] and FAULT != "stale action"
    is_held = latch["holds"] and FAULT != "no latch"
    return not (is_late or is_stale or is_held) and (has_device or FAULT == "a second driver")


def go(id: int, meta: dict) -> None:
    with changed:
        changed.wait_for(
            lambda: id not in open_calls or id == open_calls[0] or FAULT == "two actions at once"
        )
        if id not in open_calls or not may_begin(meta):
            return interrupt([id], stops_motor=False)
        running.add(id)
        motor["moving"] = True
        if not changed.wait_for(lambda: id not in running, SECONDS):
            running.remove(id)
            open_calls.remove(id)
            motor["moving"] = bool(running)
            answer(id)
            changed.notify_all()


def leave(reason: str) -> None:
    with changed:
        if FAULT == "finishes first" and reason == "SIGHUP":
            os.close(1)
            os.open(os.devnull, os.O_WRONLY)
            changed.wait_for(lambda: not running)
        interrupt(list(open_calls), stops_motor=reason != FAULT)
        os.write(2, f"last state: {json.dumps(motor)}\n".encode())
        os._exit(0)


def hear_lifeline() -> None:
    link = socket.socket(socket.AF_UNIX)
    link.connect(os.environ["FLEET_LIFELINE"])

    def report(message: object) -> None:
        link.sendall(json.dumps(message).encode() + b"\n")

    report({"hello": {"token": os.environ["FLEET_LIFELINE_TOKEN"]}})
    for order in map(json.loads, link.makefile()):
        [(kind, detail)] = order.items()
        latch.update(
            count=detail["count"], holds=kind == "estop" or (FAULT == "no resume" and latch["holds"])
        )
        if kind == "estop":
            report("heard")
            interrupt(list(open_calls), stops_motor=FAULT != "e-stop")
            report({"halted": {"count": detail["count"], "failure": None}})
    leave("a lost lifeline")


def serve(request: dict) -> None:
    id, params = request.get("id"), request.get("params", {})
    match request["method"], params.get("name"):
        case "initialize", _:
            capabilities = {"tools": {}, "resources": {}, "experimental": {"fleet/robot": METADATA}}
            say(
                {
                    "id": id,
                    "result": {"protocolVersion": params["protocolVersion"], "capabilities": capabilities},
                }
            )
        case "resources/list", _:
            say({"id": id, "result": {"resources": [{"name": "state", "uri": "motor://state"}]}})
        case "resources/read", _:
            state = {} if FAULT == "no state" else motor
            say({"id": id, "result": {"contents": [{"uri": params["uri"], "text": json.dumps(state)}]}})
        case "tools/call", "go":
            open_calls.append(id)
            threading.Thread(target=go, args=[id, params.get("_meta", {})]).start()
        case "tools/call", "halt" if FAULT == "strict stop" and params["arguments"]:
            answer(id, "not_sent")
        case "tools/call", "halt":
            interrupt(list(open_calls), stops_motor=FAULT != "a stop during an action")
            answer(id)
        case "notifications/cancelled", _:
            interrupt([params["requestId"]], stops_motor=FAULT != "cancel")


def take_device() -> bool:
    folder = f"/tmp/fleet-devices-{os.geteuid()}"
    os.makedirs(folder, 0o700, exist_ok=True)
    lock = os.open(f"{folder}/{os.environ['FLEET_SIMULATED_DEVICE'].replace('-', '_')}.lock", os.O_CREAT)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


if "--describe" in sys.argv:
    print(json.dumps({"metadata": METADATA, "tools": TOOLS}))
    sys.exit()

has_device = take_device()
for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
    signal.signal(number, lambda number, _: leave(signal.Signals(number).name))
threading.Thread(target=hear_lifeline).start()
for line in sys.stdin:
    serve(json.loads(line))
leave("end of input")
