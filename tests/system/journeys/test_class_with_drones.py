"""A teacher with four drones, three groups and a mission follows docs/operation.md."""

import json
import re

import pytest

from access.web import free_port
from harness import PATIENCE, wait_until
from manual import Reader, blocks
from puppeteer import Connection, text_of

GROUPS = {"group1": "red", "group2": "green", "group3": "blue"}
DRONES = [*GROUPS.values(), "spare"]


@pytest.fixture
def teacher(tmp_path):
    swaps = {"0.0.0.0:8000": f"127.0.0.1:{free_port()}", "--simulate": "--simulate, --sim-speed, 2"}
    with Reader(tmp_path, swaps) as teacher:
        yield teacher


def refusal(group: Connection, tool: str, **arguments) -> str:
    result = group.begin(tool, **arguments).wait()
    assert result["isError"], result
    return text_of(result)


def flying(teacher: Reader) -> set[str]:
    return {it for it in DRONES if json.loads(teacher.run("call", it, "tello_get_status"))["is_flying"]}


def test_a_class_from_the_keys_to_the_audit(teacher, connect):
    *setting_up, mission, running_it, ending = blocks("operation.md", "A class with four drones")
    teacher.follow(*setting_up)
    url = f"{teacher.status()['url']}/mcp"
    groups = {
        drone: connect(url, token=(teacher.folder / f"{group}.token").read_text().strip())
        for group, drone in GROUPS.items()
    }

    # Each group sees only its own drone, and flies it within the limits.
    for drone, group in groups.items():
        tools = [tool["name"] for tool in group.request("tools/list")["tools"]]
        assert [tool for tool in tools if tool.endswith("_takeoff")] == [f"{drone}_takeoff"]
    for takeoff in [group.begin(f"{drone}_takeoff") for drone, group in groups.items()]:
        assert not takeoff.wait().get("isError")
    groups["red"].call("red_move", direction="forward", distance=50)
    assert "not sent" in refusal(groups["red"], "red_move", direction="forward", distance=200)
    assert "green" in refusal(groups["red"], "fleet_estop", robot="green")

    # A group's e-stop lands its own drone, and the teacher's lands them all.
    groups["red"].call("fleet_estop")
    assert flying(teacher) == {"green", "blue"}
    teacher.run("estop")
    assert flying(teacher) == set()
    teacher.run("resume")

    teacher.follow(mission, running_it)
    [flown] = json.loads(teacher.run("mission", "list", "--json"))["missions"]
    assert (flown["outcome"], flown["steps_ok"]) == ("ok", 12)
    assert flying(teacher) == set()

    # A key ends while its drone is in the air.
    groups["blue"].call("blue_takeoff")
    assert flying(teacher) == {"blue"}
    teacher.run("key", "revoke", "group3")
    wait_until(lambda: not flying(teacher), "the drone has landed")

    summary = teacher.follow(ending)
    for group, drone in GROUPS.items():
        assert re.search(rf"(?m)^{group} +{drone} ", summary)


def test_a_group_can_stop_the_teachers_mission_but_not_steer_in_it(teacher, connect):
    *setting_up, mission, _, _ = blocks("operation.md", "A class with four drones")
    teacher.follow(*setting_up)
    # The wait holds the drones in the air, however slow this machine is.
    teacher.save("show.yaml", mission.text.replace("finally:", "  - {wait: 5m}\nfinally:"))
    token = (teacher.folder / "group1.token").read_text().strip()
    group = connect(f"{teacher.status()['url']}/mcp", token=token)

    run = teacher.spawn("mission", "run", "show.yaml", "--id", "show")
    wait_until(lambda: flying(teacher) == set(DRONES), "all four fly")
    assert "claimed" in refusal(group, "red_move", direction="forward", distance=50)
    group.begin("red_stop").wait()
    assert run.wait(PATIENCE) != 0
    assert json.loads(teacher.run("mission", "show", "show", "--json"))["outcome"] == "cancelled"
    assert flying(teacher) == set()
