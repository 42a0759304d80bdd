"""What `/fleet/watch` tells and takes, and that no caller or robot can mislead the page through it."""

import json
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect
from websockets.sync.client import connect

from access.web import call, fetch, rpc
from console.cart import cart
from console.mirror import mirror
from console.page import card, open_by_link, sign_in
from harness import PATIENCE, running, wait_until
from missions.lab import step

CART = cart(stop_tool={"name": "halt"})


@pytest.fixture
def fleet(tmp_path):
    with running(tmp_path, {"cart": CART, "arm": CART}) as fleet:
        yield fleet


@contextmanager
def watching(fleet, **first):
    url = fleet.status()["url"].replace("http", "ws") + "/fleet/watch"
    with connect(url, proxy=None, max_queue=None) as socket:
        socket.send(json.dumps(first))
        yield socket


def next_with(socket, key: str) -> dict:
    while key not in (news := json.loads(socket.recv(PATIENCE))):
        pass
    return news


def console_token(fleet) -> str:
    code = fleet.run("console", "--print").strip().split("link=")[1]
    return fetch(f"{fleet.status()['url']}/fleet/console", code).json()["token"]


def test_a_stop_is_carried_out_in_any_message_and_with_no_id(fleet):
    stop = {"robot": "cart", "tool": "halt"}
    with watching(fleet, stop=stop) as socket:
        socket.send(json.dumps({"stop": stop | {"id": 1}, "estop": {"robot": "arm"}}))
        wait_until(
            lambda: fleet.run("audit").count(" halt ") == 2 and fleet.robot("arm")["estop"], "all stop"
        )


def test_a_new_proxy_tells_who_you_are_once_and_with_the_robots(fleet):
    for _ in range(3):
        fleet.kill_proxy()
        with watching(fleet) as socket:
            news = next_with(socket, "you")
            assert "fleet_estop" in news["you"]["tools"] and set(news["robots"]) == {"cart", "arm"}


def test_an_earlier_runs_console_is_not_taken_for_todays(fleet):
    fleet.add_key("ada")
    earlier = console_token(fleet)
    fleet.down()
    fleet.up()
    call(
        fleet.url("fleet"),
        console_token(fleet),
        "fleet_run_mission",
        id="m",
        mission={"steps": [step("cart", "roll")]},
    )
    assert call(fleet.url("fleet"), earlier, "fleet_get_mission", id="m")["isError"]
    with watching(fleet, token=earlier) as socket:
        news = next_with(socket, "you")
        assert (news["you"]["name"], news["missions"]) == ("console.earlier", [])
        assert "roll" not in [line["tool"] for line in news["calls"]]


def test_no_argument_hides_an_action(page, fleet):
    open_by_link(page, fleet)
    headers = {"Content-Type": "application/json", "Mcp-Method": "tools/call", "Mcp-Name": "pace"}
    meta = {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
    }
    params = {"name": "pace", "arguments": {"x": "HUGE"}, "_meta": meta}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
    fetch(
        fleet.url("cart"), body.replace('"HUGE"', "1e999"), headers | {"MCP-Protocol-Version": "2026-07-28"}
    )
    expect(page.locator("#calls")).to_contain_text("1e999")
    fleet.kill_proxy()
    page.reload()
    expect(page.locator("#calls")).to_contain_text("1e999")


def test_a_call_of_that_name_does_not_end_a_mission(page, fleet):
    ada, other = fleet.add_key("ada"), fleet.add_key("other")
    open_by_link(page, fleet)
    call(fleet.url("fleet"), ada, "fleet_run_mission", id="m", mission={"steps": [step("cart", "roll")]})
    expect(page.locator(".mission")).to_contain_text("step 1")
    call(fleet.url("fleet"), other, "mission", id="m")
    expect(page.locator("#calls")).to_contain_text("other")
    expect(page.locator(".mission .pill")).to_have_text("running")


def test_an_admin_of_one_robot_sees_how_anothers_mission_has_ended(page, fleet):
    ada = fleet.add_key("ada")
    sign_in(page, fleet, fleet.add_key("root", "admin", "--robots", "cart"))
    expect(card(page, "cart")).to_be_visible()
    call(
        fleet.url("fleet"),
        ada,
        "fleet_run_mission",
        id="m",
        mission={"steps": [{"wait": "10m"}, step("cart", "pace")]},
    )
    expect(page.locator(".mission .pill")).to_have_text("running")
    fleet.run("mission", "cancel", "m")
    expect(page.locator(".mission .pill")).to_have_text("cancelled")


def test_a_frame_that_is_no_text_costs_the_page_nothing(page, tmp_path):
    odd = mirror(tmp_path / "odd.json", state={"pose": {"frame": {"toString": 1}, "x_m": 1, "y_m": 1}})
    with running(tmp_path, {"odd": odd}) as fleet:
        open_by_link(page, fleet)
        expect(page.locator(".marker")).to_have_count(1)


def test_a_request_that_may_be_a_repeat_runs_only_if_it_is_a_stop(fleet):
    stale = {"Fleet-Once": "an earlier run/1"}
    answers = [
        rpc(fleet.url("cart"), None, "tools/call", stale, name=tool).json() for tool in ("pace", "halt")
    ]
    assert ["result" in it for it in answers] == [False, True]
