"""A stock WebSocket client in a topic, and the steps that a person takes in the console's topic panel."""

import json
import uuid
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime

from playwright.sync_api import expect
from websockets.sync.client import connect

from harness import PATIENCE

GATEWAY = "system:gateway"


class Agent:
    def __init__(self, name: str, key: str, socket):
        self.name, self.key, self.socket = name, key, socket
        self.next(lambda envelope: envelope["payload"].get("type") == "welcome")

    def send(self, to: list[str], fields: dict | None = None, **payload) -> str:
        envelope = {"protocol": "mcp-x/v0", "id": str(uuid.uuid4()), "ts": datetime.now(UTC).isoformat()}
        envelope |= {"from": self.name, "to": to, "kind": "mcp", "payload": {"jsonrpc": "2.0"} | payload}
        self.socket.send(json.dumps(envelope | (fields or {})))
        return envelope["id"]

    def next(self, is_wanted) -> dict:
        while not is_wanted(envelope := json.loads(self.socket.recv(PATIENCE))):
            pass
        return envelope

    def asked(self, method: str) -> dict:
        """The next request or notification addressed to it, which must be this one."""
        envelope = self.next(lambda it: it.get("to") == [self.name] and "method" in it["payload"])
        assert envelope["payload"]["method"] == method
        return envelope

    def answer(self, request: dict, **outcome):
        self.send(
            [request["from"]], {"correlation_id": request["id"]}, id=request["payload"]["id"], **outcome
        )

    def ask(self, peer: str, method: str, **params) -> dict:
        sent = self.send([peer], id=7, method=method, params=params)
        return self.next(lambda it: it.get("correlation_id") == sent)["payload"]

    def space(self, tool: str, **arguments):
        assert not self.ask(GATEWAY, "tools/call", name=tool, arguments=arguments)["result"].get("isError")

    def say(self, text, **fields):
        sent = self.send([], fields, method="notifications/chat/message", params={"text": text})
        self.next(lambda it: it["id"] == sent)

    def shake_hands(self):
        self.answer(self.asked("initialize"), result={"protocolVersion": "2025-06-18", "capabilities": {}})
        self.asked("notifications/initialized")


@contextmanager
def agents(fleet):
    """Yields a function that gives an agent a key and a seat."""
    keys = {}

    def join_as(name: str, topic="fleet", role="operator") -> Agent:
        keys[name] = keys.get(name) or fleet.add_key(name, role)
        url = f"{fleet.status()['url'].replace('http', 'ws')}/v0/ws?topic={topic}"
        headers = {"Authorization": f"Bearer {keys[name]}"}
        socket = connect(url, additional_headers=headers, proxy=None, max_queue=None)
        return Agent(name, keys[name], sockets.enter_context(socket))

    with ExitStack() as sockets:
        yield join_as


def join(page, topic=""):
    page.get_by_label("Topic name").fill(topic)
    page.keyboard.press("Enter")
    expect(page.locator("#seat")).to_have_text("joined")


def say(page, text: str):
    page.get_by_label("Say something").fill(text)
    page.keyboard.press("Enter")


def said(page):
    return page.get_by_role("log").locator("p")


def peers(page):
    return page.locator("#peers button")


def tool_form(page, tool: str):
    page.locator("#topic summary", has_text=tool).click()
    return page.get_by_role("form", name=tool, exact=True)
