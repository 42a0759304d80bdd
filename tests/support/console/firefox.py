"""Headless Firefox, driven over WebDriver BiDi, since Playwright drives only its own build."""

import itertools
import json
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from websockets.sync.client import connect

from harness import PATIENCE, base_environment, wait_until
from peers import installed

ESCAPE, ENTER = "\ue00c", "\ue007"
# The browser itself must reach nothing but loopback, so it looks up no name, and its own services are off.
OFFLINE = {
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "app.normandy.enabled": False,
    "app.update.disabledForTesting": True,
    "browser.newtabpage.enabled": False,
    "browser.region.network.url": "",
    "browser.safebrowsing.blockedURIs.enabled": False,
    "browser.safebrowsing.downloads.enabled": False,
    "browser.safebrowsing.malware.enabled": False,
    "browser.safebrowsing.phishing.enabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "dom.push.connection.enabled": False,
    "extensions.systemAddon.update.enabled": False,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    "toolkit.telemetry.enabled": False,
}
# The first element that is shown, is not disabled, and has the text.
FIND = """(selector, text) => [...document.querySelectorAll(selector)].find(
    (it) => it.checkVisibility() && !it.disabled && it.textContent.includes(text))"""


class Firefox:
    """One tab. Elements are named by a CSS selector and a part of their text."""

    def __init__(self, socket):
        self.socket, self.ids, self.faults = socket, itertools.count(), []
        self.command("session.new", capabilities={})
        self.command("session.subscribe", events=["log.entryAdded"])
        self.context = self.command("browsingContext.getTree")["contexts"][0]["context"]
        self.command(
            "browsingContext.setViewport", context=self.context, viewport={"width": 1280, "height": 900}
        )

    def command(self, method: str, **params) -> dict:
        number = next(self.ids)
        self.socket.send(json.dumps({"id": number, "method": method, "params": params}))
        while (message := json.loads(self.socket.recv(PATIENCE))).get("id") != number:
            if message.get("method") == "log.entryAdded" and message["params"]["level"] == "error":
                self.faults.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]

    def run(self, function: str, *arguments: dict) -> dict:
        answer = self.command(
            "script.callFunction",
            functionDeclaration=function,
            arguments=arguments,
            target={"context": self.context},
            awaitPromise=True,
        )
        assert answer["type"] == "success", answer
        return answer["result"]

    def goto(self, url: str):
        self.command("browsingContext.navigate", context=self.context, url=url, wait="complete")

    def find(self, selector: str, text="") -> dict | None:
        found = self.run(FIND, *({"type": "string", "value": it} for it in (selector, text)))
        return {"sharedId": found["sharedId"]} if found["type"] == "node" else None

    def see(self, selector: str, text="") -> dict:
        return wait_until(lambda: self.find(selector, text), f"{selector} shows {text!r}")

    def click(self, selector: str, text=""):
        element = self.see(selector, text)
        self.run("(it) => it.scrollIntoView({block: 'center', behavior: 'instant'})", element)
        move = {"type": "pointerMove", "x": 0, "y": 0, "origin": {"type": "element", "element": element}}
        self.act("pointer", [move, {"type": "pointerDown", "button": 0}, {"type": "pointerUp", "button": 0}])

    def type(self, keys: str):
        self.act("key", [{"type": step, "value": key} for key in keys for step in ("keyDown", "keyUp")])

    def act(self, device: str, actions: list[dict]):
        source = {"type": device, "id": device, "actions": actions}
        self.command("input.performActions", context=self.context, actions=[source])


@contextmanager
def running_firefox(profile: Path):
    program = installed("firefox") / "firefox"
    lines = (f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in OFFLINE.items())
    (profile / "user.js").write_text("".join(lines))
    # With the first of these, Firefox ends rather than connect beyond this machine.
    own = {"MOZ_DISABLE_NONLOCAL_CONNECTIONS": "1", "MOZ_CRASHREPORTER_DISABLE": "1", "HOME": str(profile)}
    command = [program, "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port", "0"]

    def port():
        assert process.poll() is None, "Firefox has ended"
        with suppress(FileNotFoundError, json.JSONDecodeError):
            return json.loads((profile / "WebDriverBiDiServer.json").read_text())["ws_port"]

    with subprocess.Popen(command, env=base_environment() | own) as process:
        try:
            url = f"ws://127.0.0.1:{wait_until(port, 'Firefox listens')}/session"
            with connect(url, proxy=None, open_timeout=PATIENCE, ping_interval=None) as socket:
                yield Firefox(socket)
        finally:
            with suppress(psutil.NoSuchProcess):
                for child in psutil.Process(process.pid).children(recursive=True):
                    child.kill()
            process.kill()
