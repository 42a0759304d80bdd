"""The console's map."""

import re

import pytest
from playwright.sync_api import expect

from console.mirror import mirror
from console.page import MARKUP, frozen, open_by_link, press, sign_in
from harness import running, simulator, wait_until
from site_maps.served import Proxied

SITE = {"command": "site-mcp", "args": ["--db", "site.db", "--example"]}
BASE = simulator("ros2", "--sim-nav-speed", "300")
STALE = re.compile("stale")


@pytest.fixture
def fleet(tmp_path):
    with running(tmp_path, {"base": BASE, "site": SITE}) as fleet:
        yield fleet


def level(page, name: str):
    return page.get_by_role("group", name=f"site · {name}", exact=True)


def marker(within, robot: str):
    return within.get_by_role("img", name=re.compile(f"^{robot} at "))


def answer(page, verdict: str):
    press(page.locator("#question"), verdict)


def status(fleet) -> dict:
    return Proxied(fleet.url("base"))("ros2_get_status")


def pose(x: object, y: object, **more: object) -> dict:
    return {"pose": {"frame": "map", "x_m": x, "y_m": y, "source": "localised", **more}}


def test_a_robot_is_sent_only_after_a_confirmation_and_leaves_a_trail(page, fleet):
    open_by_link(page, fleet)
    base = marker(level(page, "Ground floor"), "base")
    expect(base).to_have_accessible_name("base at 0.0, 0.0 m, heading 0°")
    press(page, "Lab")
    answer(page, "Cancel")
    press(page, "Kitchen")
    expect(page.locator("#question")).to_contain_text("Send base to Kitchen?")
    answer(page, "Send")
    expect(page.locator(".trip .pill")).to_have_text("ok")
    x, y, yaw = (status(fleet)["pose"][key] for key in ("x_m", "y_m", "yaw_deg"))
    assert (x, y, abs(yaw)) == pytest.approx((1, -4, 180), rel=0.25)
    expect(base).to_have_accessible_name(f"base at {x:.1f}, {y:.1f} m, heading {yaw:.0f}°")
    assert base.locator(".trail").get_attribute("d").count("L") > 1
    assert fleet.callers_of("ros2_navigate") == [("console", "admin")]

    room = page.get_by_role("button", name="Kitchen").locator("rect").bounding_box()
    body = page.evaluate("document.querySelector('.marker .body').getBoundingClientRect().toJSON()")
    assert room["x"] < body["x"] < room["x"] + room["width"]
    assert room["y"] < body["y"] < room["y"] + room["height"]


def test_one_of_several_robots_is_chosen_and_its_trip_can_be_cancelled(page, tmp_path):
    slow = simulator("ros2", "--sim-nav-speed", "10")
    with running(tmp_path, {"another": BASE, "base": slow, "site": SITE}) as fleet:
        open_by_link(page, fleet)
        for robot in ("another", "base"):
            expect(marker(page, robot)).to_be_visible()
        page.get_by_label("Place", exact=True).select_option(label="Lab")
        press(page, "Send a robot")
        page.get_by_label("Robot", exact=True).select_option("base")
        answer(page, "Send")
        trip = page.locator(".trip", has_text="base to Lab")
        expect(trip).to_contain_text("m to go")
        press(trip, "Cancel")
        wait_until(lambda: not status(fleet)["navigating"], "the base halts")
        assert status(fleet)["pose"]["x_m"] < 4.5
        expect(trip.get_by_role("button")).to_have_count(0)
        expect(marker(page, "another")).to_have_accessible_name(re.compile("at 0.0, 0.0 m"))


def test_a_robot_is_on_its_own_level_and_is_not_sent_to_another(page, fleet):
    open_by_link(page, fleet)
    expect(marker(level(page, "Ground floor"), "base")).to_be_visible()
    press(level(page, "First floor"), "Office")
    answer(page, "Send")
    expect(page.locator(".trip")).to_contain_text(re.compile("not sent.*another level"))

    place = page.get_by_label("Place", exact=True)
    place.select_option(label="Lab")
    kitchen = page.get_by_role("button", name="Kitchen")
    kitchen.focus()
    Proxied(fleet.url("site")).relate("Base", "located_in", "Office")
    expect(marker(level(page, "First floor"), "base")).to_be_visible()
    expect(marker(page, "base")).to_have_count(1)
    expect(place.locator(":checked")).to_have_text("Lab")
    expect(kitchen).to_be_focused()


def test_a_pose_that_is_only_reckoned_is_marked_and_kept_off_the_site(page, tmp_path):
    robots = {"base": simulator("ros2", "--sim-fault", "no-amcl"), "drone": simulator("tello"), "site": SITE}
    with running(tmp_path, robots) as fleet:
        open_by_link(page, fleet)
        expect(level(page, "Ground floor")).to_be_visible()
        for robot, frame in [("base", "odom"), ("drone", "takeoff")]:
            own = marker(page.get_by_role("group", name=f'{robot}, in its frame "{frame}"'), robot)
            expect(own).to_contain_text(f"{robot} (reckoned")
            expect(own.locator(".trail")).not_to_have_css("stroke-dasharray", "none")
        expect(page.locator(".site .marker")).to_have_count(0)


def test_a_silent_robot_turns_grey_where_it_was_last_seen(page, fleet):
    open_by_link(page, fleet)
    base = marker(page, "base")
    expect(base).to_have_text("base")
    colour = base.evaluate("it => getComputedStyle(it).color")
    with frozen(fleet.robot("base")["pid"]):
        expect(base).to_have_accessible_name(re.compile(r"at 0.0, 0.0 m.*, \d+ s ago"))
        expect(base).not_to_have_css("color", colour)
    expect(base).not_to_have_class(STALE)


def test_a_pose_that_makes_no_sense_is_not_drawn(page, tmp_path):
    file = tmp_path / "cart.json"
    with running(tmp_path, {"cart": mirror(file, state=pose(1, 2))}) as fleet:
        open_by_link(page, fleet)
        cart = marker(page, "cart")
        expect(cart).to_have_accessible_name("cart at 1.0, 2.0 m")
        mirror(file, state=pose(1e300, "north") | {"battery": 7})
        expect(page.locator(".gauge")).to_contain_text("7")
        expect(cart).to_have_accessible_name(re.compile("cart at 1.0, 2.0 m, .* ago"))
        mirror(file, state=pose(40, 2, yaw_deg=90))
        expect(cart).to_have_accessible_name("cart at 40.0, 2.0 m, heading 90°")
        assert not re.match(r"M[\d ]+L", cart.locator(".trail").get_attribute("d"))


def test_places_can_be_chosen_once_a_robot_that_navigates_has_joined(page, tmp_path):
    with running(tmp_path, {"site": SITE}) as fleet:
        open_by_link(page, fleet)
        expect(level(page, "Ground floor")).to_contain_text("Kitchen")
        expect(page.locator("#plots").get_by_role("button")).to_have_count(0)
        fleet.configure({"robots": {"base": BASE, "site": SITE}})
        fleet.run("reload")
        page.get_by_role("button", name="Kitchen").press("Enter")
        expect(page.locator("#question")).to_contain_text("Send base to Kitchen?")


def test_a_viewer_sees_no_hidden_place_and_can_send_nothing(page, fleet):
    site = Proxied(fleet.url("site"))
    for name, callers in [("Vault", ["ada", "anonymous"]), (MARKUP, None)]:
        room = site.add("room", name, callers, pose={"x_m": 9, "y_m": -5})
        site.relate(room["id"], "located_in", "Ground floor")
    viewer, owner = fleet.add_key("vi", "viewer"), fleet.add_key("ada")
    sign_in(page, fleet, viewer)
    expect(marker(level(page, "Ground floor"), "base")).to_be_visible()
    expect(level(page, "Ground floor")).to_contain_text(MARKUP)
    assert "Vault" not in page.content()
    expect(page.locator("#map").get_by_role("button")).to_have_text(["Refresh places"])

    press(page, "Sign out")
    sign_in(page, fleet, owner)
    expect(page.get_by_role("button", name="Vault")).to_be_visible()
