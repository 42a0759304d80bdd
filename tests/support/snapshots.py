"""What a later snapshot of the interface no longer offers, of all that an earlier one promised."""

import json
import re
from collections.abc import Iterator

import yaml

LOWER_BOUNDS = ("minimum", "exclusiveMinimum", "minLength", "minItems")
UPPER_BOUNDS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems")
FLAG = re.compile(r"^ +(?:(-\w), )?(--[\w-]+)( \[?<\S+)?", re.MULTILINE)


def losses(name: str, old: str, new: str) -> list[str]:
    """The start of `name` says which kind of snapshot it is."""
    if name.startswith("tools-"):
        return list(tool_losses(yaml.safe_load(old) or {}, yaml.safe_load(new)))
    if name.endswith(".schema.json"):
        roots = json.loads(old), json.loads(new)
        return list(schema_losses(*roots, roots, name))
    facts = help_facts if name.startswith("help-") else shape_facts
    return sorted(set(facts(old)) - set(facts(new)))


def help_facts(text: str) -> Iterator[str]:
    for command, page in re.findall(r"(?ms)^\$ (.*?) --help\n(.*?)(?=^\$ |\Z)", text):
        usage = re.search(r"(?m)^Usage: (.*)", page)[1]
        needed = re.sub(r"\[[^]]*\](\.\.\.)?", "", usage)
        yield f"{command} needs {re.sub('<[^>]*>', '_', ' '.join(needed.split()))}"
        for place in range(len(re.findall(r"(?m)^  [<[]\w+[]>]", page))):
            yield f"{command} takes argument {place + 1}"
        for short, long, value in FLAG.findall(page):
            yield from (f"{command} {flag}{re.sub('<[^>]*>', '_', value)}" for flag in (short, long) if flag)
        for values in re.findall(r"\[possible values: (.*?)\]", page):
            yield from (f"{command} takes {value}" for value in values.split(", "))
        yield from (f"{command} reads {variable}" for variable in re.findall(r"\[env: (\w+)", page))


def shape_facts(text: str) -> Iterator[str]:
    for title, lines in re.findall(r"(?m)^(\S.*)\n((?:  .*\n)*)", text):
        for path, types in re.findall(r"  (.*): (.*)", lines):
            yield f"{title}: {path.removesuffix('[]')}"
            yield from (f"{title}: {path} as {kind}" for kind in types.split(" | ") if kind != "empty here")


def tool_losses(old: dict, new: dict) -> Iterator[str]:
    for server, tools in old.items():
        for name, was in tools.items():
            if not (now := new.get(server, {}).get(name)):
                yield f"{name} is gone"
                continue
            roots = was["inputSchema"], now["inputSchema"]
            yield from schema_losses(*roots, roots, name)
            reads = [it.get("annotations", {}).get("readOnlyHint", False) for it in (was, now)]
            if reads == [True, False]:
                yield f"{name} is no longer a read"
            for key, value in was.get("_meta", {}).items():
                if now.get("_meta", {}).get(key) != value:
                    yield f"{name} has lost {key}"


def alternatives(schema: dict | bool, root: dict) -> list[dict]:
    """One schema for each type that it allows, but for null, which any optional parameter takes."""
    schema = schema if isinstance(schema, dict) else {}
    if "$ref" in schema:
        _, folder, name = schema["$ref"].split("/")
        return alternatives(root[folder][name], root)
    if options := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
        return [each for option in options for each in alternatives(option, root)]
    if "const" in schema:
        schema = schema | {"enum": [schema["const"]]}
    kinds = schema["type"] if isinstance(schema.get("type"), list) else [schema.get("type")]
    return [schema | {"type": kind} for kind in kinds if kind != "null"]


def schema_losses(old: dict, new: dict, roots: tuple[dict, dict], path: str) -> Iterator[str]:
    for was in alternatives(old, roots[0]):
        kin = [now for now in alternatives(new, roots[1]) if now["type"] in (was["type"], None)]
        lacks = [list(narrowings(was, now, roots, path)) for now in kin]
        yield from min(lacks, key=len, default=[f"{path} takes no {was['type']}"])


def narrowings(was: dict, now: dict, roots: tuple[dict, dict], path: str) -> Iterator[str]:
    yield from (
        f"{path} needs {key}" for key in now.get("required", []) if key not in was.get("required", [])
    )
    if "enum" in now:
        lost = [it for it in was.get("enum", ["other values"]) if it is not None and it not in now["enum"]]
        yield from (f"{path} refuses {value}" for value in lost)
    for bounds, wider in ((LOWER_BOUNDS, min), (UPPER_BOUNDS, max)):
        for bound in bounds:
            if bound in now and (bound not in was or wider(was[bound], now[bound]) != now[bound]):
                yield f"{path} has a narrower {bound}"
    if was.get("default") not in (None, {}, now.get("default")):
        yield f"{path} has another default"
    for key, member in was.get("properties", {}).items():
        if key in now.get("properties", {}):
            yield from schema_losses(member, now["properties"][key], roots, f"{path}.{key}")
        else:
            yield f"{path}.{key} is gone"
    for key in ("items", "additionalProperties"):
        if isinstance(was.get(key), dict):
            yield from schema_losses(was[key], now.get(key, {}), roots, f"{path}[]")
