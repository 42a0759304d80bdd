"""The forms that the console builds from tools' schemas."""

import json

import pytest
from playwright.sync_api import expect

from console.mirror import mirror
from console.page import form, open_by_link, press
from harness import running, simulator

NUMBER, TEXT = {"type": "number"}, {"type": "string"}


def members(*required: str, **properties: object) -> dict:
    return {"type": "object", "properties": properties, "required": required}


def listing(items: object, **rules: object) -> dict:
    return {"type": "array", "items": items, **rules}


def ref(name: str) -> dict:
    return {"$ref": f"#/$defs/{name}"}


DEFINITIONS = {
    "Point": members("x_m", "y_m", x_m=NUMBER, y_m=NUMBER),
    "Pose": members("at", at=ref("Point"), yaw_deg=NUMBER),
    "Force": NUMBER | {"unit": "N"},
    "Tree": members("name", name=TEXT, twin=ref("Tree"), children=listing(ref("Tree"))),
    "Loop": ref("Loop"),
}
# Each has a schema, a value that breaks it, what the page then says, and a value that meets it.
CHECKS = {
    "range": (NUMBER | {"minimum": 1, "maximum": 9}, "9.5", "1 to 9", 9),
    "least": (NUMBER | {"minimum": 0}, "-1", "at least 0", 0),
    "above": (NUMBER | {"exclusiveMinimum": 0}, "0", "above 0", 0.001),
    "below": (NUMBER | {"exclusiveMaximum": 5}, "5", "below 5", 4.5),
    "multiple": (NUMBER | {"multipleOf": 0.1}, "0.35", "a multiple of 0.1", 0.3),
    "whole": ({"type": "integer"}, "1.5", "valid value", 2**53 + 1),
    "short": (TEXT | {"maxLength": 2}, "abc", "at most 2 characters", "🙂🙂"),
    "long": (TEXT | {"minLength": 2}, "🙂", "at least 2 characters", "ab"),
    "pattern": (TEXT | {"pattern": "^[A-Z]\\d+$"}, "a1", "like ^[A-Z]\\d+$", "A12"),
    "both": ({"allOf": [TEXT | {"maxLength": 2}, {"maxLength": 9}]}, "abc", "at most 2 characters", "ab"),
    "free": ({"type": "object"}, "[1]", "a JSON object", {"a": 1}),
    "either": ({"anyOf": [NUMBER, TEXT]}, "word", "Write JSON", 7),
}
MALFORMED = {
    "nowhere": ref("Missing"),
    "elsewhere": {"$ref": "other.json"},
    "loop": ref("Loop"),
    "percent": {"$ref": "#/%"},
    "variants": {"anyOf": 5, "allOf": "x"},
    "anything": True,
}
SCHEMAS = {
    "nested": members("goal", goal=ref("Pose"), via={"anyOf": [ref("Point"), {"type": "null"}]}),
    "route": members(
        "stops",
        stops=listing(ref("Point"), minItems=2, maxItems=3, uniqueItems=True),
        detour=members("gates", gates=listing(TEXT, minItems=1)),
    ),
    "units": members(
        speed_mm_s=NUMBER,
        torque_n_m=NUMBER,
        grips=listing(ref("Force")),
        size_cm={"type": "array", "prefixItems": [NUMBER, NUMBER]},
        pair=listing([TEXT, {"type": "boolean"}]),
    ),
    "tree": members("root", root=ref("Tree")),
    "checks": members(**{name: schema for name, (schema, *_) in CHECKS.items()}),
    "merged": {
        "type": "object",
        "allOf": [members(n=NUMBER | {"maximum": 3}), members("n", n={"minimum": 1})],
    },
    "malformed": members(**MALFORMED, sound=NUMBER | {"multipleOf": 0}),
    "backtracking": members(word=TEXT | {"pattern": "^(a+)+$"}),
}


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("forms")
    tools = {name: schema | {"$defs": DEFINITIONS} for name, schema in SCHEMAS.items()}
    limits = {"tello_move": {"distance": {"maximum": 50}, "direction": {"enum": ["left", "right"]}}}
    robots = {
        "arm": mirror(folder / "arm.json", tools)
        | {"argument_limits": {"nested": {"goal.at.x_m": {"maximum": 5}}}},
        "drone": simulator("tello") | {"argument_limits": limits},
    }
    with running(folder, robots) as fleet:
        yield fleet


@pytest.fixture
def form_of(page, fleet):
    open_by_link(page, fleet)
    return lambda tool, robot="arm": form(page, robot, tool)


def field(within, name: str):
    return within.get_by_label(name, exact=True)


def fill(within, **values: object):
    for name, value in values.items():
        field(within, name).fill(str(value))


def sent(tool) -> object:
    """Calls the tool, and gives the arguments that reached it."""
    result = tool.get_by_role("status").locator("pre")
    result.evaluate_all("all => all.forEach((it) => it.remove())")
    press(tool, "Call")
    return json.loads(result.inner_text())


def complaints(tool) -> list[str]:
    press(tool, "Call")
    return tool.locator(":is(input, select, textarea):invalid").evaluate_all(
        "all => all.map((it) => it.validationMessage)"
    )


def test_nested_objects_get_fields_and_an_optional_one_binds_once_it_is_begun(form_of):
    tool = form_of("nested")
    assert len(complaints(tool)) == 2
    fill(field(tool, "goal"), x_m=6, y_m=-2.5)
    assert complaints(tool) == ["It must be at most 5."]
    fill(field(tool, "goal"), x_m=1)
    goal = {"at": {"x_m": 1, "y_m": -2.5}}
    assert sent(tool) == {"goal": goal}
    fill(field(tool, "via"), x_m=0)
    assert len(complaints(tool)) == 1
    fill(field(tool, "via"), y_m=3)
    assert sent(tool) == {"goal": goal, "via": {"x_m": 0, "y_m": 3}}


def test_a_list_grows_and_shrinks_within_its_bounds(form_of):
    tool = form_of("route")
    for row in ("stops 1", "stops 2"):
        fill(field(tool, row), x_m=1, y_m=1)
    assert complaints(tool) == ["No two may be the same."]
    press(tool, "Remove stops 1")
    assert complaints(tool) == ["Give at least 2."]
    for number in (3, 4):
        press(tool, "Add to stops")
        expect(field(field(tool, f"stops {number}"), "x_m")).to_be_focused()
        fill(field(tool, f"stops {number}"), x_m=number, y_m=0)
    expect(field(tool, "Add to stops")).to_be_disabled()
    stops = [{"x_m": 1, "y_m": 1}, {"x_m": 3, "y_m": 0}, {"x_m": 4, "y_m": 0}]
    assert sent(tool) == {"stops": stops}
    field(tool, "gates 1").fill("north")
    assert sent(tool) == {"stops": stops, "detour": {"gates": ["north"]}}


def test_numbers_show_their_units_also_in_lists_and_tuples(form_of):
    tool = form_of("units")
    press(tool, "Add to grips")
    notes = {
        "speed_mm_s": "in mm/s, optional",
        "torque_n_m": "optional",
        "grips 1": "in N, required",
        "size_cm 2": "in cm, required",
    }
    for name, note in notes.items():
        expect(field(tool, name).locator("..").locator(".heading span")).to_have_text(note)
    fill(tool, **{"grips 1": 4, "size_cm 1": 2, "pair 1": "on"})
    assert len(complaints(tool)) == 2
    field(tool, "size_cm 2").fill("3")
    field(tool, "pair 2").select_option("false")
    assert sent(tool) == {"grips": [4], "size_cm": [2, 3], "pair": ["on", False]}


def test_a_schema_that_refers_to_itself_gets_fields_and_then_json(form_of):
    tool = form_of("tree")
    field(tool, "name").first.fill("trunk")
    field(tool, "Add to children").last.click()
    field(field(tool, "children 1"), "name").first.fill("branch")
    expect(tool.get_by_role("textbox", name="twin").first).to_have_js_property("type", "textarea")
    assert sent(tool) == {"root": {"name": "trunk", "children": [{"name": "branch"}]}}


def test_each_kind_of_rule_refuses_a_wrong_value_and_passes_a_right_one(form_of):
    tool = form_of("checks")
    fill(tool, **{name: wrong for name, (_, wrong, _, _) in CHECKS.items()})
    for complaint, (_, _, words, _) in zip(complaints(tool), CHECKS.values(), strict=True):
        assert words in complaint
    expect(tool.get_by_role("status", include_hidden=True)).to_be_empty()
    right = {name: value for name, (*_, value) in CHECKS.items()}
    fill(tool, **right | {"free": json.dumps(right["free"])})
    assert sent(tool) == right


def test_a_field_that_two_schemas_describe_must_meet_both(form_of):
    tool = form_of("merged")
    fill(tool, n=4)
    assert complaints(tool) == ["It must be 1 to 3."]


def test_only_the_malformed_parts_of_a_schema_are_typed_as_json(form_of):
    tool = form_of("malformed")
    expect(tool.locator("textarea")).to_have_count(len(MALFORMED))
    fill(tool, sound=2, loop="[1]")
    assert sent(tool) == {"loop": [1], "sound": 2}


def test_a_pattern_that_backtracks_is_left_to_the_robot(form_of):
    tool, word = form_of("backtracking"), "a" * 60 + "!"
    fill(tool, word=word)
    assert sent(tool) == {"word": word}


def test_a_form_keeps_to_the_limits_of_the_fleet(form_of):
    tool = form_of("tello_move", "drone")
    expect(field(tool, "direction").locator("option")).to_have_text(["Choose…", "left", "right"])
    field(tool, "direction").select_option("left")
    fill(tool, distance=51)
    assert complaints(tool) == ["It must be 20 to 50."]
