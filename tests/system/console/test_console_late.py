"""What is held up on its way from the page passes no later stop, and a stop does nothing else."""

import json

import pytest
from playwright.sync_api import expect

from access.web import call
from console.agent import join, tool_form
from console.cart import cart
from console.lab import held
from console.page import card, form, press, signed_in_by_forwarder
from harness import running, wait_until
from missions.lab import step

SLOW = {"pace": {"speed": {"minimum": 0.5}}}


@pytest.fixture
def fleet(tmp_path):
    robots = {
        "cart": cart(stop_tool={"name": "halt"}),
        "pacer": cart(stop_tool={"name": "pace"}, argument_limits=SLOW),
    }
    with running(tmp_path, robots) as fleet:
        fleet.key = fleet.add_key("ada", "admin")
        yield fleet


@pytest.fixture
def link(page, fleet):
    with signed_in_by_forwarder(page, fleet, fleet.key) as forwarder:
        expect(card(page, "cart")).to_be_visible()
        yield forwarder


def endings(fleet, tool: str) -> list[tuple[str, str]]:
    lines = map(json.loads, fleet.run("audit", "--json").splitlines())
    return [(it["class"], it["outcome"]) for it in lines if it["tool"] == tool and it["outcome"] != "begun"]


def held_back(page) -> list:
    """From now on the page's calls wait in the browser, as when other tabs have all its connections."""
    requests = []
    page.route("**/fleet/mcp", lambda route: requests.append(route))
    return requests


def test_a_resume_that_is_held_up_does_not_lift_a_later_estop(page, fleet, link):
    fleet.run("estop", "cart")
    requests = held_back(page)
    press(page, "Resume all")
    press(page.locator("#question"), "Resume")
    wait_until(lambda: page.title() and requests, "the page has asked")
    fleet.run("estop")
    requests[0].continue_()
    assert wait_until(lambda: endings(fleet, "fleet_resume"), "it arrives")[0][1] != "ok"
    assert held(fleet) == ["cart", "pacer"]


def test_a_move_that_is_held_up_does_not_pass_a_later_stop(page, fleet, link):
    roll, requests = form(page, "cart", "roll"), held_back(page)
    press(roll, "Call")
    wait_until(lambda: page.title() and requests, "the page has asked")
    fleet.run("call", "cart", "halt")
    requests[0].continue_()
    expect(roll.locator(".result .pill")).to_have_text("not sent")


def test_a_move_in_a_topic_that_is_held_up_does_not_pass_a_later_stop(page, fleet, link):
    join(page)
    press(page, "cart robot")
    roll = tool_form(page, "roll")
    with link.stalled():
        press(roll, "Call")
        fleet.run("call", "cart", "halt")
    expect(roll.locator(".result .pill")).to_have_text("not sent")


def test_what_only_looks_like_a_stop_is_not_run_when_the_link_returns(page, fleet, link):
    pace = form(page, "pacer", "pace")
    pace.get_by_label("speed").fill("2")
    with link.stalled():
        expect(page.locator("#lost")).to_be_visible()
        press(pace, "Call")
    expect(pace.locator(".result .pill")).to_have_text("not sent")
    assert endings(fleet, "pace") == []


def test_limits_on_its_fields_hold_back_no_stop(page, fleet, link):
    pace = form(page, "pacer", "pace")
    press(pace, "Call as a stop")
    expect(pace.locator(".result .pill")).to_have_text("ok")
    assert endings(fleet, "pace") == [("stop", "ok")]


def test_a_cancel_that_the_page_repeats_does_not_cut_finally_short(page, fleet, link):
    mission = {"steps": [step("cart", "roll")], "finally": [{"wait": "1m"}]}
    call(fleet.url("fleet"), fleet.key, "fleet_run_mission", id="m", mission=mission)
    cancel = page.get_by_label("Cancel mission m")
    expect(cancel).to_be_visible()
    with link.stalled(), page.expect_request(lambda it: "fleet_cancel_mission" in (it.post_data or "")):
        cancel.click()
    wait_until(lambda: page.title() and endings(fleet, "fleet_cancel_mission"), "it arrives")
    call(fleet.url("fleet"), fleet.key, "fleet_cancel_mission", id="m", hurry=False)
    expect(page.locator(".mission")).to_contain_text("step 2: wait")


def test_the_page_is_live_again_after_its_clock_is_put_forward(page, link):
    page.evaluate("() => { const real = Date.now; Date.now = () => real() + 4000 }")
    expect(page.locator("#lost")).to_be_visible()
    expect(page.locator("#link")).to_have_text("live")
