"""The keys that make any server safe, on the real `mavlink-mcp` and on the manual's Python recipe.

Both robots are configured as the manual has them, and tests that leave a key out show what it is for.
"""

import json
import os
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import yaml
from playwright.sync_api import expect

from access.web import call
from console.page import card, open_by_link
from harness import Fleet, running, simulator, wait_until
from manual import example
from peers import installed
from puppeteer import text_of

# Longer than any test waits.
LONG = 50


@pytest.fixture
def client() -> str:
    return "py-mcp2"


def changed(robot: dict, changes: dict) -> dict:
    """None removes a key."""
    assert all(key in robot for key, value in changes.items() if value is None)
    return {key: value for key, value in (robot | changes).items() if value is not None}


def copter(**changes) -> dict:
    robot = yaml.safe_load(example("safety.md", "yaml", "mavlink-mcp"))["robots"]["copter"]
    # Any other backend would open a link to a vehicle.
    assert robot["args"] == ["--backend", "fake", "--enable-actuation"]
    return changed(robot, changes)


def path_with(environment: str) -> str:
    return f"{installed(environment) / 'bin'}{os.pathsep}{os.environ['PATH']}"


@contextmanager
def flying(folder, **changes):
    with running(folder, {"copter": copter(**changes)}, PATH=path_with("mavlink")) as fleet:
        assert "reached 5.0 m" in fleet.run("call", "copter", "takeoff", "altitude_m=5")
        try:
            yield fleet
        finally:
            # Or `down` would wait for the rest_check.
            fleet.attempt("call", "copter", "emergency_stop")
            fleet.attempt("call", "copter", "land")


@contextmanager
def winch(folder, **changes):
    (folder / "winch.py").write_text(example("adding-a-robot.md", "python", "winch"))
    robot = yaml.safe_load(example("adding-a-robot.md", "yaml", "winch"))["winch"]
    with running(folder, {"winch": changed(robot, changes)}, PATH=path_with("mcp1")) as fleet:
        yield fleet


def telemetry(fleet: Fleet) -> str:
    return text_of(call(fleet.url("copter"), None, "get_status"))


def speed(fleet: Fleet) -> int:
    return json.loads(text_of(call(fleet.url("winch"), None, "get_status")))["speed"]


def audit(fleet: Fleet, *tools: str) -> list[tuple[str, str]]:
    lines = map(json.loads, fleet.run("audit", "--json").splitlines())
    return [(line["tool"], line["outcome"]) for line in lines if line["tool"] in tools]


def estop(fleet: Fleet) -> tuple[int, dict]:
    """The exit status, and the report of the only robot."""
    done = fleet.attempt("estop", "--json")
    [robot] = json.loads(done.stdout)["robots"]
    return done.returncode, robot


def hover(fleet: Fleet, pilot, seconds: float):
    order = pilot.begin("wait", seconds=seconds)
    wait_until(lambda: ("wait", "begun") in audit(fleet, "wait"), "the wait is sent")
    # The server reads in order, so it now has the wait too.
    assert "mode=GUIDED" in telemetry(fleet)
    return order


def wind(fleet: Fleet, operator, seconds: float):
    order = operator.begin("wind", speed=1, seconds=seconds)
    wait_until(lambda: speed(fleet) == 1 or order.done(), "the winch runs")
    return order


def test_the_manuals_copter_draws_no_warning_and_is_at_rest_on_the_ground(tmp_path):
    with running(tmp_path, {"copter": copter()}, PATH=path_with("mavlink")) as fleet:
        assert fleet.status()["warnings"] == []
        status, report = estop(fleet)
        assert (status, report["result"], report["confirmed_by"]) == (0, "stopped", "rest_check")


@pytest.mark.parametrize("landing", ["land", "rtl"])
def test_an_operator_lands_it_in_an_estop_and_the_rest_check_confirms_that(tmp_path, landing):
    with flying(tmp_path) as fleet, ThreadPoolExecutor() as pool:
        stopping, url = pool.submit(estop, fleet), fleet.url("copter")
        wait_until(lambda: "mode=RTL armed=True" in telemetry(fleet), "it turns home")

        refusal = call(url, None, "move", direction="north", distance_m=10)
        assert refusal["_meta"]["fleet/delivery"] == "not_sent"
        assert "fleet resume" in text_of(refusal)
        assert "safe to repeat" not in text_of(refusal)
        assert not stopping.done()

        assert "landed and disarmed" in text_of(call(url, None, landing))
        status, report = stopping.result()
        assert (status, report["result"], report["confirmed_by"]) == (0, "stopped", "rest_check")
        assert call(url, None, "takeoff")["isError"]


def test_only_an_operator_may_land_it_and_only_with_allowed_in_estop(tmp_path):
    with flying(tmp_path, rest_check=None, allowed_in_estop=["land"]) as fleet:
        viewer, url = fleet.add_key("vi", "viewer"), fleet.url("copter")
        fleet.run("estop")
        assert "a viewer may only" in text_of(call(url, viewer, "land"))
        assert "in e-stop" in fleet.attempt("call", "copter", "rtl").stdout
        assert "armed=True" in text_of(call(url, viewer, "get_status"))


def test_a_copter_still_in_the_air_is_unconfirmed_and_the_audit_says_unknown(tmp_path):
    with flying(tmp_path, stop_timeout="2s") as fleet:
        status, report = estop(fleet)
        assert (status, report["result"], report["confirmed_by"]) == (1, "unconfirmed", None)
        assert "armed=True" in report["detail"]

        result = call(fleet.url("fleet"), None, "fleet_estop")
        assert (result["isError"], result["_meta"]["fleet/delivery"]) == (False, "unknown")
        assert result["structuredContent"]["all_stopped"] is False
        endings = {("estop", "unknown"), ("fleet_estop", "unknown")}
        wait_until(lambda: endings <= set(audit(fleet, "estop", "fleet_estop")), "both are recorded")


def test_with_no_rest_check_the_report_only_quotes_the_reply(tmp_path):
    with flying(tmp_path, rest_check=None) as fleet:
        status, report = estop(fleet)
        assert (status, report["result"], report["confirmed_by"]) == (0, "stopped", None)
        assert "emergency RTL [state: alt 5.0 m, RTL, armed]" in report["detail"]


def test_a_move_waits_for_the_action_before_it(tmp_path, connect):
    with flying(tmp_path) as fleet:
        pilot = connect(fleet.url("copter"))
        hovering = hover(fleet, pilot, 3)
        assert "arrived" in text_of(pilot.call("move", direction="north", distance_m=10))
        assert "waited" in text_of(hovering.wait())
        order = [("wait", "begun"), ("wait", "ok"), ("move", "begun"), ("move", "ok")]
        assert audit(fleet, "wait", "move") == order


def test_without_the_key_the_server_gets_both_actions(tmp_path, connect):
    with flying(tmp_path, one_action_at_a_time=None) as fleet:
        pilot = connect(fleet.url("copter"))
        hover(fleet, pilot, LONG)
        assert "blocked: another flight" in text_of(pilot.call("move", direction="north", distance_m=10))


def test_a_cancelled_action_is_followed_by_the_stop(tmp_path, connect):
    # The short timeout only hastens the end of the crash that the next test describes.
    with flying(tmp_path, health_timeout="4s") as fleet:
        pilot = connect(fleet.url("copter"))
        pilot.cancel(hover(fleet, pilot, LONG))
        wait_until(lambda: "mode=RTL" in telemetry(fleet), "it turns home")


def test_an_estop_in_mid_action_outlasts_the_crash_that_it_causes(tmp_path, connect):
    """`mcp` 1.30 fails when a cancelled tool's thread returns, and exits at its next input."""
    with flying(tmp_path, health_timeout="4s") as fleet:
        hovering = hover(fleet, connect(fleet.url("copter")), LONG)
        status, report = estop(fleet)
        assert (status, report["result"], report["confirmed_by"]) == (0, "stopped", "rest_check")
        assert hovering.wait()["_meta"]["fleet/delivery"] == "unknown"
        assert "exited with status 1" in fleet.log("copter")
        assert fleet.robot("copter")["estop"]
        assert "mode=RTL" in telemetry(fleet)


def test_the_recipe_draws_no_warning_and_an_estop_halts_it_in_mid_move(tmp_path, connect):
    with winch(tmp_path) as fleet:
        assert fleet.status()["warnings"] == []
        fleet.run("call", "winch", "wind", "speed=3")
        winding = wind(fleet, connect(fleet.url("winch")), LONG)
        status, report = estop(fleet)
        assert (status, report["result"], report["confirmed_by"]) == (0, "stopped", "rest_check")
        assert winding.wait()["_meta"]["fleet/delivery"] == "unknown"
        assert speed(fleet) == 0


def test_two_moves_of_the_recipe_take_turns(tmp_path, connect):
    with winch(tmp_path) as fleet:
        operator = connect(fleet.url("winch"))
        wind(fleet, operator, 3)
        operator.call("wind", speed=2, seconds=0)
        assert [outcome for _, outcome in audit(fleet, "wind")] == ["begun", "ok", "begun", "ok"]


def test_without_the_key_two_moves_of_the_recipe_run_at_once(tmp_path, connect):
    with winch(tmp_path, one_action_at_a_time=None) as fleet:
        operator = connect(fleet.url("winch"))
        first = wind(fleet, operator, LONG)
        operator.call("wind", speed=2, seconds=0)
        assert (first.done(), speed(fleet)) == (False, 0)


@pytest.mark.parametrize("client", ["py-mcp2", "npm-sdk"])
def test_a_cancelled_move_of_the_recipe_leaves_the_motor_off(tmp_path, connect):
    with winch(tmp_path) as fleet:
        operator = connect(fleet.url("winch"))
        operator.cancel(wind(fleet, operator, LONG))
        wait_until(lambda: speed(fleet) == 0, "the motor is off")


def test_a_move_of_the_recipe_that_times_out_leaves_the_motor_off(tmp_path):
    with winch(tmp_path, call_timeout="2s") as fleet:
        assert fleet.attempt("call", "winch", "wind", "speed=1", f"seconds={LONG}").returncode == 3
        wait_until(lambda: speed(fleet) == 0, "the motor is off")


def test_without_the_key_a_cancelled_move_leaves_the_motor_on(tmp_path, connect):
    with winch(tmp_path, stop_on_cancel=None) as fleet:
        operator = connect(fleet.url("winch"))
        operator.cancel(wind(fleet, operator, LONG))
        wait_until(lambda: ("wind", "unknown") in audit(fleet, "wind"), "the move is given up")
        assert speed(fleet) == 1


def test_the_console_says_at_rest_only_of_what_is_confirmed(page, tmp_path):
    robots = {
        "checked": copter(stop_timeout="2s"),
        "rover": simulator("tumbller"),
        "unchecked": copter(rest_check=None),
    }
    with running(tmp_path, robots, PATH=path_with("mavlink")) as fleet:
        for name in ("checked", "unchecked"):
            fleet.run("call", name, "takeoff")
        open_by_link(page, fleet)
        page.locator("#stop-all").click()
        rows, told = page.locator("#estop li"), re.compile("^told to stopunchecked.*emergency RTL")
        expect(rows).to_have_text([re.compile("^unconfirmedchecked.*has not held"), told, "at restrover"])
        expect(page.locator("#held")).to_contain_text("1 of 3 confirmed at rest")
        for name in ("checked", "unchecked"):
            expect(card(page, name).get_by_text("at rest", exact=True)).to_have_count(0)

        for name in ("checked", "unchecked"):
            fleet.run("call", name, "land")
        unseen = re.compile("^unconfirmedunchecked.*came after the stop")
        expect(rows).to_have_text([unseen, "at restchecked, rover"])
        expect(page.locator("#held")).to_contain_text("2 of 3 confirmed at rest")
