"""The console and the consent page behind nginx with TLS, at the root and under a path."""

from urllib.parse import parse_qsl, urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from access.oauth import App, granted
from access.web import tool_names
from console.page import form, press
from console.tls import chromium_arguments, tls_before
from harness import configured, simulator
from peers import installed


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        program = installed("chromium") / "chromium"
        yield playwright.chromium.launch(executable_path=program, args=chromium_arguments())


@pytest.fixture(scope="module", params=["", "/robots/lab"], ids=["root", "path"])
def fleet(request, tmp_path_factory):
    config = {"robots": {"rover": simulator("tumbller")}, "oauth": {"enabled": True}}
    with configured(tmp_path_factory.mktemp("fleet"), config) as fleet:
        fleet.key = fleet.add_key("ada", "admin")
        fleet.up()
        with tls_before(fleet, request.param) as fleet.public_url:
            fleet.configure(config | {"public_url": fleet.public_url})
            fleet.run("reload")
            yield fleet


def test_a_key_signs_in_calls_chats_and_stops_through_the_public_address_alone(page, fleet):
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.on("websocket", lambda socket: asked.append(socket.url.replace("wss:", "https:")))
    page.goto(f"{fleet.public_url}/console")
    page.get_by_label("Key", exact=True).fill(fleet.key)
    press(page.locator("#sign-in"), "Sign in")
    expect(page.locator("#you")).to_have_text("ada · admin")

    read = form(page, "rover", "tumbller_is_online")
    press(read, "Call")
    expect(read.get_by_role("status").locator(".pill")).to_have_text("ok")
    press(page, "Close")

    press(page, "Join")
    page.get_by_label("Say something").fill("hello")
    press(page.locator("#say"), "Send")
    expect(page.locator("#talk")).to_contain_text("hello")

    page.locator("#stop-all").click()
    expect(page.locator("#held")).to_contain_text("1 of 1 confirmed at rest")
    press(page, "Resume all")
    press(page.locator("#question"), "Resume")
    expect(page.locator("#held")).to_be_hidden()
    assert f"{fleet.public_url}/fleet/watch" in asked
    assert [url for url in asked if not url.startswith(f"{fleet.public_url}/")] == []


def test_the_code_of_a_link_signs_in_at_the_public_address(page, fleet):
    code = urlsplit(fleet.run("console", "--print").strip()).fragment
    page.goto(f"{fleet.public_url}/console#{code}")
    expect(page.locator("#you")).to_have_text("console · admin")
    assert page.url == f"{fleet.public_url}/console/"


def test_the_consent_page_takes_a_key_after_a_wrong_one_and_its_code_works(page, fleet):
    # Any page will do as the client's, since only its address is read.
    back, resource = f"{fleet.public_url}/console/icon.svg", f"{fleet.public_url}/rover/mcp"
    app = App(fleet.status()["url"], redirect_uris=[back])
    page.goto(app.authorize_url(resource=resource).replace(app.base, fleet.public_url))
    expect(page.locator("dd").first).to_have_text(resource)
    page.get_by_label("Your fleet key").fill("fleet_wrong")
    press(page, "Allow")
    expect(page.get_by_role("alert")).to_contain_text("That key is not valid")
    page.get_by_label("Your fleet key").fill(f"Bearer {fleet.key}")
    press(page, "Allow")

    page.wait_for_url(lambda url: url.startswith(back))
    answer = dict(parse_qsl(urlsplit(page.url).query))
    assert answer["iss"] == fleet.public_url
    tokens = granted(app.exchange(answer["code"], resource=resource))
    assert "tumbller_move" in tool_names(fleet.url("rover"), tokens["access_token"])
