"""The console, in headless Firefox."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from access.web import call
from console.firefox import ENTER, ESCAPE, running_firefox
from console.lab import LAB, held
from harness import running, simulator, wait_until


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with running(tmp_path_factory.mktemp("fleet"), LAB | {"drone": simulator("tello")}) as fleet:
        yield fleet


@pytest.fixture(scope="module")
def firefox(tmp_path_factory):
    with running_firefox(tmp_path_factory.mktemp("firefox")) as firefox:
        yield firefox


@pytest.fixture
def tab(firefox, fleet):
    """Signed in by a link. Fails the test if the page throws."""
    fleet.run("resume")
    firefox.goto(fleet.run("console", "--print").strip())
    firefox.see("#you", "console · admin")
    yield firefox
    firefox.run("() => sessionStorage.clear()")
    firefox.goto("about:blank")
    faults, firefox.faults = firefox.faults, []
    assert faults == []


def test_a_link_signs_in_and_a_reload_stays_signed_in(tab, fleet):
    assert tab.run("() => location.href")["value"] == f"{fleet.status()['url']}/console/"
    tab.command("browsingContext.reload", context=tab.context, wait="complete")
    tab.see("#you", "console · admin")
    tab.see("#link", "live")
    tab.see("article[aria-label=drone] .gauge:not(.stale)", "Battery")


def test_a_form_holds_back_a_value_out_of_range_and_sends_a_good_one(tab, fleet):
    fleet.run("call", "drone", "tello_takeoff")
    form = "form[aria-label=tello_move]"
    tab.click("[aria-label='Open drone']")
    tab.click("summary", "tello_move")
    tab.run("(it) => it.focus()", tab.see(f"{form} select"))
    tab.type("up")
    tab.click(f"{form} input")
    tab.type(f"3{ENTER}")
    tab.see(f"{form} input:user-invalid")
    tab.type(f"0{ENTER}")
    tab.see(f"{form} [role=status] .pill", "ok")

    assert fleet.callers_of("tello_move") == [("console", "admin")]
    lines = map(json.loads, fleet.run("audit", "--json").splitlines())
    sent = {json.dumps(line["arguments"], sort_keys=True) for line in lines if line["tool"] == "tello_move"}
    assert sent == {'{"direction": "up", "distance": 30}'}


def test_a_place_on_the_map_sends_a_robot_there_and_its_marker_follows(tab, fleet):
    tab.see(".site .marker[aria-label^='base at 0.0, 0.0 m']")
    tab.click(".place[aria-label=Kitchen] circle")
    tab.see("#question", "Send base to Kitchen?")
    tab.click("#question button", "Send")
    tab.see(".trip .pill", "ok")
    pose = call(fleet.url("base"), None, "ros2_get_status")["structuredContent"]["pose"]
    assert (pose["x_m"], pose["y_m"]) != (0, 0)
    tab.see(f".site .marker[aria-label^='base at {pose['x_m']:.1f}, {pose['y_m']:.1f} m']")


def test_esc_twice_stops_all_from_within_a_form_and_resuming_asks_first(tab, fleet):
    tab.click("[aria-label='Open drone']")
    tab.click("summary", "tello_move")
    tab.click("form[aria-label=tello_move] input")
    tab.type(ESCAPE * 2)
    tab.see("#held", "3 of 3 confirmed at rest")

    tab.click("#estop button", "Resume all")
    tab.see("#question", "Let all robots act again?")
    assert held(fleet) == ["base", "drone", "rover"]
    tab.click("#question button", "Resume")
    wait_until(lambda: not tab.find("#held"), "the page shows no stop")
    assert held(fleet) == []


def test_a_call_runs_once_it_is_approved(tab, fleet):
    with ThreadPoolExecutor() as pool:
        asked = pool.submit(call, fleet.url("rover"), None, "tumbller_move", direction="left")
        tab.see(".approval", "anonymous asks for tumbller_move on rover")
        tab.see(".approval pre", "left")
        assert not asked.done()
        tab.click(".approval button", "Approve")
        assert not asked.result()["isError"]
        tab.see("#calls li", "approved by console")
