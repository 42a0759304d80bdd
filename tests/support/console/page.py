"""Headless Chromium, and the steps that a person takes in the console."""

import os
import signal
import time
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from harness import PATIENCE
from hosts.forwarder import Forwarder
from peers import installed

expect.set_options(timeout=PATIENCE * 1000)
MARKUP = "<img src=x onerror=alert(1)>"
# The browser itself must reach nothing but loopback.
OFFLINE = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=installed("chromium") / "chromium", args=OFFLINE)


@pytest.fixture
def page(browser):
    """Fails the test if the page throws, or breaks its own security policy."""
    page, faults = browser.new_page(), []
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on(
        "console", lambda message: faults.append(message.text) if "Security Policy" in message.text else None
    )
    yield page
    page.close()
    assert faults == []


def open_by_link(page, fleet) -> str:
    link = fleet.run("console", "--print").strip()
    page.goto(link)
    expect(page.locator("#you")).to_have_text("console · admin")
    expect(page.locator("#sign-in")).to_be_hidden()
    return link


def sign_in(page, fleet, key: str):
    page.goto(f"{fleet.status()['url']}/console")
    type_key(page, key)


def type_key(page, key: str):
    page.get_by_label("Key", exact=True).fill(key)
    page.keyboard.press("Enter")


@contextmanager
def signed_in_by_forwarder(page, fleet, key: str):
    """Yields the page's way to the fleet, which a test can stall or cut."""
    with closing(Forwarder(urlsplit(fleet.status()["url"]).port)) as forwarder:
        page.goto(f"http://{forwarder.address}/console/")
        type_key(page, key)
        yield forwarder


def press(within, name: str):
    within.get_by_role("button", name=name, exact=True).click()


def escape_twice(page):
    """The presses are dated 0.1 s apart, however long a busy machine takes over them."""
    keyboard, start = page.context.new_cdp_session(page), time.time()
    key = {"key": "Escape", "code": "Escape", "windowsVirtualKeyCode": 27}
    for step, kind in enumerate(["rawKeyDown", "keyUp"] * 2):
        keyboard.send("Input.dispatchKeyEvent", key | {"type": kind, "timestamp": start + step * 0.05})


def card(page, name: str):
    return page.get_by_role("article", name=name, exact=True)


def form(page, robot: str, tool: str):
    press(page, f"Open {robot}")
    page.locator("summary", has_text=tool).click()
    return page.get_by_role("form", name=tool, exact=True)


def height(page):
    return card(page, "drone").locator(".gauge", has_text="Height").locator("dd span")


@contextmanager
def frozen(pid: int):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)
