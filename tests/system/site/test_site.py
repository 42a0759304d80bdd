"""The site map's tools, through the proxy and alone."""

import base64
import json
import sqlite3
from contextlib import closing

import pytest
import yaml

from access.web import rpc
from harness import configured, running, simulator, wait_until
from peers import ROOT, sdk_clients
from site_maps.served import GIF, Proxied, alone, attempt, names, run

SITE = {"site": {"command": "site-mcp", "args": ["--db", "site.db", "--example"]}}
DOCK_TO_KITCHEN = ["Dock", "Dock door", "Corridor", "Kitchen door", "Kitchen"]
ENTITY = {"id", "version", "entity_type", "name", "content", "source_type", "user_id", "parent_versions"}
ENTITY |= {"created_at", "updated_at"}


@pytest.fixture
def fleet(tmp_path):
    with running(tmp_path, SITE) as fleet:
        yield fleet


@pytest.fixture
def site(tmp_path):
    with alone(tmp_path / "site.db", "--example") as site:
        yield site


@pytest.fixture(params=["alone", "proxied"])
def either(request):
    if request.param == "alone":
        return request.getfixturevalue("site")
    return Proxied(request.getfixturevalue("fleet").url("site"))


def keyed(fleet, name: str, role="operator") -> Proxied:
    return Proxied(fleet.url("site"), fleet.add_key(name, role))


def test_the_shipped_fleet_knows_the_way_and_an_estop_passes_over_it(tmp_path):
    with configured(tmp_path, yaml.safe_load((ROOT / "fleet.yaml").read_text())) as fleet:
        fleet.up()
        found = fleet.run("call", "site", "get_room_connections", "from_room=dock", "to_room=kitchen")
        assert names(json.loads(found)["path"]) == DOCK_TO_KITCHEN
        report = fleet.run("estop")
        assert report.count("stopped") == 4 and "site" not in report
        assert fleet.attempt("call", "tello", "tello_takeoff").returncode == 1
        assert Proxied(fleet.url("site")).add("note", "Why we stopped")["user_id"] == "anonymous"
        assert not fleet.robot("site")["estop"]


def test_each_tool_has_an_example_that_works(tmp_path):
    with running(tmp_path, SITE | {"base": simulator("ros2")}) as fleet:
        site, tools = Proxied(fleet.url("site")), rpc(fleet.url("site"), None).json()["result"]["tools"]
        wait_until(lambda: "place" in site("find_place")["robots"].get("base", {}), "the base is localised")
        assert len(tools) == 18
        for tool in tools:
            reads = tool["name"].startswith(("get", "find", "search", "monitor"))
            assert tool["annotations"]["readOnlyHint"] == reads
            site(tool["name"], **json.loads(tool["description"].split("Example: ")[1]))


def test_reading(either):
    found = either("get_devices_in_room", room_name="Kitchen")
    assert set(found["room"]) == ENTITY and names(found["devices"]) == ["Coffee machine"]
    assert either.devices_in("Dock") == {"Base", "Tumbller", "Fakerover", "Rover charger"}

    found = either("find_device_controls", device_name="Bench lamp")
    assert (found["device"]["name"], found["services"]) == ("Bench lamp", ["lightbulb"])
    assert found["controls"] == [{"name": "brightness", "type": "integer", "value": 40, "writable": True}]

    [way] = either("get_room_connections", from_room="Dock")["connections"]
    assert (way["to_room"]["name"], way["via"]["name"]) == ("Corridor", "Dock door")
    assert (way["via"]["type"], names(way["path"])) == ("door", DOCK_TO_KITCHEN[:3])
    found = either("get_room_connections", from_room="Dock", to_room="Office")
    assert (found["from_room"]["name"], found["to_room"]["name"]) == ("Dock", "Office")
    assert names(found["path"])[2:] == ["Corridor", "Lift", "Office"]

    found = either("search_entities", query="kitchen", limit=2)
    assert (found["query"], found["count"]) == ("kitchen", 2)
    assert names(found["results"]) == ["Kitchen", "Kitchen door"]
    assert {"id", "version", "entity_type", "score", "highlights", "content_preview"} < set(
        found["results"][0]
    )
    assert either.search("kitchen", entity_types=["door"]) == ["Kitchen door"]

    found = either("find_procedures", category="Safety", related_to="Tello")
    assert (found["count"], names(found["procedures"])) == (1, ["Before a flight"])
    assert either("find_procedures", related_to="Tumbller") == {"count": 0, "procedures": []}


def test_editing(either):
    made = either("create_entity", entity_type="device", name="Fan", properties={"speed": 1, "hue": "red"})
    fan, first = made["entity"]["id"], made["entity"]["version"]
    assert made["created"] and set(made["entity"]) == ENTITY
    related = either.relate(fan, "located_in", "Office", corner="north")
    assert related["created"] and not either.relate(fan, "located_in", "Office")["created"]
    link = related["relationship"]
    assert (link["from_entity"]["id"], link["to_entity"]["name"]) == (fan, "Office")
    assert (link["type"], link["properties"]) == ("located_in", {"corner": "north"})

    updated = either.update(fan, name="Desk fan", content={"speed": 2})
    assert (updated["entity_id"], updated["parent_versions"]) == (fan, [first])
    assert updated["changes_applied"] == {"name": "Desk fan", "content": {"speed": 2}}
    assert updated["new_version"] > first and either.entity(fan)["content"] == {"speed": 2, "hue": "red"}
    assert either.devices_in("Office") == {"Desk fan"}

    added = either("add_device_manual", device_id=fan, title="Fan care", content="Oil the bearing.")
    assert added["manual"]["content"] == {"content": "Oil the bearing.", "format": "markdown"}
    assert added["relationship"]["type"] == "documented_by"
    added = either("add_device_image", device_id=fan, image_data=GIF, caption="Its plug")
    assert added["image"]["content"]["caption"] == "Its plug" and GIF not in json.dumps(added)
    assert added["relationship"]["type"] == "has_blob"
    added = either("create_procedure", title="Dust", steps=["Wipe"], category="care", related_entities=[fan])
    assert added["procedure"]["content"] == {"steps": ["Wipe"], "category": "care"}
    assert [link["type"] for link in added["relationships"]] == ["procedure_for"]

    assert either("remove_relationship", relationship_id=link["id"])["removed"]
    assert either.devices_in("Office") == set()
    assert either("remove_entity", entity_id=fan)["removed"]
    assert either.search("fan") == either.search("bearing") == []
    history = either("get_entity_history", entity_id=fan)
    assert (history["entity_id"], history["count"], history["versions"][0]["removed"]) == (fan, 3, True)
    assert names(history["versions"]) == ["Desk fan", "Desk fan", "Fan"]


def test_what_makes_no_sense_is_refused_and_changes_nothing(site, tmp_path):
    before = run(tmp_path / "site.db", "export")
    lamp, ends = {"device_id": "Bench lamp"}, {"from_entity_id": "Lab", "to_entity_id": "Tello"}
    huge = base64.b64encode(base64.b64decode(GIF).ljust(10 * 2**20 + 1)).decode()
    steps = {"title": "Sweep", "steps": ["Sweep"], "category": "care"}
    for tool, arguments, cause in [
        ("create_entity", {"entity_type": "room", "name": "A", "user_id": "ana"}, "user_id"),
        ("create_entity", {"entity_type": "room", "name": "a" * 256}, "255"),
        ("create_entity", {"entity_type": "robot", "name": "Arm"}, "name in the fleet"),
        ("update_entity", {"entity_id": "Lab", "updates": {"id": "other"}}, "`id`"),
        ("update_entity", {"entity_id": "Lab", "updates": {"entity_type": "door"}}, "`entity_type`"),
        ("create_relationship", ends | {"relationship_type": "located_in"}, "device → room"),
        ("create_procedure", steps | {"related_entities": ["Tello", "Lab"]}, "procedure → device"),
        ("add_device_image", lamp | {"image_data": base64.b64encode(b"<svg></svg>" * 9).decode()}, "PNG"),
        ("add_device_image", lamp | {"image_data": "photo.png"}, "base64"),
        ("add_device_image", lamp | {"image_data": huge}, "10 MiB"),
        ("search_entities", {"query": "lab", "limit": -1}, "from 1 to 100"),
    ]:
        assert cause in site.refusal(tool, **arguments)
    assert run(tmp_path / "site.db", "export") == before


def test_names_match_as_people_type_them(site):
    room = site.add("room", "Große Küche")["id"]
    for typed in ["grosse kuche", "  GROSSE   KÜCHE\u00a0", "große_ku\u0308che"]:
        assert site("get_devices_in_room", room_name=typed)["room"]["id"] == room
    assert 'the nearest are "Kitchen"' in site.refusal("get_devices_in_room", room_name="kichen")
    twin = site.add("device", "coffee machine")["id"]
    refusal = site.refusal("find_device_controls", device_name="Coffee Machine")
    assert "ambiguous" in refusal and twin in refusal and "in Kitchen" in refusal


def test_a_minus_sign_is_part_of_a_name(site):
    rooms = {name: site.add("room", name)["id"] for name in ("Landing 1", "Landing -1")}
    assert {name: site.entity(name)["id"] for name in rooms} == rooms


def test_an_id_does_not_hide_a_name(site):
    site("remove_entity", entity_id="Office")
    for name in ("Office", "Lift"):
        room = site.add("room", name)["id"]
        assert site("get_devices_in_room", room_name=name.lower())["room"]["id"] == room


def test_search_text_is_only_text(site):
    for query in ['"', "*", "%", "'; DROP TABLE entities; --", "NEAR(", "type:room", "\0"]:
        assert "Corridor" not in site.search(query)
    assert "Kitchen door" in site.search("kitchen NOT door")


def test_a_whole_word_does_not_hide_longer_ones(site):
    assert {"Rover charger", "Dock"} <= set(site.search("rover"))


def test_routes_keep_to_one_way_lanes_and_out_of_windows(site):
    site.relate("Kitchen", "connects_to", "Dock", one_way=True)
    assert site.route("Kitchen", "Dock") == ["Kitchen", "Dock"]
    assert site.route("Dock", "Kitchen") == DOCK_TO_KITCHEN
    site("remove_entity", entity_id="Kitchen door")
    assert site.route("Dock", "Kitchen") == []


def test_a_robot_is_in_one_room(site):
    site.relate("Tello", "located_in", "Office")
    assert (site.devices_in("Office"), site.devices_in("Lab")) == ({"Tello"}, {"Bench lamp"})


def test_the_key_is_the_author_and_a_stale_edit_is_caught(fleet):
    ana, bob, guest = keyed(fleet, "ana"), keyed(fleet, "bob"), keyed(fleet, "guest", "viewer")
    edit = {"entity_id": "Shed", "expected_version": ana.add("room", "Shed")["version"]}
    bob("update_entity", **edit, updates={"content": {"paint": "blue"}})
    assert "bob has changed it" in ana.refusal("update_entity", **edit, updates={"content": {"paint": "red"}})
    assert "bob has changed it" in ana.refusal("remove_entity", **edit)
    assert guest.result("update_entity", entity_id="Shed", updates={"name": "Mine"})["isError"]
    assert guest.result("remove_entity", entity_id="Shed")["isError"]
    versions = guest("get_entity_history", entity_id="Shed")["versions"]
    assert [(it["user_id"], it["content"]) for it in versions] == [("bob", {"paint": "blue"}), ("ana", {})]


def test_what_is_restricted_does_not_exist_for_others(fleet):
    ana, bob, admin = keyed(fleet, "ana"), keyed(fleet, "bob"), keyed(fleet, "boss", "admin")
    vault, door, safe = (ana.add(kind, f"Secret {kind}", ["ana"]) for kind in ("room", "door", "device"))
    ana.add("room", "Yard")
    for start, end in [(door, "Lab"), (door, "Office"), (vault, "Dock"), (vault, "Yard")]:
        ana.relate(start["id"], "connects_to", end)
    ana.relate(safe["id"], "located_in", "Lab")
    manual = ana("add_device_manual", device_id=safe["id"], title="Secret code", content="1234")["manual"]
    image = ana("add_device_image", device_id=safe["id"], image_data=GIF)["image"]
    ana("create_procedure", title="Secret steps", steps=["Open"], category="x", related_entities=["Tello"])
    ana.update("Secret steps", allowed_callers=["ana"])
    hidden = [it["id"] for it in (vault, door, safe, manual, image)]

    for insider in (ana, admin):
        assert insider.route("Dock", "Yard") == ["Dock", "Secret room", "Yard"]
        assert insider.route("Lab", "Office") == ["Lab", "Secret door", "Office"]
        assert len(insider.search("secret")) == 6
    assert bob.route("Dock", "Yard") == bob.search("secret") == bob.search("1234") == []
    assert bob.route("Lab", "Office") == ["Lab", "Lab door", "Corridor", "Lift", "Office"]
    seen = [rpc(bob.url, bob.token, "resources/list").json()["result"], bob("find_procedures")]
    seen += [bob("find_procedures", related_to="Tello"), bob("get_entity", entity_id="Tello")]
    for room in ("Lab", "Dock", "Yard"):
        seen += [bob("get_devices_in_room", room_name=room), bob("get_room_connections", from_room=room)]
        seen += [bob("get_entity", entity_id=room), bob("get_entity_history", entity_id=room)]
    seen += [bob.refusal("get_entity", entity_id=typed) for typed in ("secret room", "secrt", "secret")]
    seen += [bob.refusal("monitor_device", device_name="secret device")]
    assert not [secret for secret in ["Secret", *hidden] if secret in json.dumps(seen)]

    for known in hidden:
        for tool in ("get_entity", "get_entity_history", "remove_entity"):
            assert "no entity is named" in bob.refusal(tool, entity_id=known)
        uri = f"site://entity/{known}"
        own, other = (
            rpc(it.url, it.token, "resources/read", {"Mcp-Name": uri}, uri=uri) for it in (ana, bob)
        )
        assert json.loads(own.json()["result"]["contents"][0]["text"])["id"] == known
        assert "no such entity" in other.json()["error"]["message"]
    assert "lock you out" in bob.refusal(
        "update_entity", entity_id="Lab", updates={"allowed_callers": ["ana"]}
    )


def test_a_manual_keeps_its_own_restriction(fleet):
    ana, bob = keyed(fleet, "ana"), keyed(fleet, "bob")
    ana("add_device_manual", device_id="Bench lamp", title="Service code", content="1234")
    ana.update("Service code", allowed_callers=["ana"])
    bob.update("Bench lamp", content={"on": True})
    assert (ana.search("1234"), bob.search("1234")) == (["Service code"], [])


@sdk_clients
def test_a_client_monitors_subscribes_and_gets_a_picture(fleet, connect):
    ana, bob = keyed(fleet, "ana"), connect(fleet.url("site"), token=fleet.add_key("bob"))
    uri = f"site://entity/{ana.entity('Tello')['id']}"
    assert uri in [resource["uri"] for resource in bob.request("resources/list")["resources"]]
    bob.watch(uri)
    watching = bob.begin("monitor_device", device_name="tello", seconds=20, max_updates=2)
    bob.hear("progress")
    ana.relate("Tello", "located_in", ana.add("room", "Secret room", ["ana"])["id"])
    ana.update("Bench lamp", content={"on": True})
    ana.update("Tello", content={"battery": 80})
    bob.hear("progress", 2)
    assert bob.hear("updated")[0] == uri and not watching.done()
    ana.relate("Tello", "located_in", "Office")
    watched = watching.wait()["structuredContent"]
    changed, moved = watched["updates"]
    assert (watched["ended"], changed["content"], changed["user_id"]) == (
        "max_updates",
        {"battery": 80},
        "ana",
    )
    assert (moved["change"], moved["to_entity"]["name"]) == ("related", "Office")
    [text] = bob.request("resources/read", uri=uri)["contents"]
    assert json.loads(text["text"])["content"] == {"robot": "tello", "battery": 80}

    image = ana("add_device_image", device_id="Tello", image_data=f"data:image/png;base64,{GIF}")["image"]
    picture = bob.call("get_entity", entity_id=image["id"])["content"][1]
    assert (picture["type"], picture["mimeType"], picture["data"]) == ("image", "image/gif", GIF)


def test_an_image_of_the_largest_size_comes_back_whole(either):
    data = base64.b64encode(base64.b64decode(GIF).ljust(10 * 2**20)).decode()
    image = either("add_device_image", device_id="Tello", image_data=data)["image"]
    is_whole = either.result("get_entity", entity_id=image["id"])["content"][1]["data"] == data
    assert is_whole


def test_what_was_acknowledged_survives_kill_9(tmp_path):
    for number in range(5):
        with alone(tmp_path / "site.db", "--example") as site:
            assert site("get_entity_history", entity_id="Lab")["count"] == number + 1
            site.update("Lab", content={"round": number})
            site.process.kill()
    with alone(tmp_path / "site.db", "--example") as site:
        assert site.entity("Lab")["content"]["round"] == 4
        assert site.route("Dock", "Kitchen") == DOCK_TO_KITCHEN


def test_after_a_clean_end_the_one_file_is_the_whole_map(fleet, tmp_path):
    Proxied(fleet.url("site")).add("room", "Shed")
    fleet.down()
    (tmp_path / "copy.db").write_bytes((tmp_path / "site.db").read_bytes())
    assert "Shed" in run(tmp_path / "copy.db", "export")


def test_a_newer_schema_is_refused_untouched(tmp_path):
    path = tmp_path / "site.db"
    run(path, "--example")
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 99")
    before = path.read_bytes()
    for arguments in [["--example"], ["export"]]:
        refused = attempt(path, *arguments)
        assert refused.returncode == 1 and "later version" in refused.stderr
    assert path.read_bytes() == before
