"""Links, sign-ins, keys and the consent page run out, by the fleet's clock."""

from urllib.parse import parse_qsl, urlsplit

import pytest
from playwright.sync_api import expect

from access.oauth import App, granted, with_oauth
from console.clock import Clock
from console.page import open_by_link, press, sign_in
from harness import configured

MINUTE, HOUR = 60, 3600


@pytest.fixture
def clock(tmp_path):
    return Clock(tmp_path)


@pytest.fixture
def fleet(tmp_path, clock):
    with configured(tmp_path, with_oauth(), **clock.environment) as fleet:
        fleet.key = fleet.add_key("ada")
        fleet.up()
        yield fleet


def is_shut_out(page, why: str):
    expect(page.locator("#sign-in-problem")).to_contain_text(why)
    expect(page.locator("#link")).to_have_text("signed out")
    expect(page.locator("#stop-all")).to_be_disabled()
    expect(page.get_by_role("article")).to_have_count(0)


def test_a_link_works_after_four_minutes_and_not_after_five(page, fleet, clock):
    first, second = (fleet.run("console", "--print").strip() for _ in range(2))
    clock.move(4 * MINUTE)
    page.goto(first)
    expect(page.locator("#you")).to_have_text("console · admin")
    press(page, "Sign out")

    clock.move(MINUTE)
    page.goto(second)
    expect(page.locator("#notice")).to_contain_text("That link has been used, or has expired")
    expect(page.locator("#link")).to_have_text("signed out")
    open_by_link(page, fleet)
    expect(page.locator("#notice")).to_be_hidden()


def test_a_links_sign_in_ends_after_twelve_hours_and_the_page_says_so(page, fleet, clock):
    open_by_link(page, fleet)
    clock.move(12 * HOUR - 5 * MINUTE)
    press(page, "E-stop b")
    expect(page.locator("#held")).to_contain_text("1 of 1 confirmed at rest")
    press(page, "Resume all")

    clock.move(5 * MINUTE)
    is_shut_out(page, "The robots may still be moving. The link's sign-in has expired")
    expect(page.locator("#question")).to_be_hidden()
    open_by_link(page, fleet)
    expect(page.locator("#held")).to_be_visible()


def test_when_a_links_sign_in_ends_on_a_fleet_with_no_keys_the_stop_still_works(page, tmp_path, clock):
    with configured(tmp_path, {"robots": with_oauth()["robots"]}, **clock.environment) as fleet:
        fleet.up()
        open_by_link(page, fleet)
        clock.move(12 * HOUR)
        expect(page.locator("#notice")).to_contain_text("The link's sign-in has expired")
        expect(page.locator("#you")).to_have_text("anonymous · operator")
        press(page, "E-stop b")
        expect(page.locator("#held")).to_contain_text("1 of 1 confirmed at rest")


def test_a_key_that_expires_signs_its_page_out_and_does_not_get_in_again(page, fleet, clock):
    key = fleet.add_key("guest", "operator", "--expires", "2h")
    clock.move(2 * HOUR - 5 * MINUTE)
    sign_in(page, fleet, key)
    expect(page.locator("#you")).to_have_text("guest · operator")

    clock.move(6 * MINUTE)
    is_shut_out(page, "You have been signed out. The robots may still be moving.")
    sign_in(page, fleet, key)
    is_shut_out(page, "That key is not valid")


def test_the_consent_page_lasts_ten_minutes_which_a_wrong_key_does_not_prolong(page, fleet, clock):
    # Any page will do as the client's, since only its address is read.
    back = f"{fleet.status()['url']}/console/icon.svg"
    app = App(fleet.status()["url"], redirect_uris=[back])

    def allow(key: str):
        page.get_by_label("Your fleet key").fill(key)
        press(page, "Allow")

    page.goto(app.authorize_url())
    clock.move(9 * MINUTE)
    allow("fleet_wrong")
    expect(page.get_by_role("alert")).to_contain_text("That key is not valid")
    clock.move(MINUTE)
    allow(fleet.key)
    expect(page.get_by_role("alert")).to_have_text("this page has expired")
    expect(page.get_by_label("Your fleet key")).to_have_count(0)

    page.goto(app.authorize_url())
    clock.move(9 * MINUTE)
    allow(fleet.key)
    page.wait_for_url(lambda url: url.startswith(back))
    granted(app.exchange(dict(parse_qsl(urlsplit(page.url).query))["code"]))
