"""The console's topic panel, in headless Chromium, with a stock WebSocket client as the other side."""

import re
from datetime import datetime

import pytest
from playwright.sync_api import expect

from access.web import fetch
from console.agent import Agent, agents, join, peers, said, say, tool_form
from console.page import MARKUP, card, escape_twice, height, open_by_link, press, sign_in
from harness import wait_until

ECHO = {
    "name": "echo",
    "description": MARKUP,
    "inputSchema": {"type": "object", "properties": {"count": {"type": "integer"}}},
}


@pytest.fixture
def agent(fleet):
    with agents(fleet) as join_as:
        yield join_as


def echo_form(page, bot: Agent):
    press(page, f"{bot.name} agent")
    bot.shake_hands()
    bot.answer(bot.asked("tools/list"), result={"tools": [None], "nextCursor": "more"})
    bot.answer(bot.asked("tools/list"), result={"tools": [ECHO]})
    return tool_form(page, "echo")


def test_it_joins_when_asked_shows_who_is_there_and_what_was_said_and_talks(page, fleet, agent):
    bot, urls = agent("bot"), []
    agent("other", "yard")
    for text in ["first", "second"]:
        bot.say(text)
    page.on("websocket", lambda socket: urls.append(socket.url))
    open_by_link(page, fleet)
    page.get_by_label("Topic name").focus()
    expect(page.locator("#topics option")).to_have_count(2)
    assert not [url for url in urls if "/v0/" in url]
    expect(page.locator("#room")).to_be_hidden()

    join(page)
    assert urls[-1].endswith("/v0/ws?kind=human&topic=fleet")
    joined = bot.next(lambda it: it["kind"] == "presence")["payload"]["participant"]
    assert (joined["id"], joined["kind"]) == ("console", "human")
    expect(peers(page)).to_have_text(["bot agent", "drone robot", "rover robot", "gateway"])
    expect(said(page)).to_have_text(["first", "second"])
    say(page, "hello")
    assert bot.next(lambda it: it["from"] == "console")["payload"]["params"]["text"] == "hello"
    bot.say(f"{MARKUP}\u202e")
    expect(said(page)).to_have_text(["first", "second", "hello", MARKUP + r"\u{202e}"])
    assert page.locator("#topic img").count() == 0

    fleet.run("stop", "rover")
    expect(peers(page)).to_have_text(["bot agent", "drone robot", "gateway"])
    press(page, "Leave")
    bot.next(
        lambda it: it["payload"].get("event") == "leave" and it["payload"]["participant"]["id"] == "console"
    )
    expect(page.locator("#room")).to_be_hidden()


def test_only_the_newest_lines_are_kept(page, fleet, agent):
    bots = [agent(f"bot{number}") for number in range(3)]
    for number in range(210):
        bots[number % 3].say(str(number))
    open_by_link(page, fleet)
    join(page)
    expect(said(page)).to_have_text([str(number) for number in range(10, 210)])
    bots[0].say("210")
    expect(said(page)).to_have_text([str(number) for number in range(11, 211)])
    expect(said(page).last).to_be_in_viewport()


def test_an_agents_tool_is_called_after_the_handshake_and_can_be_cancelled(page, fleet, agent):
    bot = agent("bot")
    open_by_link(page, fleet)
    join(page)
    echo = echo_form(page, bot)
    result = echo.get_by_role("status")
    echo.get_by_label("count").fill("9007199254740993")
    press(echo, "Call")
    request = bot.asked("tools/call")
    params = request["payload"]["params"]
    assert params["arguments"] == {"count": 9007199254740993}
    progress = params["_meta"] | {"progress": 1, "message": "half way"}
    bot.send(["console"], method="notifications/progress", params=progress)
    expect(result).to_contain_text("half way")
    bot.answer(
        request, result={"content": [{"type": "text", "text": MARKUP}, None, {"text": {"toString": 1}}]}
    )
    expect(result.locator("pre")).to_have_text([MARKUP, "null", re.compile("toString")])
    assert page.locator("#topic img").count() == 0

    press(echo, "Call")
    request = bot.asked("tools/call")
    press(echo, "Cancel")
    assert bot.asked("notifications/cancelled")["payload"]["params"]["requestId"] == request["payload"]["id"]
    expect(result).to_contain_text(re.compile("outcome unknown.*cancelled"))

    press(echo, "Call")
    bot.asked("tools/call")
    bot.socket.close()
    expect(result).to_contain_text("outcome unknown")
    press(echo, "Call")
    expect(result).to_contain_text("not sent")


def test_it_answers_requests(page, fleet, agent):
    open_by_link(page, fleet)
    join(page)
    bot = agent("bot")
    assert bot.ask("console", "initialize")["result"]["protocolVersion"] == "2025-06-18"
    assert bot.ask("console", "ping") == {"jsonrpc": "2.0", "id": 7, "result": {}}
    assert bot.ask("console", "tools/list")["result"] == {"tools": []}
    assert bot.ask("console", "resources/list")["error"]["code"] == -32601


def test_a_space_shows_its_events_and_the_gateways_tools_move_the_seat(page, fleet, agent):
    god = agent("god", "lab.bay2", "admin")
    god.space("space_narrate", text="The door opens.")
    open_by_link(page, fleet)
    join(page)
    press(page, "gateway")
    enter = tool_form(page, "space_enter")
    enter.get_by_label("space").fill("lab.bay2")
    press(enter, "Call")
    expect(enter.get_by_role("status")).to_contain_text('"topic": "lab.bay2"')
    expect(page.get_by_label("Topic name")).to_have_value("lab.bay2")
    god.space("space_place_robot", robot="rover")
    expect(page.get_by_role("log")).to_contain_text(
        re.compile("god narratesThe door opens.*console entered.*god robot placed.*rover")
    )
    expect(peers(page)).to_have_text(["god agent", "rover robot", "gateway"])

    press(page, "rover robot")
    online = tool_form(page, "tumbller_is_online")
    press(online, "Call")
    expect(online.get_by_role("status")).to_contain_text('"online": true')
    assert fleet.callers_of("tumbller_is_online") == [("console", "admin")]


def test_refusals_are_shown(page, fleet):
    sign_in(page, fleet, fleet.add_key("vi", "viewer", "--topics", "fleet"))
    problem = page.locator("#topic-problem")
    for topic in ["yard", "no good"]:
        page.get_by_label("Topic name").fill(topic)
        press(page, "Join")
        expect(page.locator("#seat")).to_have_text("not joined")
        expect(problem).not_to_be_empty()

    join(page)
    expect(problem).to_be_empty()
    expect(page.get_by_label("Say something")).to_be_hidden()
    press(page, "gateway")
    enter = tool_form(page, "space_enter")
    enter.get_by_label("space").fill("yard")
    press(enter, "Call")
    expect(enter.get_by_role("status")).to_contain_text(re.compile("not sent.*yard", re.S))


def test_a_lost_connection_shows_and_comes_back_without_repeating_a_call(page, fleet, agent):
    bot = agent("bot", "yard")
    open_by_link(page, fleet)
    join(page, "yard")
    echo = echo_form(page, bot)
    press(echo, "Call")
    bot.asked("tools/call")
    page.clock.install()
    page.clock.pause_at(datetime.now().timestamp() + 5)
    fleet.kill_proxy()
    expect(page.locator("#seat")).to_have_text("reconnecting")
    expect(peers(page)).to_have_count(0)
    expect(echo.get_by_role("status")).to_contain_text("outcome unknown")
    say(page, "anyone?")
    expect(page.locator("#say-problem")).to_contain_text("Not sent")

    bot = agent("bot", "yard")
    bot.say("while you were out")
    page.clock.resume()
    expect(page.locator("#seat")).to_have_text("joined")
    expect(said(page)).to_have_text(["while you were out"])
    echo.get_by_label("count").fill("2")
    press(echo, "Call")
    bot.shake_hands()
    assert bot.asked("tools/call")["payload"]["params"]["arguments"] == {"count": 2}


def test_a_socket_that_died_in_silence_is_replaced_once_the_fleet_is_heard_again(page, fleet):
    watches, seats = [], []
    page.route_web_socket("**/fleet/watch", lambda socket: watches.append(socket.connect_to_server()))
    page.route_web_socket(re.compile("/v0/ws"), lambda socket: seats.append(socket.connect_to_server()))
    page.goto(f"{fleet.status()['url']}/console/")
    join(page)
    seats[0].on_message(lambda _lost: None)
    watches[0].close()
    wait_until(lambda: page.locator("#seat").inner_text() == "joined" and len(seats) == 2, "it is replaced")
    expect(page.locator("#seat")).to_have_text("joined")
    say(page, "hello")
    expect(said(page)).to_have_text(["hello"])


@pytest.mark.parametrize("cause", ["somewhere else", "no longer"])
def test_a_seat_that_is_taken_away_is_not_taken_back(page, browser, fleet, agent, cause):
    god, key = agent("god", "lab.bay2", "admin"), fleet.add_key("ada")
    page.clock.install()
    sign_in(page, fleet, key)
    join(page, "lab.bay2")
    page.evaluate(
        """() => {
            window.opened = [];
            const construct = (target, given) => (opened.push(String(given[0])), new target(...given));
            window.WebSocket = new Proxy(WebSocket, { construct });
        }"""
    )
    with browser.new_page() as second:
        if cause == "somewhere else":
            sign_in(second, fleet, key)
            join(second, "lab.bay2")
        else:
            god.space("space_set_role", participant="ada", role="none")
        expect(page.locator("#topic-problem")).to_contain_text(cause)
        page.clock.fast_forward(60_000)
        assert not [url for url in page.evaluate("opened") if "/v0/" in url]
        expect(page.locator("#seat")).to_have_text("not joined")


def test_signing_out_leaves_and_keeps_nothing_for_the_next_user(page, fleet):
    key = fleet.add_key("ada")
    open_by_link(page, fleet)
    join(page, "yard")
    say(page, "hello")
    expect(said(page)).to_have_text(["hello"])
    press(page, "Sign out")
    url = f"{fleet.status()['url']}/v0/topics/yard/participants"
    wait_until(lambda: fetch(url, token=key).json()["participants"] == [], "the console has left")
    page.get_by_label("Key", exact=True).fill(key)
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Join")).to_be_visible()
    expect(page.get_by_label("Topic name")).to_have_value("")
    expect(page.locator("#talk")).to_be_empty()


@pytest.mark.parametrize("width", [360, 1280])
def test_it_moves_no_stop_button_and_the_keyboard_stops_all_from_its_input(page, fleet, agent, width):
    def places():
        scrolled = page.evaluate("scrollY")
        boxes = [card(page, name).locator(".stop").bounding_box() for name in ("drone", "rover")]
        return [(box["x"], round(box["y"] + scrolled)) for box in boxes], page.locator(
            "#stop-all"
        ).bounding_box()

    page.set_viewport_size({"width": width, "height": 740})
    open_by_link(page, fleet)
    expect(height(page)).to_be_visible()
    expect(page.get_by_text("No telemetry")).to_have_count(0)
    before = places()
    join(page)
    agent("bot").say("x" * 3000)
    expect(said(page)).to_have_count(1)
    peers(page).last.press("Enter")
    tool_form(page, "space_narrate")
    assert places() == before
    assert page.evaluate("document.documentElement.scrollWidth") == width

    page.get_by_label("Say something").focus()
    escape_twice(page)
    expect(page.locator("#held")).to_contain_text("2 of 2 confirmed at rest")
