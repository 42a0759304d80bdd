"""A press in the console, or on the consent page, does what the person meant."""

import re
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qsl, urlsplit

import pytest
from playwright.sync_api import expect

from access.oauth import App, granted
from access.web import call, tool_names
from console.agent import join
from console.lab import held, waiting
from console.page import card, escape_twice, form, open_by_link, press, sign_in
from harness import configured, simulator, wait_until

CALLS = "**/fleet/mcp"
# Enough for the page to have a filter, and to be longer than the screen.
ROVERS = [f"rover{number}" for number in range(9)]


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    robots = {name: simulator("fakerover") for name in ROVERS}
    robots["gated"] = simulator("tumbller") | {"require_approval": ["tumbller_move"]}
    with configured(
        tmp_path_factory.mktemp("presses"), {"robots": robots, "oauth": {"enabled": True}}
    ) as fleet:
        fleet.keys = {name: fleet.add_key(name) for name in ("ada", "bo")}
        fleet.up()
        yield fleet


@pytest.fixture
def lab(shared):
    yield shared
    shared.run("resume")


@pytest.fixture
def ask(lab):
    """Asks for a move that needs approval, and returns once it waits."""

    def ask_as(name: str):
        before = len(waiting(lab))
        asked = pool.submit(call, lab.url("gated"), lab.keys[name], "tumbller_move", direction="left")
        wait_until(lambda: len(waiting(lab)) > before, "the call waits")
        return asked

    with ThreadPoolExecutor() as pool:
        yield ask_as
        for request in waiting(lab):
            lab.run("deny", request)


def claim(fleet, name: str, verb="claim"):
    assert not call(fleet.url("fleet"), fleet.keys[name], f"fleet_{verb}_robot", robot="rover0")["isError"]


def press_and_delay(page, within, name: str):
    """Returns the request that the press makes, which goes on only when it is told to."""
    delayed = []
    page.route(CALLS, lambda route: delayed.append(route), times=1)
    press(within, name)
    return wait_until(lambda: page.evaluate("true") and delayed, "the page has made its call")[0]


def stop_the_clock(page):
    """The page's timers then run only when the test says so, however slow the machine is."""
    page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 5)
    # The leap has made the fleet's last message look old.
    expect(page.locator("#link")).to_have_text("live")


@pytest.mark.parametrize("width", [360, 1280])
@pytest.mark.parametrize("verdict", ["Deny", "Approve"])
def test_a_second_click_does_not_decide_the_next_persons_request(page, lab, ask, verdict, width):
    page.set_viewport_size({"width": width, "height": 900})
    page.clock.install()
    first, second = ask("ada"), ask("bo")
    open_by_link(page, lab)
    button = page.locator(".approval", has_text="ada asks").get_by_role("button", name=verdict)
    button.click(trial=True)
    box = button.bounding_box()
    place = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    stop_the_clock(page)
    page.mouse.click(*place)
    expect(page.locator(".decided")).to_have_text({"Deny": "Denied.", "Approve": "Approved."}[verdict])
    assert first.result()["isError"] == (verdict == "Deny")

    sent = []
    page.on("request", lambda request: sent.append(request.url))
    for millis in (300, 700, 1600):
        page.clock.run_for(millis)
        page.mouse.click(*place)
    expect(page.locator(".decided")).to_have_count(0)
    expect(page.locator(".approval")).to_contain_text("bo asks")
    page.clock.resume()
    expect(page.get_by_role("button", name=verdict)).to_be_enabled()
    assert not sent and not second.done()


@pytest.mark.parametrize(
    ("verdict", "other", "words"),
    [
        ("Deny", "approve", "cli approved it first, so the call went ahead"),
        ("Approve", "deny", "was not sent"),
    ],
)
def test_a_decision_that_comes_second_says_what_became_of_the_call(page, lab, ask, verdict, other, words):
    asked = ask("ada")
    open_by_link(page, lab)
    late = press_and_delay(page, page.locator(".approval"), verdict)
    lab.run(other, *waiting(lab))
    late.continue_()
    expect(page.locator("#notice")).to_contain_text(words)
    assert asked.result()["isError"] == (other == "deny")


@pytest.mark.parametrize("is_confirmed", [False, True])
def test_release_does_not_end_a_claim_that_has_changed_hands(page, lab, is_confirmed):
    claim(lab, "ada")
    open_by_link(page, lab)
    press(card(page, "rover0"), "Release")
    question = page.locator("#question")
    expect(question).to_contain_text("End the claim of ada on rover0?")
    late = is_confirmed and press_and_delay(page, question, "End it")
    claim(lab, "ada", "release")
    claim(lab, "bo")
    if late:
        late.continue_()
    expect(page.locator("#notice")).to_contain_text("bo" if late else "has changed, so nothing was done")
    expect(question).to_be_hidden()
    assert lab.robot("rover0")["claim"]["holder"] == "bo"
    claim(lab, "bo", "release")


def test_esc_twice_closes_two_dialogs_and_stops_nothing(page, lab):
    sent = []
    page.on("websocket", lambda socket: socket.on("framesent", lambda frame: sent.append(frame)))
    open_by_link(page, lab)
    press(page, "Open rover0")
    press(page, "Log")
    press(page, "Stop process")
    escape_twice(page)
    expect(page.locator("dialog[open]")).to_have_count(0)

    press(page, "E-stop rover1")
    expect(page.locator("#estop li")).to_have_text([re.compile("rover1")])
    assert len([frame for frame in sent if "estop" in frame]) == 1
    assert held(lab) == ["rover1"]


@pytest.mark.parametrize("width", [360, 1280])
def test_a_waiting_request_is_never_more_than_one_press_away(page, lab, ask, width):
    page.set_viewport_size({"width": width, "height": 500})
    for _ in range(30):
        call(lab.url("gated"), lab.keys["ada"], "tumbller_is_online")
    open_by_link(page, lab)
    page.locator("#calls li").nth(29).scroll_into_view_if_needed()
    ask("ada")
    reminder = page.get_by_role("button", name="1 waiting for approval")
    expect(reminder).to_be_in_viewport(ratio=1)
    expect(page).to_have_title("(1) fleet")
    reminder.click()
    for part in (page.locator(".approval h2"), page.get_by_role("button", name="Approve")):
        expect(part).to_be_in_viewport(ratio=1)
        assert part.evaluate(IS_UNCOVERED)

    press(page, "Open rover0") if width > 360 else page.get_by_label("Open rover0").press("Enter")
    assert page.get_by_role("button", name="Approve").evaluate(IS_UNCOVERED)


IS_UNCOVERED = """(element) => {
    const { x, y, width, height } = element.getBoundingClientRect();
    return element.contains(document.elementFromPoint(x + width / 2, y + height / 2));
}"""


@pytest.mark.parametrize(
    ("name", "key", "offered"),
    [
        ("viewer", ["viewer"], []),
        ("operator", ["operator"], ["Claim"]),
        ("guest", ["operator", "--robots", "rover0:viewer", "rover1:viewer", "gated"], []),
    ],
)
def test_a_role_is_offered_only_the_controls_that_can_work(page, lab, ask, name, key, offered):
    claim(lab, "ada")
    lab.run("estop", "rover2")
    ask("ada")
    sign_in(page, lab, lab.add_key(name, *key))
    expect(card(page, "rover0")).to_contain_text("Claimed by ada")
    expect(card(page, "rover0").get_by_role("button")).to_have_text(["Open", "E-stop"])
    expect(card(page, "rover1").get_by_role("button")).to_have_text([*offered, "Open", "E-stop"])
    press(page, "Open rover1")
    expect(page.locator("#panel summary").first).to_be_visible()
    expect(
        page.get_by_role("button", name=re.compile("Resume|Log|process|Approve|Deny|waiting"))
    ).to_have_count(0)
    claim(lab, "ada", "release")


def test_an_admin_of_one_robot_resumes_with_each_button_that_it_is_offered(page, lab):
    sign_in(page, lab, lab.add_key("keeper", "admin", "--robots", "rover0"))
    for button in ("Resume rover0", "Resume all"):
        page.locator("#stop-all").click()
        expect(page.locator("#held")).to_contain_text("1 of 1")
        press(page, button)
        press(page.locator("#question"), "Resume")
        expect(page.locator("#held")).to_be_hidden()


def test_a_viewer_in_a_topic_is_offered_no_tool_that_changes_a_space(page, lab):
    sign_in(page, lab, lab.add_key("listener", "viewer"))
    join(page)
    press(page, "gateway")
    tools = page.locator("#peer-tools")
    expect(tools).to_contain_text("space_enter")
    expect(page.get_by_label("Say something")).to_be_hidden()
    assert not re.findall(
        "space_(?:narrate|add|set|place|remove|create)", " ".join(tools.locator("summary").all_inner_texts())
    )


@pytest.mark.parametrize(("width", "text_size"), [(320, 16), (320, 32), (768, 48)])
def test_the_stop_button_is_whole_on_a_narrow_screen_and_with_large_text(page, lab, width, text_size):
    page.set_viewport_size({"width": width, "height": 640})
    page.context.new_cdp_session(page).send("Page.setFontSizes", {"fontSizes": {"standard": text_size}})
    sign_in(page, lab, lab.add_key(f"someone-with-a-long-name-{width}-{text_size}"))
    stop = page.locator("#stop-all")
    for step in (card(page, "rover8").scroll_into_view_if_needed, lambda: form(page, "rover8", "move")):
        step()
        expect(stop).to_be_in_viewport(ratio=1)
        assert stop.evaluate("it => it.scrollWidth <= it.clientWidth") and stop.evaluate(IS_UNCOVERED)
    assert stop.evaluate("it => parseFloat(getComputedStyle(it).fontSize)") >= 0.9 * text_size
    # A phone widens its layout to the widest thing in it, and the header with it.
    assert page.evaluate("document.documentElement.scrollWidth") == width


def test_back_closes_a_panel_with_its_question_and_only_then_leaves(page, lab):
    open_by_link(page, lab)
    console = page.url
    press(page, "Open rover0")
    press(page, "Close")
    for robot in ("rover1", "rover0"):
        page.get_by_label(f"Open {robot}").press("Enter")
    press(page, "Log")
    press(page, "Stop process")
    page.go_back()
    expect(page.locator("dialog[open]")).to_have_count(0)
    assert page.url == console
    expect(page.locator("#link")).to_have_text("live")
    page.go_back()
    assert page.url == "about:blank"


def test_the_filter_matches_only_names_and_says_when_none_does(page, lab):
    open_by_link(page, lab)
    cards, nothing = page.get_by_role("article"), page.locator("#no-robots")
    for word in ("ready", "simulated", "e-stop"):
        page.get_by_label("Filter robots").fill(word)
        expect(nothing).to_have_text(f'No robot or host has "{word}" in its name.')
        expect(cards).to_have_count(0)
    page.get_by_label("Filter robots").fill(" GAT ")
    expect(cards.locator("h3")).to_have_text(["gated"])
    expect(nothing).to_be_empty()


def consent(page, fleet, robot: str) -> App:
    """Opens the consent page for a client whose own page is the fleet's health check."""
    app = App(fleet.status()["url"], redirect_uris=[f"{fleet.status()['url']}/health"])
    page.goto(app.authorize_url(resource=fleet.url(robot)))
    return app


def allow(page, key: str):
    page.get_by_label("Your fleet key").fill(key)
    press(page, "Allow")


def token_of(page, app: App) -> str:
    expect(page).to_have_url(re.compile("code="))
    return granted(app.exchange(dict(parse_qsl(urlsplit(page.url).query))["code"]))["access_token"]


@pytest.mark.parametrize("pasted", ["Bearer {}", " bearer  {} "])
def test_the_consent_page_takes_a_key_that_is_pasted_with_its_scheme(page, lab, pasted):
    app = consent(page, lab, "gated")
    allow(page, pasted.format(lab.keys["ada"]))
    assert "tumbller_move" in tool_names(lab.url("gated"), token_of(page, app))


def test_the_consent_page_grants_no_robot_that_the_key_cannot_reach(page, lab):
    app = consent(page, lab, "gated")
    allow(page, lab.add_key("elsewhere", "operator", "--robots", "rover0"))
    expect(page.get_by_role("alert")).to_contain_text("That key does not reach gated")
    allow(page, lab.add_key("here", "operator", "--robots", "gated"))
    assert "tumbller_move" in tool_names(lab.url("gated"), token_of(page, app))


def test_the_consent_page_grants_the_whole_fleet_to_a_key_of_one_robot(page, lab):
    app = consent(page, lab, "fleet")
    allow(page, lab.add_key("narrow", "operator", "--robots", "rover0"))
    assert "fleet_estop" in tool_names(lab.url("fleet"), token_of(page, app))
