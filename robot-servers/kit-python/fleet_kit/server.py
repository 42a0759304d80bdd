"""Stands between the client and the MCP SDK.

The SDK shakes hands, lists and serves resources. Tool calls and cancellations are taken out ahead of it, in
the order of their arrival: an SDK starts each in a task of its own, and a stop must wait for no task or loop.
"""

import json
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

from .calls import Call, in_thread, is_done
from .device import Device
from .failure import Failure
from .guard import Guard
from .logs import log
from .manifest import Manifest
from .runner import Runner
from .stdio import Stdio
from .tool import Json, Tool, failed

# Each open call has a thread. Stops are never refused.
MAX_OPEN_CALLS = 256
VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
SUBSCRIPTION_KEY = "io.modelcontextprotocol/subscriptionId"

Id = int | str


class Server:
    def __init__(
        self, manifest: Manifest, stdio: Stdio, guard: Guard, runner: Runner, device: Device
    ) -> None:
        self._manifest, self._stdio = manifest, stdio
        self._guard, self._runner, self._device = guard, runner, device
        self._open: dict[Id, Call] = {}
        # What takes the SDK's answer to each request, in place of the client.
        self._takers: dict[Id, Callable[[Json], None]] = {}
        # The `_meta` of a notification for each subscriber to the state. A session's has the key `None`.
        self._subscribers: dict[Id | None, Json] = {}

    def from_client(self, line: bytes) -> None:
        message = _parse(line)
        params = _object(message.get("params"))
        match message:
            case {"method": "tools/call", "id": int(id) | str(id)}:
                return self._call(id, params, line)
            case {"method": "tools/call"}:
                return log("skipped a tools/call with no id")
            case {"method": "fleet/check", "id": int(id) | str(id)} if self._manifest.can_check:
                in_thread(self._check, id, params)
                return
            case {"method": "notifications/cancelled", "params": {"requestId": int(id) | str(id)}}:
                self._subscribers.pop(id, None)
                if call := self._open.pop(id, None):
                    return self._guard.cancel(call)
                # The SDK would then not answer, and only its answer shows that the action has returned.
                if id in self._takers:
                    return
            case {"method": "resources/subscribe" | "resources/unsubscribe" as method, "id": id} if (
                params.get("uri") == self._manifest.state_uri
            ):
                self._subscribers.pop(None, None)
                self._subscribers |= {None: {}} if method == "resources/subscribe" else {}
                return self._answer(id, params, {})
            case {"method": "initialize" | "server/discover", "id": int(id) | str(id)}:
                self._takers[id] = partial(self._amend, self._manifest.amend_greeting)
            case {"method": "tools/list", "id": int(id) | str(id)}:
                self._takers[id] = partial(self._amend, self._manifest.amend_tools)
        self._stdio.to_sdk(line)

    def from_sdk(self, line: bytes) -> None:
        message = _parse(line)
        match message:
            case {"method": "notifications/subscriptions/acknowledged", "params": {"_meta": meta} as params}:
                self._stdio.send(message)
                if self._manifest.state_uri in params["notifications"].get("resourceSubscriptions", ()):
                    self._subscribers[meta[SUBSCRIPTION_KEY]] = {"_meta": meta}
            case {"jsonrpc": _, "method": _}:
                self._stdio.send(message)
            case {"jsonrpc": _, "id": int(id) | str(id)} if id in self._takers:
                self._takers.pop(id)(message)
            case {"jsonrpc": _}:
                self._stdio.send(message)
            case _:
                log(line.decode(errors="replace"))

    def notify_state(self) -> None:
        for meta in self._subscribers.copy().values():
            params = {"uri": self._manifest.state_uri} | meta
            self._stdio.send({"method": "notifications/resources/updated", "params": params})

    def wait_for_sdk(self, timeout: float) -> None:
        """Returns when the SDK answers, which shows that an adopted server has entered its lifespan."""
        is_done(self._ask_sdk("fleet", b'{"jsonrpc":"2.0","id":"fleet","method":"ping"}\n'), timeout)

    def _call(self, id: Id, params: Json, line: bytes) -> None:
        arguments, meta = _object(params.get("arguments")), _object(params.get("_meta"))
        try:
            tool = self._manifest.find(params.get("name"))
        except Failure as failure:
            return self._answer(id, params, failed(failure))
        if tool.is_stop(arguments):
            stop = self._guard.stop(tool.bind_stop(arguments))
            log(f"{tool.name}: started")
            return stop.add_done_callback(
                lambda _: self._answer(id, params, _result(tool, stop, tool.success))
            )
        if tool.is_read and tool.adopted_schema is not None:
            return self._stdio.to_sdk(line)
        if (
            len(self._open) >= MAX_OPEN_CALLS
            or id in self._open
            or params.get("arguments") not in (None, arguments)
        ):
            why = (
                f"a call needs an id of its own and an object of arguments, and {MAX_OPEN_CALLS} may be open"
            )
            return self._answer(id, params, failed(Failure.not_sent(why), tool.is_read))
        token = meta.get("progressToken")
        call = self._open[id] = Call(
            tool.name, None if token is None else partial(self._send_progress, token)
        )
        convert = tool.success if tool.adopted_schema is None else dict

        def answer(outcome: Future[Any]) -> None:
            # A call that the client has cancelled gets no answer.
            if self._open.get(id) is call:
                self._open.pop(id, None)
                self._answer(id, params, _result(tool, outcome, convert))

        call.outcome.add_done_callback(answer)
        if tool.is_read:
            in_thread(self._read, tool, arguments, call)
        elif tool.adopted_schema is None:
            self._guard.act(call, meta, lambda: partial(self._act, tool.bind(arguments), arguments, call))
        else:
            self._guard.act(call, meta, lambda: partial(self._forward, id, line, arguments, call))

    def _read(self, tool: Tool, arguments: Json, call: Call) -> None:
        try:
            function = tool.bind(arguments)
            # Opening a port can reset a device that another process drives.
            if self._manifest.has_connection:
                self._device.claim()
            self._device.open()
            call.succeed(self._runner.run(function, call))
        except Failure as failure:
            call.fail(failure)

    def _act(self, function: Callable[[], Any], arguments: Json, call: Call) -> Any:
        _log_start(call, arguments)
        return self._runner.run(function, call)

    def _forward(self, id: Id, line: bytes, arguments: Json, call: Call) -> Any:
        _log_start(call, arguments)
        answer = self._ask_sdk(id, line).result()
        result = answer.get("result", {"isError": True, "content": [{"text": str(answer.get("error"))}]})
        if not result.get("isError"):
            return result
        text = " ".join(block.get("text", "") for block in result.get("content", ()))
        raise call.failure or Failure(text, "unknown" if call.has_begun else "not_sent")

    def _check(self, id: Id, params: Json) -> None:
        try:
            tool, arguments = self._manifest.find(params.get("name")), _object(params.get("arguments"))
            if not tool.is_stop(arguments):
                tool.bind(arguments)
        except Failure as failure:
            return self._answer(id, params, {"ok": False, "message": str(failure)})
        self._answer(id, params, {"ok": True})

    def _ask_sdk(self, id: Id, line: bytes) -> Future[Json]:
        answer: Future[Json] = Future()
        self._takers[id] = answer.set_result
        self._stdio.to_sdk(line)
        return answer

    def _amend(self, amend: Callable[[Json], None], answer: Json) -> None:
        if "result" in answer:
            amend(answer["result"])
        self._stdio.send(answer)

    def _answer(self, id: object, params: Json, result: Json) -> None:
        is_stateless = VERSION_KEY in _object(params.get("_meta"))
        self._stdio.send({"id": id, "result": ({"resultType": "complete"} if is_stateless else {}) | result})

    def _send_progress(self, token: object, done: float, total: float, message: str) -> None:
        params = {
            "progressToken": token,
            "progress": float(done),
            "total": float(total),
            "message": str(message),
        }
        self._stdio.send({"method": "notifications/progress", "params": params})


def _result(tool: Tool, outcome: Future[Any], convert: Callable[[Any], Json]) -> Json:
    try:
        result = convert(outcome.result())
    except Exception as error:
        failure = error if isinstance(error, Failure) else Failure.unknown(f"its result is not JSON: {error}")
        log(f"{tool.name}: failed: {failure}")
        return failed(failure, tool.is_read)
    if not tool.is_read:
        log(f"{tool.name}: ok")
    return result


def _log_start(call: Call, arguments: Json) -> None:
    log(f"{call.tool} {json.dumps(arguments, separators=(',', ':'))[:500]}: started")


def _parse(line: bytes) -> Json:
    try:
        return _object(json.loads(line))
    except (ValueError, RecursionError):
        return {}


def _object(value: object) -> Json:
    return value if isinstance(value, dict) else {}
