"""The official Inspector, which calls the fleet straight from a page of another origin."""

import mimetypes

import pytest
from playwright.sync_api import expect

from access.web import fetch
from chain.loopback import Reply
from chain.loopback import Server as Site
from harness import configured, simulator
from peers import installed


@pytest.fixture
def inspector():
    files = installed("inspector") / "package/dist"

    def answer(request):
        file = files / (request.path.partition("?")[0].lstrip("/") or "index.html")
        if not file.is_file():
            return Reply(status=404)
        return Reply(file.read_bytes(), headers={"Content-Type": mimetypes.guess_type(file)[0]})

    with Site(answer) as site:
        yield site.url


@pytest.fixture
def fleet(tmp_path, inspector):
    config = {"robots": {"rover": simulator("fakerover")}, "allowed_origins": [inspector + "/"]}
    with configured(tmp_path, config) as fleet:
        yield fleet


def connect(browser, inspector: str, url: str, key: str):
    page = browser.new_page()
    headers = f'[{{"name": "Authorization", "value": "Bearer {key}", "enabled": true}}]'
    settings = {"TransportType": "streamable-http", "ConnectionType": "direct", "SseUrl": url}
    for name, value in (settings | {"CustomHeaders": headers}).items():
        page.add_init_script(f"localStorage.setItem('last{name}', '{value}')")
    page.goto(inspector)
    page.get_by_role("button", name="Connect", exact=True).click()
    return page


def test_it_calls_a_tool_only_while_its_origin_is_allowed(browser, inspector, fleet):
    key = fleet.add_key("ann")
    fleet.up()
    url = f"{fleet.status()['url']}/mcp"
    with connect(browser, inspector, url, key) as page:
        page.get_by_role("button", name="List Tools").click()
        page.get_by_text("rover_is_online", exact=True).click()
        page.get_by_role("button", name="Run Tool").click()
        assert fleet.callers_of("fakerover_is_online") == [("ann", "operator")]
        expect(page.get_by_text("Success")).to_be_visible()

    fleet.configure({"robots": {"rover": simulator("fakerover")}})
    fleet.run("reload")
    with connect(browser, inspector, url, key) as page:
        expect(page.get_by_text("Connection error", exact=True)).to_be_visible()


def test_a_page_can_read_a_refusal_and_a_stranger_can_read_nothing(inspector, fleet):
    fleet.add_key("ann")
    fleet.up()
    for origin, status, allowed in [(inspector, 401, inspector), ("https://other.example", 403, None)]:
        response = fetch(fleet.url("rover"), "{}", {"Origin": origin})
        assert (response.status, response.headers["Access-Control-Allow-Origin"]) == (status, allowed)
