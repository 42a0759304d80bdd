"""The console says only what is so."""

import os
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta

import pytest
from playwright.sync_api import expect

from access.web import call, free_port
from console.agent import join, tool_form
from console.cart import cart
from console.lab import waiting
from console.page import card, form, open_by_link, press, sign_in, type_key
from harness import configured, running, simulator, wait_until

HALTS = {"stop_tool": {"name": "halt"}}
LINK_REQUEST = "**/fleet/console"


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    robots = {
        "bare": cart(),
        "cart": cart(**HALTS),
        "drone": simulator("tello", "--sim-speed", "20") | {"require_approval": ["tello_takeoff"]},
        "jammed": cart(stop_tool={"name": "jam"}),
    }
    with running(tmp_path_factory.mktemp("truth"), robots) as fleet:
        fleet.add_key("first")
        yield fleet


@pytest.fixture
def lab(shared):
    yield shared
    shared.run("call", "cart", "halt")
    shared.run("resume")


def lines(page, tool: str):
    """The lines of a tool in the list of calls, newest first."""
    return page.locator("#calls li").filter(has=page.get_by_text(tool, exact=True))


def state(within):
    return within.locator(".result .pill, .heading .pill")


def start(page, tool: str):
    """Calls a tool of the open panel."""
    page.locator("#panel summary", has_text=tool).click()
    opened = page.get_by_role("form", name=tool, exact=True)
    press(opened, "Call")
    return opened


@pytest.mark.parametrize("has_keys", [False, True])
def test_it_comes_back_by_itself_after_down_and_up_with_a_working_stop(page, tmp_path, has_keys):
    port = free_port()
    with configured(tmp_path, {"robots": {"rover": simulator("tumbller")}}) as fleet:
        fleet.up(port=port)
        if has_keys:
            fleet.add_key("ada")
        open_by_link(page, fleet)
        fleet.down()
        expect(page.locator("#lost")).to_be_visible()
        fleet.up(port=port)
        expect(page.locator("#notice")).to_contain_text("no longer its admin")
        expect(page.locator("#link")).to_have_text("live")
        expect(page.locator("#sign-in")).to_be_hidden()
        page.locator("#stop-all").click()
        expect(page.locator("#held")).to_contain_text("1 of 1 confirmed at rest")
        assert fleet.robot("rover")["estop"]

        open_by_link(page, fleet)
        expect(page.locator("#notice")).to_be_hidden()


@pytest.mark.parametrize("way", ["sign-out", "topic", "reload", "link"])
def test_a_request_is_withdrawn_when_its_asker_is_gone_from_the_page(page, lab, way):
    sign_in(page, lab, lab.add_key(f"asker-{way}"))
    if way == "topic":
        join(page)
        press(page, "drone robot")
    takeoff = tool_form(page, "tello_takeoff") if way == "topic" else form(page, "drone", "tello_takeoff")
    press(takeoff, "Call")
    expect(state(takeoff)).to_have_text("awaits approval")
    [request] = waiting(lab)
    if way == "reload":
        page.reload()
    elif way == "link":
        open_by_link(page, lab)
    else:
        press(page, "Sign out")
    wait_until(lambda: request not in waiting(lab), "the request is withdrawn")
    assert lab.attempt("approve", request).returncode != 0
    assert '"is_flying":false' in lab.run("call", "drone", "tello_get_status")


def test_a_killed_proxy_leaves_the_history_and_its_move_is_outcome_unknown(page, tmp_path):
    with running(tmp_path, {"cart": cart(**HALTS)}) as fleet:
        open_by_link(page, fleet)
        press(page, "Open cart")
        expect(state(start(page, "pace"))).to_have_text("ok")
        roll = start(page, "roll")
        expect(state(lines(page, "roll"))).to_have_text("running")
        fleet.kill_proxy()
        expect(state(roll)).to_have_text("outcome unknown")
        for _ in ("as it is", "after a reload"):
            expect(lines(page, "roll")).to_contain_text(re.compile("outcome unknown.*crash"))
            expect(state(lines(page, "pace"))).to_have_text("ok")
            page.reload()
        assert fleet.run("audit").count(" roll ") == 1, "the browser has repeated the move"


def test_a_reload_keeps_ones_own_calls_however_many_others_have_made(page, lab):
    own, other, url = lab.add_key("owner"), lab.add_key("busy"), lab.url("cart")
    sign_in(page, lab, own)
    press(page, "Open cart")
    for tool in ("look", "pace"):
        expect(state(start(page, tool))).to_have_text("ok")
    for tool in ("look", "pace") * 110:
        assert not call(url, other, tool)["isError"]
    page.reload()
    for tool in ("look", "pace"):
        expect(lines(page, tool)).to_contain_text(["owner → cart"])
    expect(page.locator("#calls")).not_to_contain_text("busy")


def test_a_running_move_stays_at_the_top_through_any_number_of_calls(page, lab):
    key, url = lab.add_key("reader"), lab.url("cart")
    open_by_link(page, lab)
    with ThreadPoolExecutor() as pool:
        pool.submit(call, url, key, "turn")
        expect(state(lines(page, "turn").first)).to_have_text("running")
        for tool in ("look", "pace") * 110:
            call(url, key, tool)
        call(url, key, "pace", speed=1.25)
        for _ in ("after a reload", "once more"):
            expect(page.locator("#calls")).to_contain_text("1.25")
            expect(page.locator("#calls li").first).to_contain_text(re.compile("turn.*running.*reader"))
            page.reload()
        expect(state(lines(page, "turn").first)).to_have_text("running")
        call(url, key, "halt")
    expect(page.locator("#calls")).not_to_contain_text("running")
    expect(state(lines(page, "turn").first)).to_have_text("ok")


@pytest.mark.parametrize("role", ["admin", "viewer"])
def test_acts_of_the_command_line_are_listed_with_who(page, tmp_path, role):
    with running(tmp_path, {"rover": simulator("tumbller")}) as fleet:
        sign_in(page, fleet, fleet.add_key("ada", role))
        expect(card(page, "rover")).to_be_visible()
        for act in ("estop", "resume", "restart"):
            fleet.run(act, "rover")
            expect(lines(page, f"fleet {act}")).to_contain_text([re.compile("ok.*cli → rover")])
        fleet.run("estop")
        expect(state(lines(page, "fleet estop"))).to_have_text(["ok", "ok"])


@pytest.mark.parametrize("place", ["panel", "topic"])
def test_an_open_form_takes_the_new_unit_and_range_after_a_reload(page, tmp_path, place):
    with running(tmp_path, {"cart": cart("m/s")}) as fleet:
        open_by_link(page, fleet)
        if place == "topic":
            join(page)
            press(page, "cart robot")
        pace = tool_form(page, "pace") if place == "topic" else form(page, "cart", "pace")
        expect(pace).to_contain_text("Speed in m/s")
        pace.get_by_label("speed").fill("2")
        fleet.configure({"robots": {"cart": cart("mm/s")}})
        fleet.run("reload")
        expect(pace).to_contain_text(re.compile("has changed.*Speed in mm/s"))
        expect(pace.get_by_label("speed")).to_have_value("")
        pace.get_by_label("speed").fill("1500")
        press(pace, "Call")
        expect(state(pace)).to_have_text("ok")


def test_ending_a_process_promises_rest_only_where_there_is_a_stop(page, lab):
    open_by_link(page, lab)
    question = page.locator("#question")
    for robot, words in [("bare", "NOT brought"), ("cart", "first brought"), ("drone", "first brought")]:
        press(page, f"Open {robot}")
        press(page, "Log")
        for verb in ("Stop", "Restart"):
            press(page, f"{verb} process")
            expect(question).to_contain_text(re.compile(f"{verb} the process of {robot}.*{words} to rest"))
            press(question, "Cancel")
        press(page, "Close")


def test_a_stop_tool_passes_while_the_page_has_all_the_calls_that_it_allows(page, lab):
    sign_in(page, lab, lab.add_key("mover"))
    press(page, "Open cart")
    moves = [start(page, tool) for tool in ("roll", "turn", "lift")]
    for move in moves:
        expect(state(move)).to_have_text("running")
    expect(state(start(page, "tilt"))).to_have_text("not sent")
    expect(state(start(page, "halt"))).to_have_text("ok")
    for move in moves:
        expect(move).to_contain_text("halted")
    tilt = page.get_by_role("form", name="tilt")
    press(tilt, "Call")
    expect(state(tilt)).to_have_text("running")


def test_a_rover_whose_simulator_is_killed_is_offline_and_grows_old(page, tmp_path):
    port = free_port()
    config = {
        "robots": {"rover": {"command": "tumbller-mcp", "args": ["--url", f"http://127.0.0.1:{port}"]}},
        "services": {
            "sim": {"command": "tumbller-mcp", "args": ["sim", "--port", str(port)], "restart": "never"}
        },
    }
    with configured(tmp_path, config) as fleet:
        fleet.up()
        open_by_link(page, fleet)
        rover = card(page, "rover")
        expect(rover).to_contain_text("device online")
        os.kill(fleet.status()["services"][0]["pid"], signal.SIGKILL)
        expect(rover).to_contain_text("device offline")
        expect(rover.locator(".age")).to_have_text(re.compile(r"Heard ([5-9]|\d\d) s ago"))
        expect(page.locator("#summary")).to_have_text("1 offline")
        page.reload()
        expect(rover.locator(".device")).to_have_text(re.compile(r"device offlineHeard ([5-9]|\d\d) s ago"))
        expect(rover.locator(".facts")).not_to_contain_text("online")


def test_a_held_robots_panel_says_so_and_resumes_it(page, lab):
    open_by_link(page, lab)
    press(page, "Open drone")
    status = page.locator("#panel .status")
    expect(status).to_contain_text("ready")
    lab.run("estop", "drone")
    expect(status.locator(".pill")).to_have_text(["simulated", "held", "at rest"])
    expect(card(page, "drone").locator(".badges")).not_to_contain_text("ready")
    press(status, "Resume")
    press(page.locator("#question"), "Resume")
    expect(status.locator(".pill")).to_have_text(["simulated", "ready"])
    assert not lab.robot("drone")["estop"]


def test_a_long_message_hides_no_unconfirmed_robot(page, lab):
    open_by_link(page, lab)
    page.locator("#stop-all").click()
    expect(page.locator("#held")).to_contain_text("1 of 4 confirmed at rest")
    rows = page.locator("#estop li")
    words = ["no stop toolbare", "told to stopcart", "unconfirmedjammed.*The brake", "at restdrone"]
    expect(rows).to_have_text([re.compile(it) for it in words])
    for row in rows.all():
        expect(row).to_be_in_viewport(ratio=1)
    expect(card(page, "jammed").locator(".badges .pill")).to_have_text(["held", "unconfirmed"])


@pytest.mark.parametrize(
    ("place", "ending"), [("panel", "cancel"), ("panel", "deny"), ("panel", "estop"), ("topic", "cancel")]
)
def test_the_form_and_the_list_have_one_word_for_a_call_that_waits_and_is_never_sent(
    page, lab, place, ending
):
    sign_in(page, lab, lab.add_key(f"{place}-{ending}"))
    if place == "topic":
        join(page)
        press(page, "drone robot")
    takeoff = tool_form(page, "tello_takeoff") if place == "topic" else form(page, "drone", "tello_takeoff")
    press(takeoff, "Call")
    both = [state(takeoff), state(lines(page, "tello_takeoff"))]
    for word in both:
        expect(word).to_have_text("awaits approval")
    if ending == "cancel":
        press(takeoff, "Cancel")
    elif ending == "deny":
        lab.run("deny", *waiting(lab))
    else:
        lab.run("estop", "drone")
    for word in both:
        expect(word).to_have_text("not sent")
    expect(takeoff).not_to_contain_text("may have run")


def test_the_form_and_the_list_have_one_word_for_a_move_that_is_cancelled(page, lab):
    sign_in(page, lab, lab.add_key("canceller"))
    press(page, "Open cart")
    roll = start(page, "roll")
    expect(state(roll)).to_have_text("running")
    press(roll, "Cancel")
    for within in (roll, lines(page, "roll")):
        expect(state(within)).to_have_text("outcome unknown")


@pytest.mark.parametrize("hours_wrong", [24, -30])
def test_a_claim_for_a_day_has_its_date_whatever_the_browsers_clock_says(page, lab, hours_wrong):
    page.clock.install(time=time.time() + hours_wrong * 3600)
    sign_in(page, lab, lab.add_key(f"claimer{hours_wrong}"))
    press(page, "Claim cart")
    page.locator("#question").get_by_label("For").select_option("86400")
    press(page.locator("#question"), "Claim")
    claim = card(page, "cart").locator(".claim span")
    expect(claim).to_contain_text("until")
    until = datetime.strptime(claim.inner_text().partition(" until ")[2], "%b %d, %Y, %H:%M:%S")
    assert abs(until.timestamp() - time.time() - timedelta(days=1).total_seconds()) < 120
    press(card(page, "cart"), "Release")
    press(page.locator("#question"), "End it")
    expect(claim).to_be_hidden()


def test_a_link_whose_request_fails_says_so_and_signs_in_once_it_can(page, lab):
    page.route(LINK_REQUEST, lambda route: route.abort())
    page.goto(lab.run("console", "--print").strip())
    expect(page.locator("#notice")).to_contain_text("The fleet did not answer")
    page.unroute(LINK_REQUEST)
    expect(page.locator("#you")).to_have_text("console · admin")
    expect(page.locator("#notice")).to_be_hidden()
    expect(page.locator("#sign-in")).to_be_hidden()


def test_a_link_whose_answer_is_lost_is_not_blamed_on_someone_else(page, lab):
    page.route(LINK_REQUEST, lambda route: (route.fetch(), route.abort()), times=1)
    page.goto(lab.run("console", "--print").strip())
    expect(page.locator("#notice")).to_contain_text("its answer may have been lost")
    type_key(page, lab.add_key("second"))
    expect(page.locator("#you")).to_have_text("second · operator")
    expect(page.locator("#notice")).to_be_hidden()


def test_a_key_ends_the_tries_of_a_link_that_gets_no_answer(page, lab):
    key = lab.add_key("patient")
    page.clock.install()
    page.route(LINK_REQUEST, lambda route: route.abort())
    page.goto(lab.run("console", "--print").strip())
    expect(page.locator("#notice")).to_contain_text("The fleet did not answer")
    type_key(page, f"Bearer {key}")
    expect(page.locator("#you")).to_have_text("patient · operator")
    expect(page).to_have_url(re.compile("/console/$"))
    # The jump also makes the page take its link for lost, until the next message.
    page.clock.run_for(5000)
    expect(page.locator("#link")).to_have_text("live")
    press(page, "Open cart")
    expect(state(start(page, "look"))).to_have_text("ok")
    expect(page.locator("#notice")).to_be_hidden()


def test_a_wrong_key_on_an_open_fleet_is_not_silently_anonymous(page, tmp_path):
    with running(tmp_path, {"rover": simulator("tumbller")}) as fleet:
        page.goto(f"{fleet.status()['url']}/console/")
        for key in ("fleet_wrong", "wrong"):
            press(page.locator("header"), "Sign in")
            type_key(page, key)
            expect(page.locator("#notice")).to_contain_text(re.compile("not valid.*anonymous"))
            expect(page.locator("#you")).to_contain_text("anonymous")
            press(page, "Dismiss")
