"""Missions in the console: their approval, their progress and their review."""

import re

import pytest
from playwright.sync_api import expect

from access.web import call
from console.page import MARKUP, card, height, open_by_link, press, sign_in
from harness import running, simulator
from missions.lab import step

DRONE = simulator("tello", "--sim-speed", "10")
TAKEOFF, LAND = step("drone", "tello_takeoff"), step("drone", "tello_land")
FORWARD = step("drone", "tello_move", direction="forward", distance=100)
LONG_WAIT = {"wait": "10m"}


@pytest.fixture
def fleet(tmp_path):
    with running(tmp_path, {"drone": DRONE}) as fleet:
        yield fleet


@pytest.fixture
def guarded(tmp_path):
    with running(tmp_path, {"drone": DRONE | {"require_approval": ["tello_takeoff", "tello_move"]}}) as fleet:
        yield fleet


def start(fleet, id: str, *steps: dict, key: str | None = None, name="Survey"):
    mission = {"name": name, "steps": steps, "finally": [LAND]}
    result = call(fleet.url("fleet"), key, "fleet_run_mission", mission=mission, id=id)
    assert not result.get("isError"), result


def row(page, id: str):
    return page.locator(".mission", has=page.get_by_label(f"Review mission {id}", exact=True))


def review(page, id: str):
    press(page, f"Review mission {id}")
    return page.get_by_role("list", name="Steps").get_by_role("listitem")


def test_a_mission_is_approved_by_its_plan_and_reviewed_with_its_path_and_photos(page, guarded):
    open_by_link(page, guarded)
    start(guarded, "monday", TAKEOFF, FORWARD, step("drone", "tello_get_photo"), name=MARKUP)
    approval = page.locator(".approval")
    expect(approval).to_contain_text(f"asks to run the mission {MARKUP}")
    expect(approval.get_by_label("Plan")).to_contain_text(re.compile("takeoff.*100.*finally.*land", re.S))
    expect(approval.get_by_label("Rehearsal")).to_contain_text("4 of 4 steps succeed")
    expect(row(page, "monday").locator(".pill")).to_have_text("awaits approval")
    press(approval, "Approve")
    expect(row(page, "monday").locator(".pill")).to_have_text("ok")

    steps = review(page, "monday")
    expect(steps.locator(".pill")).to_have_text(["ok"] * 4)
    expect(steps.nth(2).get_by_role("img")).not_to_have_js_property("naturalWidth", 0)
    starts = [bar.bounding_box()["x"] for bar in steps.locator(".span span").all()]
    assert len(starts) == 4 and starts == sorted(starts) and starts[0] < starts[-1]
    drone = page.get_by_role("group", name="The path of drone").get_by_role("img")
    expect(drone).to_have_accessible_name(re.compile("drone at 1.0, 0.0 m.*reckoned"))
    page.get_by_role("slider", name="Time").press("Home")
    expect(drone).to_have_accessible_name(re.compile("drone at 0.0, 0.0 m"))


def test_a_rehearsal_that_fails_is_plain_at_the_approval_and_a_denial_runs_nothing(page, guarded):
    open_by_link(page, guarded)
    start(guarded, "grounded", FORWARD)
    approval = page.locator(".approval")
    expect(approval.locator(".pill")).to_have_text("fails")
    press(approval, "Deny")
    expect(row(page, "grounded").locator(".pill")).to_have_text("cancelled")
    expect(review(page, "grounded").first.locator(".pill")).to_have_text("not run")


def test_a_running_mission_shows_its_progress_after_a_reload_and_can_be_cancelled(page, fleet):
    open_by_link(page, fleet)
    start(fleet, "long", TAKEOFF, LONG_WAIT, FORWARD)
    mission = row(page, "long")
    expect(mission).to_contain_text("1 of 4 steps done · step 2: wait")
    page.reload()
    expect(mission.get_by_role("progressbar")).to_have_js_property("position", 0.25)
    expect(card(page, "drone")).to_contain_text("Claimed by mission long")
    press(page, "Cancel mission long")
    expect(mission.locator(".pill")).to_have_text("cancelled")
    expect(mission.get_by_role("button")).to_have_text(["Review"])
    expect(height(page)).to_have_text("0")
    expect(review(page, "long").locator(".pill")).to_have_text(["ok", "cancelled", "not run", "ok"])


def test_a_failed_mission_says_why_and_is_still_there_after_a_reload_and_a_restart(page, fleet):
    open_by_link(page, fleet)
    start(fleet, "grounded", FORWARD, TAKEOFF)
    mission = row(page, "grounded")
    expect(mission.locator(".pill")).to_have_text("failed")
    expect(mission).to_contain_text("step 1: the drone is not seen to fly")
    page.reload()
    expect(mission.locator(".pill")).to_have_text("failed")
    fleet.down()
    fleet.up()
    open_by_link(page, fleet)
    press(page, "Show earlier ones")
    expect(mission).to_contain_text(re.compile("Survey.*failed.*step 1"))
    steps = review(page, "grounded")
    expect(steps.locator(".pill")).to_have_text(["not sent", "not run", "skipped"])
    expect(steps.first).to_contain_text("call tello_takeoff first")


def test_a_mission_that_a_crash_cuts_off_is_not_left_running(page, fleet):
    open_by_link(page, fleet)
    start(fleet, "long", TAKEOFF, LONG_WAIT)
    expect(row(page, "long")).to_contain_text("step 2")
    fleet.kill_proxy()
    expect(row(page, "long").locator(".pill")).to_have_text("outcome unknown")
    expect(row(page, "long").get_by_role("button")).to_have_text(["Review"])


def test_a_mission_is_seen_by_its_caller_and_by_admins_alone(page, fleet):
    ada, others = fleet.add_key("ada"), [fleet.add_key("bob"), fleet.add_key("vi", "viewer")]
    start(fleet, "hers", TAKEOFF, LONG_WAIT, key=ada)
    open_by_link(page, fleet)
    expect(row(page, "hers")).to_contain_text(re.compile("ada.*step 2"))
    for key in others:
        press(page, "Sign out")
        sign_in(page, fleet, key)
        expect(card(page, "drone")).to_contain_text("Claimed by")
        expect(page.locator(".mission")).to_have_count(0)
    press(page, "Sign out")
    sign_in(page, fleet, ada)
    press(page, "Cancel mission hers")
    expect(row(page, "hers").locator(".pill")).to_have_text("cancelled")

    for key in others:
        press(page, "Sign out")
        sign_in(page, fleet, key)
        press(page, "Show earlier ones")
        expect(page.locator("#mission-list")).to_have_text("There is no mission that you may see.")
