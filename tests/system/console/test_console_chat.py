"""What is said in a topic is not lost, misdated or garbled by the console."""

import re
import time
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from console.agent import GATEWAY, agents, join, said, say
from console.page import sign_in, signed_in_by_forwarder
from harness import running, simulator
from hosts.forwarder import DOWN, UP


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with running(tmp_path_factory.mktemp("chat"), {"rover": simulator("tumbller")}) as fleet:
        fleet.key = fleet.add_key("ada")
        yield fleet


@pytest.fixture(scope="module")
def agent(lab):
    with agents(lab) as join_as:
        yield join_as


@pytest.fixture
def link(page, lab):
    """The page's way to the fleet, with the page signed in over it."""
    with signed_in_by_forwarder(page, lab, lab.key) as forwarder:
        yield forwarder


def expect_kept(page, text: str):
    expect(page.locator("#say-problem")).to_contain_text("Not sent")
    expect(page.get_by_label("Say something")).to_have_value(text)


def test_a_line_that_a_cut_link_has_lost_is_kept_and_can_be_sent_again(page, link):
    join(page, "cut")
    with link.stalled():
        say(page, "mind the door")
        link.reset()
        expect_kept(page, "mind the door")
        expect(page.locator("#lost")).to_be_visible()
        page.keyboard.press("Enter")
        expect_kept(page, "mind the door")
    expect(page.locator("#seat")).to_have_text("joined")
    expect_kept(page, "mind the door")
    page.keyboard.press("Enter")
    expect(said(page)).to_have_text(["mind the door"])
    expect(page.locator("#say-problem")).to_be_empty()


@pytest.mark.parametrize("direction", [UP, DOWN])
def test_a_stalled_line_is_kept_until_it_has_got_through(page, link, direction):
    join(page, direction)
    with link.stalled(direction):
        say(page, "mind the door")
        expect_kept(page, "mind the door")
    expect(said(page)).to_have_text(["mind the door"])
    expect(page.get_by_label("Say something")).to_have_value("")
    expect(page.locator("#say-problem")).to_be_empty()


def test_a_line_that_gets_through_late_does_not_vouch_for_the_next(page, lab):
    held, servers = [], []

    def hold_chat(socket):
        servers.append(server := socket.connect_to_server())
        socket.on_message(lambda frame: held.append(frame) if "chat/message" in frame else server.send(frame))

    page.route_web_socket(re.compile("/v0/ws"), hold_chat)
    sign_in(page, lab, lab.key)
    join(page, "late")
    for text in ("first", "second"):
        say(page, text)
    expect_kept(page, "first second")
    servers[0].send(held[0])
    expect(said(page)).to_have_text(["first"])
    expect_kept(page, "second")


def test_the_chat_is_there_after_many_calls_of_ones_own(page, lab, agent):
    bot = agent("caller", "busy")
    bot.say("before the calls")
    for _ in range(520):
        bot.ask(GATEWAY, "tools/call", name="space_get_permissions")
    bot.socket.close()
    sign_in(page, lab, bot.key)
    join(page, "busy")
    expect(said(page)).to_have_text(["before the calls"])


def test_each_line_has_the_fleets_time_whatever_the_clocks_of_its_sender_and_reader(page, lab, agent):
    bot = agent("early", "clocks")
    bot.say("before", ts="2001-02-03T04:05:06Z")
    page.clock.install(time=time.time() + 30 * 3600)
    sign_in(page, lab, lab.key)
    join(page, "clocks")
    expect(said(page)).to_have_count(1)
    bot.say("live", ts="2001-02-03T04:05:06Z")
    say(page, "own")
    stamp = datetime.fromisoformat(bot.next(lambda it: it["from"] == "ada" and it["kind"] == "mcp")["ts"])
    assert abs((datetime.now(UTC) - stamp).total_seconds()) < 120
    expect(said(page)).to_have_text(["before", "live", "own"])
    for shown in page.locator("#talk time").all_inner_texts():
        behind = datetime.now() - datetime.strptime(shown[-8:], "%H:%M:%S")
        assert (behind.seconds + 5) % 86400 < 120, shown
        assert len(shown) == 8 or datetime.now().hour == 0


def test_emoji_and_words_keep_their_joiners_and_other_hidden_marks_are_spelt_out(page, lab, agent):
    whole = [
        "👩\u200d💻 ❤\ufe0f\u200d🔥 👩🏽\u200d🚀",
        "🏴\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f",
        "می\u200cخواهم",
        "PDF\u200cها",
        "ශ්\u200dරී",
        "ភាសា\u200bខ្មែរ",
    ]
    spelt = {
        "st\u200d\u200dop": r"st\u{200d}\u{200d}op",
        "go\u200b": r"go\u{200b}",
        "ب\u202ego": r"ب\u{202e}go",
    }
    bot = agent("writer", "scripts")
    sign_in(page, lab, lab.key)
    join(page, "scripts")
    for text in [*whole, *spelt]:
        bot.say(text)
    expect(said(page)).to_have_count(len(whole) + len(spelt))
    assert said(page).all_text_contents() == [*whole, *spelt.values()]
