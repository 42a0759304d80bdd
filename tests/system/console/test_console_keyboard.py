"""The console with the keyboard alone. Nothing here clicks, or moves the focus by script."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from access.web import call
from console.lab import LAB, held
from console.page import card, escape_twice
from harness import running

MOST_TABS = 80


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with running(tmp_path_factory.mktemp("fleet"), LAB) as fleet:
        fleet.key = fleet.add_key("ada", "admin")
        yield fleet


@pytest.fixture(autouse=True)
def signed_in(page, fleet):
    fleet.run("resume")
    page.goto(f"{fleet.status()['url']}/console/")
    expect(page.get_by_label("Key", exact=True)).to_be_focused()
    page.keyboard.type(f"{fleet.key}\n")
    expect(page.locator("#you")).to_have_text("ada · admin")
    expect(page.get_by_role("button", name="Kitchen")).to_be_visible()


def button(within, name: str):
    return within.get_by_role("button", name=name, exact=True)


def tab_to(target):
    expect(target).to_be_visible()
    expect(target).to_be_enabled()
    for _ in range(MOST_TABS):
        if target.evaluate("it => it === document.activeElement"):
            return expect(target).to_be_in_viewport()
        target.page.keyboard.press("Tab")
    pytest.fail(f"Tab never reaches {target}")


def activate(target):
    tab_to(target)
    target.page.keyboard.press("Enter")


def test_a_tool_is_called_and_closing_its_panel_gives_the_focus_back(page):
    activate(button(page, "Open rover"))
    activate(page.locator("summary", has_text="tumbller_move"))
    move = page.get_by_role("form", name="tumbller_move")
    tab_to(move.get_by_label("direction"))
    page.keyboard.type("stop")
    activate(button(move, "Call"))
    expect(move.get_by_role("status").locator(".pill")).to_have_text("ok")
    page.keyboard.press("Escape")
    expect(button(page, "Open rover")).to_be_focused()


def test_a_call_is_approved_by_way_of_the_reminder(page, fleet):
    with ThreadPoolExecutor() as pool:
        asked = pool.submit(call, fleet.url("rover"), fleet.add_key("bo"), "tumbller_move", direction="left")
        activate(button(page, "1 waiting for approval"))
        expect(page.get_by_label("Arguments")).to_be_focused()
        activate(button(page, "Approve"))
        assert not asked.result()["isError"]
    expect(page.locator("#calls")).to_contain_text("approved by ada")


def test_a_robot_is_claimed_and_released(page):
    question = page.locator("#question")
    activate(button(page, "Claim rover"))
    expect(button(question, "Cancel")).to_be_focused()
    page.keyboard.press("Shift+Tab")
    page.keyboard.press("ArrowDown")
    expect(question.get_by_label("For")).to_have_value("1800")
    activate(button(question, "Claim"))
    expect(card(page, "rover")).to_contain_text("Claimed by ada")
    expect(button(page, "Claim rover")).to_be_focused()

    activate(button(card(page, "rover"), "Release"))
    activate(button(question, "End it"))
    expect(card(page, "rover").locator(".claim")).to_be_hidden()


def test_a_robot_is_sent_to_a_place_on_the_map(page, fleet):
    activate(button(page, "Kitchen"))
    expect(page.locator("#question")).to_contain_text("Send base to Kitchen?")
    activate(button(page.locator("#question"), "Send"))
    expect(page.locator(".trip .pill")).to_have_text("ok")
    assert fleet.callers_of("ros2_navigate") == [("ada", "admin")]


def test_the_focus_and_the_chosen_place_stay_when_the_map_is_read_again(page, fleet):
    places = page.get_by_label("Place", exact=True)
    tab_to(places)
    page.keyboard.type("Kitchen")
    tab_to(button(page, "Kitchen"))
    shed = {"entity_type": "room", "name": "Shed", "properties": {"pose": {"x_m": 1, "y_m": 1}}}
    assert not call(fleet.url("site"), fleet.key, "create_entity", **shed).get("isError")
    expect(button(page, "Shed").first).to_be_visible()
    assert places.evaluate("it => it.selectedOptions[0].text") == "Kitchen"
    expect(button(page, "Kitchen")).to_be_focused()


def test_one_robot_and_then_all_are_stopped_and_resumed(page, fleet):
    activate(button(page, "E-stop rover"))
    expect(page.locator("#held")).to_contain_text("1 of 1 confirmed at rest")
    escape_twice(page)
    expect(page.locator("#held")).to_contain_text("2 of 2 confirmed at rest")

    # A second press of Enter lands on Cancel.
    activate(button(page, "Resume all"))
    page.keyboard.press("Enter")
    expect(button(page, "Resume all")).to_be_focused()
    assert held(fleet) == ["base", "rover"]
    page.keyboard.press("Enter")
    activate(button(page.locator("#question"), "Resume"))
    expect(page.locator("#held")).to_be_hidden()
    assert held(fleet) == []
