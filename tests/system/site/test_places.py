"""Sending robots to places, and the map that follows them."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from access.web import call
from harness import running, simulator, wait_until
from site_maps.served import Proxied, names

SITE = {"command": "site-mcp", "args": ["--db", "site.db", "--example"]}
ROBOTS = {
    "base": simulator("ros2", "--sim-nav-speed", "300"),
    "lost": simulator("ros2", "--sim-fault", "no-amcl", "--sim-start", "1,-4,0"),
    "tello": simulator("tello"),
    "site": SITE,
}


@pytest.fixture
def fleet(tmp_path):
    with running(tmp_path, ROBOTS) as fleet:
        fleet.own, fleet.site = Proxied(fleet.url("fleet")), Proxied(fleet.url("site"))
        wait_until(lambda: all(has_pose(fleet, name) for name in ("base", "lost")), "the bases are heard")
        yield fleet


def has_pose(fleet, robot: str) -> bool:
    return "pose" in fleet.site("find_place")["robots"].get(robot, {})


def overview(own: Proxied) -> dict[str, dict]:
    return {row["name"]: row for row in own("fleet_get_overview")["robots"]}


def go_to(fleet, place: str, robot="base", token=None) -> dict:
    return call(fleet.url("fleet"), token, "fleet_go_to", robot=robot, place=place)


def is_refused(result: dict, why: str) -> bool:
    assert why in json.dumps(result), result
    return result["isError"] and result["_meta"]["fleet/delivery"] == "not_sent"


def has_not_left(fleet, token=None) -> bool:
    status = Proxied(fleet.url("base"), token)("ros2_get_status")
    return (status["navigating"], status["pose"]["x_m"], status["pose"]["y_m"]) == (False, 0, 0)


def test_a_trip_may_be_the_first_call(tmp_path):
    with running(tmp_path, {"base": ROBOTS["base"], "site": SITE}) as fleet:
        fleet.run("call", "fleet", "fleet_go_to", "robot=base", "place=dock")


def test_the_readmes_errand(fleet):
    there = fleet.attempt("call", "fleet", "fleet_go_to", "robot=base", "place=kitchen")
    assert there.returncode == 0 and "m to go" in there.stderr
    assert fleet.site.devices_in("kitchen") == {"Coffee machine", "Base"}
    assert "Base" not in fleet.site.devices_in("dock")
    assert call(fleet.url("base"), None, "ros2_get_photo")["content"][0]["mimeType"] == "image/jpeg"
    fleet.run("call", "fleet", "fleet_go_to", "robot=base", "place=dock")
    row = overview(fleet.own)["base"]
    assert row.pop("age_seconds") < 5 and row.pop("battery") > 90
    assert row == dict(name="base", device="online", moving=False, estop=False, place="Dock", claimed_by=None)
    assert fleet.site("get_entity_history", entity_id="base")["count"] == 1


def test_what_cannot_be_done_is_not_sent_and_says_why(fleet):
    fleet.site.add("room", "Shed")
    fleet.site.add("room", "Yard", pose={"frame": "outdoors", "x_m": 0, "y_m": 0})
    assert is_refused(go_to(fleet, "kitchen", "tello"), "no way to navigate")
    assert is_refused(go_to(fleet, "kitchn"), "Kitchen")
    assert is_refused(go_to(fleet, "shed"), "has no pose")
    assert is_refused(go_to(fleet, "yard"), "outdoors")
    assert is_refused(go_to(fleet, "office"), "another level")
    fleet.run("estop", "base")
    assert is_refused(go_to(fleet, "kitchen"), "e-stop")
    assert overview(fleet.own)["base"]["estop"]
    assert has_not_left(fleet)


def test_it_is_the_callers_own_action(fleet):
    ann, bob, viewer = fleet.add_key("ann"), fleet.add_key("bob"), fleet.add_key("vic", "viewer")
    Proxied(fleet.url("fleet"), ann)("fleet_claim_robot", robot="base")
    assert go_to(fleet, "corridor", token=viewer)["isError"]
    assert is_refused(go_to(fleet, "corridor", token=bob), "ann")
    assert not go_to(fleet, "corridor", token=ann).get("isError")
    assert fleet.callers_of("ros2_navigate") == [("ann", "operator")]
    assert overview(Proxied(fleet.url("fleet"), viewer))["base"]["claimed_by"] == "ann"


@pytest.mark.parametrize("stops", [["call base ros2_stop"], ["estop base", "resume base"]])
def test_a_stop_overtakes_a_trip_that_waits_for_the_map(tmp_path, stops):
    robots = {"base": ROBOTS["base"], "site": SITE | {"require_approval": ["find_place"]}}
    with running(tmp_path, robots) as fleet, ThreadPoolExecutor() as pool:
        admin = Proxied(fleet.url("fleet"), fleet.add_key("root", "admin"))
        trip = pool.submit(go_to, fleet, "kitchen", token=fleet.add_key("ann"))
        [waiting] = wait_until(lambda: admin("fleet_list_approvals")["approvals"], "the map is asked")
        for stop in stops:
            fleet.run(*stop.split())
        admin("fleet_approve", id=waiting["id"])
        assert is_refused(trip.result(), "stop")
        assert has_not_left(fleet, admin.token)


def test_a_trip_takes_its_turn_in_a_batch_however_late_that_comes(fleet):
    slow = {"robot": "base", "tool": "ros2_drive", "arguments": {"distance_m": 0.55, "speed_m_s": 0.1}}
    trip = {"robot": "fleet", "tool": "fleet_go_to", "arguments": {"robot": "base", "place": "corridor"}}
    calls = [slow, trip, {"robot": "base", "tool": "ros2_get_status"}]
    results = fleet.own.result("fleet_call", calls=calls)["structuredContent"]["results"]
    assert [it["outcome"] for it in results] == ["ok"] * 3
    assert results[2]["result"]["structuredContent"]["pose"]["x_m"] > 3


def test_a_key_needs_the_tool_itself(fleet):
    token = fleet.add_key("narrow", "operator", "--tools", "find_place", "ros2_*")
    assert is_refused(go_to(fleet, "corridor", token=token), "fleet_go_to")


def test_a_zone_that_spans_levels_does_not_join_them(fleet):
    fleet.site.add("zone", "East wing")
    for room in ("Office", "Dock"):
        fleet.site.relate(room, "located_in", "East wing")
    assert is_refused(go_to(fleet, "office"), "another level")
    fleet.site.relate("Corridor", "located_in", fleet.site.add("zone", "West wing", level=False)["id"])
    assert fleet.site("find_place", place="corridor", robot="base")["pose"]["x_m"] == 3.5
    assert "outside the bounds" in fleet.site.refusal("mark_place", name="Kitchen", robot="base")


def test_a_map_that_is_down_is_named_once(fleet):
    fleet.run("stop", "site")
    refusal = go_to(fleet, "kitchen")
    assert is_refused(refusal, "the map could not be asked")
    assert refusal["content"][0]["text"].count("Nothing was done") == 1
    assert overview(fleet.own)["base"]["device"] == "online"


def test_a_key_sees_only_its_own_robots(fleet):
    token = fleet.add_key("pilot", "operator", "--robots", "tello,site")
    site = Proxied(fleet.url("site"), token)
    assert list(overview(Proxied(fleet.url("fleet"), token))) == ["tello"]
    assert list(site("find_place")["robots"]) == ["tello"]
    assert "live" not in site("find_device_controls", device_name="base")["device"]
    assert "live" in site("find_device_controls", device_name="tello")["device"]
    assert "no robot named base" in site.refusal("mark_place", name="Here", robot="base")
    assert go_to(fleet, "kitchen", token=token)["isError"]


def test_a_reckoned_pose_is_not_shown_as_known(fleet):
    fleet.site.relate(fleet.site.add("robot", "Lost", robot="lost")["id"], "located_in", "Lab")
    row = overview(fleet.own)["lost"]
    assert "place" not in row and row["recorded_place"] == "Lab"
    assert "Lost" not in fleet.site.devices_in("kitchen")
    assert "only reckoned" in fleet.site.refusal("mark_place", name="Here", robot="lost")
    assert is_refused(go_to(fleet, "dock", "lost"), "localise it")


def test_a_spot_is_named_and_found_again(fleet):
    fleet.run("call", "base", "ros2_navigate", "x_m=1", "y_m=1")
    assert fleet.site("mark_place", name="Window seat", robot="base")["created"]
    assert fleet.site.route("corridor", "window seat") == ["Corridor", "Dock door", "Dock", "Window seat"]
    for place in ("Dock", "Window seat"):
        assert not go_to(fleet, place).get("isError")
        assert overview(fleet.own)["base"]["place"] == place
    assert "Base" in names(fleet.site("get_devices_in_room", room_name="dock")["devices"])


def test_a_monitor_follows_a_trip(fleet):
    with fleet.spawn("call", "base", "ros2_drive", "distance_m=1.5"):
        watched = fleet.site("monitor_device", device_name="base", seconds=30, max_updates=4)
        fleet.run("call", "base", "ros2_stop")
    places = [update["live"]["pose"]["x_m"] for update in watched["updates"]]
    assert watched["ended"] == "max_updates" and places == sorted(places) and places[0] < places[-1]


def test_a_stopped_robot_is_not_called_online(fleet):
    fleet.run("stop", "base")
    row = overview(fleet.own)["base"]
    assert (row["state"], row["device"]) == ("stopped", "unknown") and "moving" not in row
    wait_until(lambda: overview(fleet.own)["base"].get("last_place") == "Dock", "its pose is old")
    live = fleet.site("find_device_controls", device_name="base")["device"]["live"]
    assert not {"place", "online", "moving"} & set(live)
