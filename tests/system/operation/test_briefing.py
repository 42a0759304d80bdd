"""What a model is told at `/mcp`, and the forms in which it may answer."""

import json

import pytest
import yaml

from access.web import call, rpc
from harness import running, simulator
from peers import ROOT

# Three quarters of the first release's list, for the tools that it had.
MAX_LIST_BYTES = 16_400
FOR_PLACES = ("base_", "fleet_go_to", "fleet_get_overview", "site_find_place", "site_mark_place")
MAX_BYTES_FOR_PLACES = 4_400
MAX_BYTES_FOR_MISSIONS = 1_600


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    robots = {
        "t1": simulator("tello", "--sim-speed", "20", "--ceiling", "150", "--radius", "120"),
        "rover": simulator("fakerover"),
        "site": {"command": "site-mcp", "args": ["--db", "site.db", "--example"]},
    }
    with running(tmp_path_factory.mktemp("briefing"), robots) as fleet:
        fleet.key, fleet.admin = fleet.add_key("ann"), fleet.add_key("root", "admin")
        fleet.combined = f"{fleet.status()['url']}/mcp"
        yield fleet


def tools_of(url: str, key: str | None) -> dict[str, dict]:
    return {tool["name"]: tool for tool in rpc(url, key).json()["result"]["tools"]}


def types_in(schema) -> list:
    if isinstance(schema, dict):
        inner = [*schema.get("properties", {}).values(), schema.get("items")]
        return [schema.get("type"), *(it for part in inner for it in types_in(part))]
    return []


def test_each_parameter_has_one_type_and_null_is_still_taken(fleet):
    for name, tool in tools_of(fleet.combined, fleet.admin).items():
        assert all(isinstance(it, str) for it in types_in(tool["inputSchema"])), name
    assert not call(fleet.combined, fleet.key, "site_search_entities", query="lab", limit=None)["isError"]
    assert not call(fleet.combined, fleet.admin, "fleet_get_logs", robot="t1", lines=None)["isError"]


def test_the_drones_limits_and_its_other_tools_are_named_as_they_are_here(fleet):
    tools = tools_of(fleet.combined, fleet.key)
    assert "150 cm" in tools["t1_move"]["description"] and "120 cm" in tools["t1_move"]["description"]
    assert tools["t1_move"]["inputSchema"]["properties"]["distance"]["maximum"] == 240
    assert "t1_land" in tools["t1_stop"]["description"] and "tello_" not in json.dumps(tools)
    assert "tello_land" in tools_of(fleet.url("t1"), fleet.key)["tello_stop"]["description"]
    refusal = json.dumps(call(fleet.combined, fleet.key, "t1_move", direction="up", distance=20))
    assert "t1_takeoff" in refusal and "tello_" not in refusal


def test_the_instructions_teach_stops_doubt_and_claims(fleet):
    instructions = rpc(fleet.combined, fleet.key, "server/discover").json()["result"]["instructions"]
    assert all(
        word in instructions.lower() for word in ("fleet_estop", "outcome unknown", "fleet_claim_robot")
    )


def test_arguments_may_come_as_json_text(fleet):
    def outcomes(**arguments) -> list[str]:
        results = call(fleet.combined, fleet.key, "fleet_call", **arguments)["structuredContent"]["results"]
        return [result["outcome"] for result in results]

    stop = {"robot": "rover", "tool": "fakerover_move", "arguments": json.dumps({"direction": "stop"})}
    assert outcomes(calls=json.dumps([stop, json.dumps(stop)])) == ["ok", "ok"]
    whole = json.dumps({"robot": "rover", "seconds": "5"})
    claimed = rpc(fleet.combined, fleet.key, "tools/call", name="fleet_claim_robot", arguments=whole).json()
    assert claimed["result"]["structuredContent"]["claim"]["holder"] == "ann"
    updates = json.dumps({"content": {"area": 9}})
    assert not call(fleet.combined, fleet.key, "site_update_entity", entity_id="lab", updates=updates)[
        "isError"
    ]


def test_the_shipped_list_stays_short(tmp_path):
    robots = yaml.safe_load((ROOT / "fleet.yaml").read_text())["robots"]
    with running(tmp_path, robots, XDG_DATA_HOME=str(tmp_path)) as fleet:
        tools = tools_of(f"{fleet.status()['url']}/mcp", None)
    for_missions = [tools.pop(name) for name in list(tools) if name.endswith("_mission")]
    for_places = [tools.pop(name) for name in list(tools) if name.startswith(FOR_PLACES)]
    assert len(json.dumps(list(tools.values()), separators=(",", ":"))) <= MAX_LIST_BYTES
    assert len(json.dumps(for_places, separators=(",", ":"))) <= MAX_BYTES_FOR_PLACES
    assert len(json.dumps(for_missions, separators=(",", ":"))) <= MAX_BYTES_FOR_MISSIONS
