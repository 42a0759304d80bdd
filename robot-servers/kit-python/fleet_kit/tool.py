"""A tool: its definition for clients, and the function behind it."""

import base64
import inspect
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Literal

from pydantic_core import to_jsonable_python

from .failure import Failure, UsageError
from .parameters import Parameters
from .state import plain

Kind = Literal["action", "read", "photo", "stop"]
Json = dict[str, Any]
IMAGE_TYPES = {b"\xff\xd8": "image/jpeg", b"\x89PNG": "image/png"}


@dataclass
class Tool:
    name: str
    kind: Kind
    function: Callable[..., Any]
    description: str
    # The arguments that make a call a stop.
    stop_arguments: Json | None = None
    check: Callable[..., object] | None = None
    example: Json | None = None
    # An adopted server's own schema. That server runs such a tool, unless the call is a stop.
    adopted_schema: Json | None = None

    @cached_property
    def parameters(self) -> Parameters:
        return Parameters(self.name, self.function)

    @property
    def is_read(self) -> bool:
        return self.kind in ("read", "photo")

    def validate(self) -> None:
        """Raises a `UsageError` for a function that cannot be this tool."""
        inner = inspect.unwrap(self.function)
        if inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner):
            raise UsageError(f"{self.name} is a generator; return its result, and use fleet_kit.progress")
        if self.adopted_schema is None or self.stop_arguments is not None:
            required = set(self.parameters.schema.get("required", ()))
            if self.stop_arguments is not None and (missing := required - self.stop_arguments.keys()):
                raise UsageError(f"the stop {self.name} needs {', '.join(missing)}; give that a default")
        if self.check:
            require_callable(self.check, f"the check of {self.name}", *self.parameters.schema["properties"])
        if self.stop_arguments:
            try:
                self.parameters.read(self.stop_arguments)
            except Failure as failure:
                raise UsageError(f"{self.name} does not take the stop_arguments: {failure}") from None

    def is_stop(self, arguments: Mapping[str, Any]) -> bool:
        stop = self.stop_arguments
        return stop is not None and all(name in arguments and arguments[name] == stop[name] for name in stop)

    def bind(self, arguments: Mapping[str, Any]) -> Callable[[], Any]:
        """Judges the arguments, and runs nothing."""
        try:
            values = self.parameters.read(arguments)
            if self.check and self.check(**values) is False:
                raise ValueError(f"{self.name} does not allow these arguments")
        except Exception as error:
            raise Failure.not_sent(str(error) or repr(error)) from None
        return partial(self.function, **values)

    def bind_stop(self, arguments: Mapping[str, Any]) -> Callable[[], Any]:
        """Invalid arguments are ignored, since a mistake must not block a stop."""
        try:
            values = self.parameters.read(arguments)
        except Exception:
            values = self.parameters.read(self.stop_arguments or {})
        return partial(self.function, **values)

    def definition(self, is_simulated: bool, listed: Json | None = None) -> Json:
        """`listed` is what an adopted server says of the tool."""
        listed = listed or {"name": self.name, "inputSchema": self.adopted_schema or self.parameters.schema}
        description = listed.get("description") or self.description
        hints: Json = {"readOnlyHint": self.is_read, "destructiveHint": self.kind == "action"}
        hints |= {"idempotentHint": True} if self.kind == "stop" else {}
        definition = listed | {
            "description": f"{description} Simulated.".lstrip() if is_simulated else description,
            "annotations": {"openWorldHint": False} | (listed.get("annotations") or {}) | hints,
        }
        if self.stop_arguments is not None:
            definition["_meta"] = (listed.get("_meta") or {}) | {"fleet/stop": self.stop_arguments}
            # The kit answers a stop itself, and a client must not refuse that answer for its shape.
            definition.pop("outputSchema", None)
        return definition

    def success(self, value: Any) -> Json:
        if self.kind != "photo":
            value = to_jsonable_python(value, inf_nan_mode="null", bytes_mode="base64", fallback=plain)
            body = value if isinstance(value, dict) else {"result": value}
            result = _structured({"status": "ok"} if value is None else body, is_error=False)
            return result | ({"content": [{"type": "text", "text": value}]} if isinstance(value, str) else {})
        image = bytes(value) if isinstance(value, bytes | bytearray | memoryview) else b""
        for start, mime_type in IMAGE_TYPES.items():
            if image.startswith(start):
                return {
                    "content": [
                        {"type": "image", "data": base64.b64encode(image).decode(), "mimeType": mime_type}
                    ]
                }
        raise Failure(f"{self.name} must return the bytes of a JPEG or a PNG")


def require_callable(function: Callable[..., Any], role: str, *keywords: str) -> None:
    try:
        inspect.signature(function).bind(**dict.fromkeys(keywords))
    except TypeError as error:
        raise UsageError(f"{role} must take {' and '.join(keywords) or 'no arguments'}: {error}") from None


def failed(failure: Failure, is_read: bool = False) -> Json:
    result = _structured({"status": "error", "message": str(failure)}, is_error=True)
    if not is_read and failure.delivery != "refused":
        result["_meta"] = {"fleet/delivery": failure.delivery}
    return result


def _structured(body: Json, *, is_error: bool) -> Json:
    text = json.dumps(body, separators=(",", ":"), ensure_ascii=False)
    return {"content": [{"type": "text", "text": text}], "structuredContent": body, "isError": is_error}
