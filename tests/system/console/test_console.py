"""The console, in headless Chromium."""

import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor

from playwright.sync_api import expect

from access.web import call, fetch
from console.page import MARKUP, card, escape_twice, form, frozen, height, open_by_link, press, sign_in
from harness import running, simulator, wait_until
from peers import python


def test_a_link_signs_in_once_and_the_page_loads_only_its_own_files(page, browser, fleet):
    key, asked = fleet.run("key", "add", "ada", "--role", "operator"), []
    page.on("request", lambda request: asked.append(request.url))
    link = open_by_link(page, fleet)
    base = fleet.status()["url"]
    assert page.url == f"{base}/console/"
    assert all(url.startswith(base) for url in asked)
    assert "frame-ancestors 'none'" in fetch(f"{base}/console/").headers["content-security-policy"]
    expect(card(page, "drone")).to_contain_text(re.compile("simulated.*ready.*up .*0\\srestarts.*Battery"))

    os.kill(fleet.status()["proxy"]["pid"], signal.SIGKILL)
    with browser.new_page() as second:
        second.goto(link)
        expect(second.get_by_text("That link has been used")).to_be_visible()
        sign_in(second, fleet, "fleet_wrong")
        expect(second.get_by_text("That key is not valid")).to_be_visible()
        sign_in(second, fleet, key)
        expect(second.locator("#you")).to_have_text("ada · operator")
        fleet.run("key", "revoke", "ada")
        expect(second.get_by_text("You have been signed out")).to_be_visible()
        expect(card(second, "drone")).to_have_count(0)


def test_take_off_from_a_form_then_stop_and_see_it_land(page, fleet):
    open_by_link(page, fleet)
    expect(height(page)).to_have_text("0")
    takeoff = form(page, "drone", "tello_takeoff")
    press(takeoff, "Call")
    expect(takeoff.get_by_role("status")).to_contain_text('"status": "ok"')
    expect(height(page)).to_have_text(re.compile("[78]0"))
    page.keyboard.press("Escape")
    expect(page.locator("#calls li").first).to_contain_text(
        re.compile("tello_takeoff.*ok.*console → drone.* s")
    )

    press(page, "E-stop drone")
    expect(page.locator("#estop li")).to_have_text(["at restdrone"])
    expect(height(page)).to_have_text("0")
    assert [robot["estop"] for robot in fleet.status()["robots"]] == [True, False]

    press(page, "Resume drone")
    press(page.locator("#question"), "Cancel")
    assert fleet.robot("drone")["estop"]
    press(page, "Resume all")
    press(page.locator("#question"), "Resume")
    expect(page.locator("#estop")).to_be_hidden()
    assert not fleet.robot("drone")["estop"]


def test_the_keyboard_stops_all_from_within_a_form_and_each_answer_is_shown(page, tmp_path):
    arm = {"command": python("mcp1", "children/odd_schemas.py")}
    with running(tmp_path, {"arm": arm, "rover": simulator("tumbller")}) as fleet:
        open_by_link(page, fleet)
        form(page, "arm", "pick").get_by_label("label").focus()
        escape_twice(page)
        expect(page.locator("#estop li")).to_have_text([re.compile("no stop tool.*arm"), "at restrover"])
        expect(page.locator("#held")).to_contain_text("1 of 2 confirmed at rest")


def test_a_call_is_approved_or_denied_with_its_exact_arguments_in_view(page, tmp_path):
    rover = simulator("tumbller") | {"require_approval": ["tumbller_move"]}
    with running(tmp_path, {"rover": rover}) as fleet, ThreadPoolExecutor() as pool:
        open_by_link(page, fleet)
        for direction, verdict, has_failed in [(f"{MARKUP}\u202e", "Deny", True), ("left", "Approve", False)]:
            asked = pool.submit(call, fleet.url("rover"), None, "tumbller_move", direction=direction)
            approval = page.locator(".approval")
            expect(approval).to_contain_text("anonymous asks for tumbller_move on rover")
            expect(approval.locator("pre")).to_contain_text(direction.replace("\u202e", r"\u202e"))
            press(approval, verdict)
            assert asked.result()["isError"] == has_failed
            expect(approval).to_have_count(0)
        assert page.locator("main img").count() == 0


def test_a_killed_robot_is_seen_to_return_and_its_process_can_be_managed(page, fleet):
    open_by_link(page, fleet)
    press(page, "Open rover")
    press(page, "Log")
    os.kill(fleet.robot("rover")["pid"], signal.SIGKILL)
    expect(card(page, "rover")).to_contain_text(re.compile("ready.*1\\srestart"))
    expect(page.locator(".log")).to_contain_text("SIGKILL")
    press(page, "Stop process")
    press(page.locator("#question"), "Stop")
    expect(card(page, "rover")).to_contain_text("stopped")
    press(page, "Start process")
    expect(card(page, "rover")).to_contain_text("ready")


def test_a_viewer_sees_only_its_own_and_can_stop_but_not_act(page, fleet):
    viewer = fleet.run("key", "add", "vi", "--role", "viewer", "--robots", "rover")
    owner = fleet.run("key", "add", "ada", "--role", "operator").strip()
    call(fleet.url("fleet"), owner, "fleet_claim_robot", robot="rover")
    call(fleet.url("rover"), owner, "tumbller_get_temperature_humidity")
    sign_in(page, fleet, viewer)
    expect(page.get_by_role("article")).to_have_count(1)
    expect(card(page, "rover")).to_contain_text(re.compile("Claimed by ada.*Temperature"))
    expect(page.locator("#calls li")).to_have_count(0)

    move = form(page, "rover", "tumbller_move")
    expect(move).to_contain_text('only as a stop, with {"direction":"stop"}')
    expect(move.get_by_label("direction")).to_have_count(0)
    press(move, "Call")
    expect(move.get_by_role("status").locator(".pill")).to_have_text("ok")
    page.locator("#stop-all").click()
    expect(page.locator("#estop")).to_contain_text("An admin can resume")
    expect(page.get_by_role("button", name=re.compile("Resume|Log|Release|Claim|process"))).to_have_count(0)
    assert [robot["estop"] for robot in fleet.status()["robots"]] == [False, True]


def test_a_lost_connection_is_unmistakable_and_a_stop_then_says_so(page, fleet):
    open_by_link(page, fleet)
    expect(height(page)).to_be_visible()
    status = fleet.status()
    # The supervisor first, or it would replace the proxy.
    with frozen(status["supervisor"]["pid"]), frozen(status["proxy"]["pid"]):
        expect(page.locator("#lost")).to_be_visible()
        expect(page).to_have_title(re.compile("OFFLINE"))
        expect(card(page, "drone").locator(".gauge.stale")).to_have_count(3)
        page.locator("#stop-all").click()
        expect(page.locator("#alarm")).to_contain_text("E-stop all: NOT confirmed")
        press(page, "E-stop rover")
        expect(page.locator("#alarm")).to_contain_text(re.compile("E-stop all: NOT.*E-stop rover: NOT"))
    expect(page.locator("#lost")).to_be_hidden()
    expect(page.locator("#alarm")).to_be_hidden()
    expect(card(page, "drone").locator(".gauge.stale")).to_have_count(0)


def test_any_servers_tool_gets_a_form_and_its_text_stays_text(page, tmp_path):
    with running(tmp_path, {"arm": {"command": python("mcp1", "children/odd_schemas.py")}}) as fleet:
        open_by_link(page, fleet)
        pick = form(page, "arm", "pick")
        expect(pick).to_contain_text(re.compile(f"{re.escape(MARKUP)}.*1 to 9, required"))
        pick.get_by_label("grip").select_option("firm")
        pick.get_by_label("force").fill("10")
        pick.get_by_label("x", exact=True).fill("1")
        press(pick, "Call")
        expect(pick.locator(":is(input, textarea):invalid")).to_have_count(2)

        pick.get_by_label("force").fill("9")
        pick.get_by_label("y", exact=True).fill("2.5")
        pick.get_by_label("label").fill(MARKUP)
        pick.get_by_label("slowly").select_option("false")
        press(pick, "Call")
        expect(pick.get_by_role("status").locator("pre")).to_have_text(f"firm 9 1.0,2.5 {MARKUP} False None")
        expect(page.locator("#calls li")).to_have_count(1)
        assert page.locator("main img, dialog img").count() == 0


def test_a_photo_shows_in_the_form_and_on_the_card(page, fleet):
    open_by_link(page, fleet)
    photo = form(page, "drone", "tello_get_photo")
    press(photo, "Call")
    for picture in [photo.get_by_role("img"), card(page, "drone").get_by_role("img")]:
        expect(picture).not_to_have_js_property("naturalWidth", 0)


def test_an_open_console_keeps_no_drone_in_the_air(page, tmp_path):
    with running(tmp_path, {"drone": simulator("tello", "--land-after", "2")}) as fleet:
        open_by_link(page, fleet)
        fleet.run("call", "drone", "tello_takeoff")
        expect(card(page, "drone")).to_contain_text("it was left hovering")
        wait_until(
            lambda: '"is_flying":false' in fleet.run("call", "drone", "tello_get_status"), "it has landed"
        )


def test_on_a_phone_with_many_robots_the_stop_stays_on_screen(page, tmp_path):
    with running(tmp_path, {f"rover{number}": simulator("tumbller") for number in range(12)}) as fleet:
        page.set_viewport_size({"width": 360, "height": 740})
        open_by_link(page, fleet)
        card(page, "rover11").scroll_into_view_if_needed()
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        press(page, "Open rover11")
        expect(page.locator("#stop-all")).to_be_in_viewport(ratio=1)
        page.locator("#stop-all").click()
        expect(page.locator("#held")).to_contain_text("12 of 12 confirmed at rest")
        press(page, "Close")
        page.get_by_label("Filter robots").fill("rover1")
        expect(page.get_by_role("article")).to_have_count(3)


def test_a_stop_needs_no_free_connection_and_moves_no_other_stop_button(page, fleet):
    open_by_link(page, fleet)
    expect(height(page)).to_be_visible()
    page.route("**/fleet/mcp", lambda _stalled: None)
    other = page.get_by_role("button", name="E-stop rover")
    place = other.bounding_box()
    press(page, "E-stop drone")
    expect(page.locator("#estop li")).to_have_text(["at restdrone"])
    assert other.bounding_box() == place
    assert "fleet_estop" in fleet.run("audit", "--caller", "console")

    press(page, "Resume all")
    fleet.run("estop", "rover")
    expect(page.locator("#question")).to_be_hidden()


def test_a_paused_feed_is_not_left_for_the_next_user(page, fleet):
    viewer = fleet.run("key", "add", "vi", "--role", "viewer")
    open_by_link(page, fleet)
    fleet.run("call", "drone", "tello_is_online")
    expect(page.locator("#calls li")).to_have_count(1)
    press(page, "Pause")
    press(page, "Sign out")
    page.get_by_label("Key", exact=True).fill(viewer)
    press(page.locator("#sign-in"), "Sign in")
    expect(page.locator("#you")).to_have_text("vi · viewer")
    expect(page.locator("#calls li")).to_have_count(0)
