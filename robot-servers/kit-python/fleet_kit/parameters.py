"""A tool's parameters. The type hints give both the schema and the check, so the two cannot disagree."""

import inspect
import json
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from types import SimpleNamespace
from typing import Any, get_type_hints

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema

from .failure import Failure, UsageError

SUPPORTED = "int, float, bool, str, Literal, an Enum, a list, a dict, a dataclass or a pydantic model"
MAX_FAULTS = 3


def between(minimum: float, maximum: float, unit: str = "", description: str = "") -> Any:
    """Bounds a number, as in `speed: Annotated[float, between(0, 0.5, "m/s")]`."""
    if unit:
        description = f"{description.rstrip('.')}, in {unit}" if description else f"In {unit}"
    return Field(ge=minimum, le=maximum, description=description or None)


class _Untitled(GenerateJsonSchema):
    """A title only repeats a name, and costs a model tokens."""

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


class Parameters:
    def __init__(self, tool: str, function: Callable[..., Any]) -> None:
        try:
            signature = inspect.signature(function)
            # The hint of the result is not needed, and may name what is imported only for type checkers.
            given = {
                it.name: it.annotation
                for it in signature.parameters.values()
                if it.annotation is not it.empty
            }
            names = getattr(inspect.unwrap(getattr(function, "func", function)), "__globals__", {})
            hints = get_type_hints(SimpleNamespace(__annotations__=given), names, include_extras=True)
        except Exception as error:
            raise UsageError(f"the type hints of {tool} cannot be read: {error}") from None
        for name, parameter in signature.parameters.items():
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise UsageError(f"{tool} takes {parameter}; give each parameter a name that callers can use")
            if name not in hints:
                raise UsageError(f"the parameter {name} of {tool} has no type hint; use {SUPPORTED}")
        parameters = list(signature.parameters.values())
        try:
            self._adapter, self.schema = _compile(parameters, hints)
        except Exception as error:
            name = next((it.name for it in parameters if not _is_supported(it, hints)), "")
            fault = (
                f"the parameter {name} of {tool} has the unsupported type {hints[name]}" if name else error
            )
            raise UsageError(f"{fault}; use {SUPPORTED}") from None
        for name, schema in self.schema["properties"].items():
            if mistake := _mistake_in_bounds(hints.get(name), schema):
                raise UsageError(f"the parameter {name} of {tool} {mistake}")

    def read(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Gives the function's keyword arguments, or raises a `Failure` that says what is wrong."""
        known = self.schema["properties"]
        for name in arguments.keys() - known.keys():
            takes = " and ".join(known) or "no arguments"
            raise Failure.not_sent(f"unknown argument '{name[:64]}'; this tool takes {takes}")
        given = {
            name: _respell(name, value, known[name])
            for name, value in arguments.items()
            # Models often send null for what they mean to leave out.
            if value is not None or name in self.schema.get("required", ()) or "anyOf" in known[name]
        }
        try:
            return dict(self._adapter.validate_python(given))
        except ValidationError as error:
            faults = [self._explain(fault["loc"], fault["msg"]) for fault in error.errors()[:MAX_FAULTS]]
            raise Failure.not_sent("; ".join(faults)) from None

    def _explain(self, place: tuple[int | str, ...], message: str) -> str:
        schema = self.schema["properties"].get(place[0], {}) if len(place) == 1 else {}
        hints = (
            [f"{schema['minimum']} to {schema['maximum']}"] if {"minimum", "maximum"} <= schema.keys() else []
        )
        hints += [schema["description"]] if "description" in schema else []
        path = ".".join(str(step)[:64] for step in place)
        return f"{path}: {message}" + (f" ({'. '.join(hints)})" if hints else "")


def _compile(parameters: list[inspect.Parameter], hints: dict[str, Any]) -> tuple[TypeAdapter[Any], Any]:
    """pydantic checks arguments only by calling a function, so it gets one that just returns them."""

    def identity(**arguments: Any) -> dict[str, Any]:
        return arguments

    collect: Any = identity
    named = [it.replace(kind=it.KEYWORD_ONLY, annotation=hints[it.name]) for it in parameters]
    collect.__signature__ = inspect.Signature(named)
    collect.__annotations__ = {it.name: it.annotation for it in named}
    adapter: TypeAdapter[Any] = TypeAdapter(collect, config=ConfigDict(allow_inf_nan=False, extra="forbid"))
    return adapter, adapter.json_schema(schema_generator=_Untitled)


def _mistake_in_bounds(hint: Any, schema: Mapping[str, Any]) -> str | None:
    least, most, default = (
        schema.get("minimum", -math.inf),
        schema.get("maximum", math.inf),
        schema.get("default"),
    )
    if any(isinstance(it, tuple | list | range) for it in getattr(hint, "__metadata__", ())):
        return "has bounds that nothing would enforce; write them as between(LEAST, MOST)"
    if "ge" in schema or ("minimum" in schema and schema.get("type") in ("array", "string")):
        return "has bounds but is no number; put between() on the numbers in it"
    if least > most:
        return "has its bounds in the wrong order"
    if isinstance(default, int | float) and not least <= default <= most:
        return "has a default outside its bounds"
    return None


def _is_supported(parameter: inspect.Parameter, hints: dict[str, Any]) -> bool:
    with suppress(Exception):
        return bool(_compile([parameter], hints))
    return False


def _respell(name: str, value: Any, schema: Mapping[str, Any]) -> Any:
    """Reads a list or an object that came as JSON text. pydantic itself reads quoted numbers."""
    kinds = {
        branch.get("type", "object" if "$ref" in branch else None) for branch in schema.get("anyOf", [schema])
    }
    if isinstance(value, bool) and kinds <= {"integer", "number", "null"}:
        raise Failure.not_sent(f"{name} must be a number")
    if isinstance(value, str) and value.lstrip()[:1] in ("[", "{") and kinds <= {"array", "object", "null"}:
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value
