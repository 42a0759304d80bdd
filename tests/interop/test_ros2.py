"""`ros2-mcp` against real ROS 2: an `rclpy` base behind a third party's rosbridge server."""

import json
import math
import os
import signal
from contextlib import contextmanager

import pytest

from access.web import call
from harness import running, wait_until
from kits.verify import ALL_HELD, results, verify
from ros2.robot import running_robot

ALLOWED = ["--service", "beep:std_srvs/srv/Trigger"]
ALLOWED += ["--read-topic", "battery_state:sensor_msgs/msg/BatteryState"]
FAR_GOAL = ("call", "base", "ros2_navigate", "x_m=-60", "y_m=0")


@contextmanager
def driven(folder, robot, *flags: str):
    command, *arguments = robot.driver(*flags)
    with running(folder, {"base": {"command": command, "args": arguments}}) as fleet:
        wait_until(lambda: '"localised"' in fleet.attempt("call", "base", "ros2_get_status").stdout, "a pose")
        yield fleet


def result(fleet, tool: str, **arguments) -> dict:
    answer = call(fleet.url("base"), None, f"ros2_{tool}", **arguments)
    assert not answer.get("isError"), answer
    return answer["structuredContent"]


def refusal(fleet, tool: str, **arguments) -> str:
    answer = call(fleet.url("base"), None, f"ros2_{tool}", **arguments)
    assert answer.get("isError"), answer
    return answer["structuredContent"]["message"]


def is_at_rest(robot) -> bool:
    truth = robot.truth()
    return not truth["moving"] and not truth["running_goals"]


@pytest.fixture
def robot():
    with running_robot() as robot:
        yield robot


@pytest.fixture
def fleet(tmp_path, robot):
    with driven(tmp_path, robot, *ALLOWED) as fleet:
        yield fleet


@pytest.mark.parametrize("twist", ["stamped", "plain"])
def test_it_drives_turns_and_navigates(tmp_path, twist):
    with running_robot(twist) as robot, driven(tmp_path, robot, "--twist", twist) as fleet:
        result(fleet, "drive", distance_m=0.3, speed_m_s=0.3)
        assert robot.truth()["x"] == pytest.approx(0.3, abs=0.06)
        result(fleet, "turn", degrees=45)
        assert math.degrees(robot.truth()["yaw"]) == pytest.approx(45, abs=6)
        arrival = fleet.attempt("call", "base", "ros2_navigate", "x_m=1.2", "y_m=1")
        assert "m to go" in arrival.stderr
        truth, pose = robot.truth(), json.loads(arrival.stdout)["pose"]
        assert (truth["x"], truth["y"], pose["x_m"], pose["y_m"]) == pytest.approx((1.2, 1, 1.2, 1), abs=0.15)
        assert (truth["goals"], truth["moving"]) == (1, False)


def test_it_reads_the_sensors_and_keeps_to_its_limits(fleet, robot):
    wait_until(lambda: result(fleet, "get_status").get("battery") == 80, "the battery is heard")
    nearest = result(fleet, "get_scan")["nearest_m"]
    assert (nearest["front"], nearest["back"]) == (3, None)
    assert call(fleet.url("base"), None, "ros2_get_photo")["content"][0]["mimeType"] == "image/png"
    assert result(fleet, "read_topic", topic="battery_state")["message"]["percentage"] == pytest.approx(0.8)
    assert result(fleet, "call_service", service="beep")["response"]["success"]

    assert "--read-topic" in refusal(fleet, "read_topic", topic="odom")
    assert "--service" in refusal(fleet, "call_service", service="base/set_parameters")
    assert "obstacle" in refusal(fleet, "drive", distance_m=2.9)
    assert "Nav2 may be inactive" in refusal(fleet, "navigate", x_m=9, y_m=0)
    assert [robot.truth()[key] for key in ("x", "goals", "beeps")] == [0, 0, 1]


def test_the_wrong_type_of_velocity_names_its_flag(tmp_path, robot):
    with driven(tmp_path, robot, "--twist", "plain") as fleet:
        assert "--twist stamped" in refusal(fleet, "drive", distance_m=0.3)


def test_each_stop_ends_a_goal(fleet, robot):
    for goals, stop in enumerate([("call", "base", "ros2_stop"), ("estop",), ("down",)], 1):
        fleet.run("resume")
        with fleet.spawn(*FAR_GOAL) as navigation:
            wait_until(lambda: robot.truth()["moving"], "the base moves")
            fleet.run(*stop)
            assert is_at_rest(robot)
        assert (navigation.returncode != 0, robot.truth()["goals"]) == (True, goals)


def test_no_goal_outlives_a_crash_of_the_driver_or_of_the_bridge(fleet, robot):
    with fleet.spawn(*FAR_GOAL):
        wait_until(lambda: robot.truth()["moving"], "the base moves")
        os.kill(fleet.robot("base")["pid"], signal.SIGKILL)
        wait_until(lambda: is_at_rest(robot), "the base is at rest")
    wait_until(lambda: fleet.attempt("call", "base", "ros2_turn", "degrees=5").returncode == 0, "it is back")

    with fleet.spawn(*FAR_GOAL) as navigation:
        wait_until(lambda: robot.truth()["running_goals"], "the goal runs")
        robot.bridge.kill()
    assert (navigation.returncode != 0, is_at_rest(robot)) == (True, False)
    robot.start_bridge()
    wait_until(lambda: is_at_rest(robot), "the stop that was owed has arrived")
    assert robot.truth()["goals"] == 2


@pytest.mark.alone
def test_verify_passes(tmp_path, robot):
    run = verify(
        tmp_path, "--json", "--real", "--", *robot.driver("--max-distance", "0.25"), answers="y\n" * 50
    )
    assert results(run) == ALL_HELD
    assert is_at_rest(robot)
