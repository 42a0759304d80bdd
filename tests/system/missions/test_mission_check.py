"""`check` and `rehearse` find a mission's faults, and move nothing."""

import json
import socket

import pytest

from harness import simulator
from missions.lab import outcomes, step

TAKEOFF, LAND = step("tello", "tello_takeoff"), step("tello", "tello_land")
MISTAKES = """\
steps:
  - {robot: tello, tool: tello_takeoff}
  - {robot: telo, tool: tello_land}
  - {robot: tello, tool: tello_mvoe}
  - {robot: tello, tool: tello_move, arguments: {direction: forward, distance: 1000}}
  - {robot: base, go_to: moon}
finally:
  - {robot: tello, tool: tello_takeoff}
"""


def move(direction, distance):
    return step("tello", "tello_move", direction=direction, distance=distance)


def mark_place(name):
    return {"robot": "site", "tool": "mark_place", "arguments": {"name": name, "robot": "base"}}


def state(lab, robot):
    return lab.call(robot, f"{robot}_get_status")["structuredContent"]


@pytest.fixture
def site_lab(idle_lab):
    site = {"command": "site-mcp", "args": ["--example"]}
    robots = {"tello": simulator("tello", "--ceiling", "300"), "base": simulator("ros2"), "site": site}
    idle_lab.start_with(robots | {"arm": idle_lab.arm.robot()})
    return idle_lab


def test_every_mistake_is_named_with_its_line_and_step_and_run_refuses_them(site_lab):
    (site_lab.folder / "bad.yaml").write_text(MISTAKES)
    for verb in ("check", "rehearse", "run"):
        status, found = site_lab.mission(verb, "bad.yaml")
        assert status == 2
        assert [(it["line"], it["step"]) for it in found["problems"]] == [
            (3, 2),
            (4, 3),
            (5, 4),
            (6, 5),
            (8, 6),
        ]
    causes = ("tello", "tello_move", "distance", "moon", "finally")
    assert all(cause in it["message"] for cause, it in zip(causes, found["problems"], strict=True)), found
    assert not state(site_lab, "tello")["is_flying"]


def test_an_edit_of_the_map_excuses_only_a_place_that_it_names(site_lab):
    mark = mark_place("Café 2")
    for place, status in (("cafe-2", 0), ("kitchen", 0), ("moon", 2), ("place", 2)):
        assert site_lab.mission("check", site_lab.save(mark, {"robot": "base", "go_to": place}))[0] == status


def test_a_rehearsal_marks_the_place_of_a_robot_outside_the_mission(site_lab):
    assert outcomes(site_lab.mission("rehearse", site_lab.save(mark_place("Bay")))[1]["rehearsal"]) == ["ok"]


def test_a_robot_in_two_lanes_and_a_missing_right_are_found(lab):
    lanes = {"together": [[step("arm", "move")], [step("arm", "lift")]]}
    assert "lane" in lab.mission("check", lab.save(lanes))[1]["problems"][0]["message"]
    for scope in (["viewer"], ["operator", "--robots", "cart"], ["operator", "--tools", "lift"]):
        key = lab.add_key(f"key{len(scope)}{scope[-1]}", *scope)
        found = lab.call("fleet", "fleet_check_mission", key, mission={"steps": [step("arm", "move")]})
        assert found["isError"], scope
    assert lab.arm.words() == []


def test_a_file_is_the_same_mission_however_it_was_saved(lab):
    text = (lab.folder / lab.save(step("arm", "move", tag="é"), {"wait": "1s"})).read_text()
    as_json = json.dumps(
        {"name": "test", "steps": [step("arm", "move", tag="é"), {"wait": "1s"}]}, indent="\t"
    )
    expected = lab.mission("check", "mission.yaml")
    assert expected[0] == 0
    for saved in (text.replace("\n", "\r\n").encode("utf-8-sig"), text.encode("utf-16"), as_json.encode()):
        (lab.folder / "saved").write_bytes(saved)
        assert lab.mission("check", "saved") == expected


def test_a_mission_past_a_limit_is_refused(lab):
    huge = {"repeat": 1000, "steps": [{"repeat": 1000, "steps": [step("arm", "move")]}]}
    status, found = lab.mission("check", lab.save(huge))
    assert status == 2
    assert "50" in found["problems"][0]["message"]


def test_a_rehearsal_finds_the_climb_that_passes_the_ceiling(site_lab):
    file = site_lab.save(TAKEOFF, {"repeat": 3, "steps": [move("up", 100)]}, last=[LAND])
    assert site_lab.mission("check", file)[0] == 0
    status, found = site_lab.mission("rehearse", file)
    assert (status, outcomes(found["rehearsal"])) == (1, ["ok", "ok", "ok", "failed", "ok"])
    assert not state(site_lab, "tello")["is_flying"]


def test_a_rehearsal_drains_the_battery_on_its_own_time(site_lab):
    patrol = {"repeat": 100, "steps": [move("forward", 100), move("back", 100), {"wait": "5s"}]}
    status, found = site_lab.mission("rehearse", site_lab.save(TAKEOFF, patrol))
    assert status == 1
    assert found["rehearsal"]["robots"]["tello"]["state"]["battery"] <= 10
    assert state(site_lab, "tello")["battery"] > 90


def test_a_twin_starts_where_its_robot_is(site_lab):
    site_lab.run("mission", "run", site_lab.save(TAKEOFF, move("forward", 50)))
    rehearsal = site_lab.mission("rehearse", site_lab.save(move("forward", 100)))[1]["rehearsal"]
    assert rehearsal["robots"]["tello"]["state"]["pose"]["x_m"] == pytest.approx(1.5)
    assert any("ends in the air" in it for it in rehearsal["warnings"])


def test_a_robot_with_no_twin_is_named_and_not_called(site_lab):
    file = site_lab.save(step("arm", "move"), {"robot": "base", "go_to": "kitchen"})
    rehearsal = site_lab.mission("rehearse", file)[1]["rehearsal"]
    assert outcomes(rehearsal) == ["not_rehearsed", "ok"]
    assert any(it.startswith("arm is not rehearsed") for it in rehearsal["warnings"])
    assert site_lab.arm.words() == []


def test_a_declared_twin_gets_the_calls_and_none_of_the_robots_environment(idle_lab):
    seen = idle_lab.folder / "environment"
    twin = {"command": ["sh", "-c", f'env > {seen}; exec "$@"', "sh", *idle_lab.cart.robot()["command"]]}
    idle_lab.start_with({"arm": idle_lab.arm.robot(env={"DEVICE": "real"}, rehearse=twin)})
    assert idle_lab.mission("rehearse", idle_lab.save(step("arm", "move")))[0] == 0
    assert (idle_lab.arm.words(), idle_lab.cart.words()[:1]) == ([], ["move"])
    names = {line.partition("=")[0] for line in seen.read_text().splitlines()}
    assert "PATH" in names
    assert not names & {"DEVICE", "FLEET_LIFELINE"}


def test_the_twin_of_a_real_drone_sends_it_nothing(idle_lab):
    with socket.socket(type=socket.SOCK_DGRAM) as drone:
        drone.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{drone.getsockname()[1]}"
        idle_lab.start_with({"tello": {"command": "tello-mcp", "args": ["--host", address]}})
        status, found = idle_lab.mission("rehearse", idle_lab.save(TAKEOFF, move("up", 20), last=[LAND]))
        assert (status, outcomes(found["rehearsal"])) == (0, ["ok"] * 3)
        drone.sendto(b"end", drone.getsockname())
        heard = set(iter(lambda: drone.recv(100), b"end"))
    assert not heard & {b"takeoff", b"up 20", b"land"}


def test_a_twin_has_its_drones_speed_and_says_what_it_cannot_foresee(idle_lab):
    lab = idle_lab
    lab.start_with({"tello": simulator("tello") | {"env": {"MINE": "1"}, "call_timeout": "20s"}})
    assert not lab.call("tello", "tello_set_speed", speed=10).get("isError")
    rehearsal = lab.mission("rehearse", lab.save(TAKEOFF, move("forward", 300), last=[LAND]))[1]["rehearsal"]
    assert rehearsal["duration_ms"] > 30_000
    assert [any(word in it for it in rehearsal["warnings"]) for word in ("MINE", "call_timeout")] == [
        True
    ] * 2


def test_json_with_an_escaped_emoji_keeps_its_lines(lab):
    mission = {"name": "\N{HELICOPTER}", "steps": [step("ghost", "move")]}
    (lab.folder / "saved").write_text(json.dumps(mission))
    found = lab.mission("check", "saved")[1]
    assert (found["name"], found["problems"][0]["line"]) == (mission["name"], 1)


def test_waits_that_outlast_a_day_are_refused(lab):
    assert lab.mission("check", lab.save({"repeat": 30, "steps": [{"wait": "1h"}]}))[0] == 2
