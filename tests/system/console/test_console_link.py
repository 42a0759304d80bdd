"""The console over a link that stalls, and in a tab that sleeps."""

import re
import time
from contextlib import ExitStack, contextmanager, suppress

import pytest
from playwright.sync_api import expect

from console.agent import agents, join, said, say
from console.cart import cart
from console.lab import held
from console.page import card, form, frozen, press, signed_in_by_forwarder
from harness import running, simulator, wait_until
from hosts.forwarder import DOWN, UP

# Longer than the page waits for the fleet before it gives a connection up.
NAP_SECONDS = 9


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    robots = {"cart": cart(moves=False), "drone": simulator("tello"), "rover": simulator("tumbller")}
    with running(tmp_path_factory.mktemp("link"), robots) as fleet:
        fleet.key = fleet.add_key("ada", "admin")
        yield fleet


@pytest.fixture
def link(page, fleet):
    """The page's way to the fleet, with the page signed in over it."""
    fleet.run("resume")
    with signed_in_by_forwarder(page, fleet, fleet.key) as forwarder:
        expect(card(page, "drone")).to_contain_text("device online")
        yield forwarder


@contextmanager
def asleep(page):
    """Halts the tab's process, since Chromium does not put a tab to sleep while Playwright drives it."""
    browser = page.context.browser.new_browser_cdp_session()
    tabs = [
        it["id"]
        for it in browser.send("SystemInfo.getProcessInfo")["processInfo"]
        if it["type"] == "renderer"
    ]
    assert tabs
    with ExitStack() as halted:
        for pid in tabs:
            # That of an earlier test may just have ended.
            with suppress(ProcessLookupError):
                halted.enter_context(frozen(pid))
        yield
        time.sleep(NAP_SECONDS)


def test_on_a_stalled_link_nothing_looks_live_and_no_move_is_left_to_arrive_later(page, fleet, link):
    takeoff = form(page, "drone", "tello_takeoff")
    with link.stalled():
        expect(page.locator("#lost")).to_be_visible()
        expect(card(page, "drone")).to_contain_text("device unknown")
        press(takeoff, "Call")
        expect(takeoff.locator(".result .pill")).to_have_text("not sent")
    expect(page.locator("#link")).to_have_text("live")
    expect(card(page, "drone")).to_contain_text("device online")
    assert "tello_takeoff" not in fleet.run("audit")


def test_a_move_is_not_repeated_by_the_browser_when_its_connection_is_cut(page, fleet, link):
    # A browser repeats a request only on a connection that it has used before, here to list the tools.
    roll = form(page, "cart", "roll")
    press(roll, "Call")
    expect(roll.locator(".result .pill")).to_have_text("running")
    link.reset()
    expect(roll.locator(".result .pill")).to_have_text("outcome unknown")
    assert fleet.run("audit").count(" roll ") == 1


def test_a_stop_that_a_stall_holds_up_is_not_confirmed_until_it_has_arrived(page, fleet, link):
    with link.stalled(UP):
        page.locator("#stop-all").click()
        expect(page.locator("#alarm")).to_contain_text("E-stop all: NOT confirmed")
        assert held(fleet) == []
    expect(page.locator("#held")).to_contain_text("2 of 2 confirmed at rest")
    expect(page.locator("#alarm")).to_be_hidden()


def test_a_stop_gets_through_while_only_the_answers_are_held_up(page, fleet, link):
    with link.stalled(DOWN):
        expect(page.locator("#lost")).to_be_visible()
        press(page, "E-stop rover")
        wait_until(lambda: held(fleet) == ["rover"], "the rover is held")
        expect(page.locator("#alarm")).to_contain_text("E-stop rover: NOT confirmed")
    expect(page.locator("#held")).to_contain_text("1 of 1 confirmed at rest")
    expect(page.locator("#alarm")).to_be_hidden()


@pytest.mark.parametrize("is_cut", [False, True])
def test_a_tab_that_has_slept_catches_up_with_what_it_has_missed(page, fleet, link, is_cut):
    topic = f"sleep-{is_cut}"
    join(page, topic)
    with agents(fleet) as join_as, asleep(page):
        if is_cut:
            link.reset()
        fleet.run("call", "rover", "tumbller_move", "direction=stop")
        fleet.run("estop", "drone")
        join_as(f"bot-{is_cut}".lower(), topic).say("while you slept")
    expect(card(page, "drone").locator(".badges")).to_have_text("heldat rest")
    expect(page.locator("#calls")).to_contain_text(re.compile("fleet estop.*tumbller_move"))
    expect(said(page)).to_have_text(["while you slept"])
    expect(page.locator("#link")).to_have_text("live")
    say(page, "awake")
    expect(said(page)).to_have_text(["while you slept", "awake"])


def test_a_computer_that_wakes_with_no_network_shows_nothing_as_live(page, link):
    page.clock.install()
    with link.stalled():
        # The time of day has gone on during the sleep, and the timers have not.
        page.clock.set_system_time(page.evaluate("Date.now()") / 1000 + 2.5 * 3600)
        expect(page.locator("#lost")).to_have_attribute("data-age", "Last heard 2 h ago.")
        expect(card(page, "drone").locator(".gauge.stale")).to_have_count(3)
        link.reset()
    expect(page.locator("#link")).to_have_text("live")
    expect(card(page, "drone").locator(".gauge.stale")).to_have_count(0)
    page.locator("#stop-all").click()
    expect(page.locator("#held")).to_contain_text("2 of 2 confirmed at rest")
