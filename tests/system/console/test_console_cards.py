"""The robots' cards in the console."""

import os
import re
import signal
import subprocess

from playwright.sync_api import expect

from access.web import call
from console.mirror import mirror
from console.page import card, open_by_link, press, sign_in
from harness import EXECUTABLES, running, simulator
from hosts.lab import Lab


def test_a_card_gives_the_age_of_a_dead_device_though_its_server_is_ready(page, tmp_path):
    with subprocess.Popen([EXECUTABLES / "tumbller-mcp", "sim"], stdout=subprocess.PIPE, text=True) as device:
        try:
            url = re.search(r"http://127\.0\.0\.1:\d+", device.stdout.readline())[0]
            with running(tmp_path, {"rover": {"command": "tumbller-mcp", "args": ["--url", url]}}) as fleet:
                open_by_link(page, fleet)
                rover = card(page, "rover")
                expect(rover.locator(".device")).to_contain_text(re.compile(r"device onlineHeard \d+ s ago"))
                device.kill()
                expect(rover.locator(".device")).to_contain_text(
                    re.compile(r"offlineHeard ([3-9]|\d\d) s ago")
                )
                expect(rover.locator(".badges")).to_have_text("ready")
                expect(page.locator("#summary")).to_have_text("1 offline")
        finally:
            device.kill()


def test_a_card_gives_each_reading_its_unit_and_its_own_age(page, tmp_path):
    state = {"speed_m_s": 0.7, "is_docked": True, "battery": 9, "air": {"humidity": 40, "at_ms": 1e12}}
    with running(tmp_path, {"cart": mirror(tmp_path / "cart.json", state=state)}) as fleet:
        open_by_link(page, fleet)
        cart = card(page, "cart")
        expect(cart.locator(".facts .pill")).to_have_text(["speed 0.7 m/s", "docked"])
        expect(cart.locator(".gauge.low:not(.stale)")).to_have_text("Battery9%")
        expect(cart.locator(".gauge.stale")).to_have_attribute("data-age", re.compile(r"\d+ d ago"))


def test_a_far_robots_card_names_its_host_and_says_when_that_is_out_of_reach(page, tmp_path):
    with Lab(tmp_path) as lab:
        lab.hub.start()
        host = lab.add_host("shed", {"rover": simulator("tumbller")})
        lab.await_ready("rover")
        open_by_link(page, lab.hub)
        rover = card(page, "rover")
        expect(rover).to_contain_text(re.compile("ready.*on shed.*device online"))
        with host.forwarder.stalled():
            expect(rover).to_contain_text(re.compile("unreachable.*on shed.*Out of reach"))
            expect(rover).not_to_contain_text("device online")
        expect(rover.locator(".badges")).to_have_text("ready")
        expect(rover.locator(".crash")).to_be_hidden()


def test_a_card_gives_the_reason_of_a_crash_also_after_a_reload(page, fleet):
    open_by_link(page, fleet)
    os.kill(fleet.robot("rover")["pid"], signal.SIGKILL)
    crashed = re.compile(r"ready.*1\srestart.*Last crash: .*SIGKILL")
    expect(card(page, "rover")).to_contain_text(crashed)
    page.reload()
    expect(card(page, "rover")).to_contain_text(crashed)
    expect(card(page, "drone").locator(".crash")).to_be_hidden()


def test_a_claim_from_the_page_keeps_others_out_until_it_is_released(page, fleet):
    ada, bob = fleet.add_key("ada", "operator", "--max-claim", "10m"), fleet.add_key("bob")
    rover, question = card(page, "rover"), page.locator("#question")

    def bob_can_claim() -> bool:
        return not call(fleet.url("fleet"), bob, "fleet_claim_robot", robot="rover").get("isError")

    sign_in(page, fleet, ada)
    press(page, "Claim rover")
    expect(question.get_by_role("option")).to_have_text(["For 5 min", "For 10 min"])
    press(question, "Claim")
    expect(rover).to_contain_text("Claimed by ada until")
    assert not bob_can_claim()
    press(rover, "Release")
    press(question, "End it")
    expect(rover.locator(".claim")).to_be_hidden()
    assert bob_can_claim()
    expect(rover).to_contain_text("Claimed by bob")
    expect(rover.get_by_role("button")).to_have_text(["Open", "E-stop"])


def test_a_hundred_robots_are_shown_in_order_filtered_and_all_stopped(page, tmp_path):
    names = [f"rover{number}" for number in range(100)]
    with running(tmp_path, {name: simulator("fakerover") for name in names}) as fleet:
        open_by_link(page, fleet)
        expect(page.locator(".card h3")).to_have_text(names)
        expect(page.locator("#summary")).to_have_text("100 ready")
        page.get_by_label("Filter robots").fill("rover9")
        expect(page.get_by_role("article")).to_have_count(11)
        page.locator("#stop-all").click()
        expect(page.locator("#summary")).to_have_text("100 held")
        expect(page.locator("#held")).to_contain_text("100 of 100 confirmed at rest")
