"""Plain HTTP to loopback, which follows no redirect and uses no proxy."""

import json
import socket
from contextlib import closing
from dataclasses import dataclass
from email.message import Message
from http.client import HTTPConnection
from urllib.parse import urlencode, urlsplit

from harness import PATIENCE

NEW = "2026-07-28"


@dataclass
class Response:
    status: int
    headers: Message
    text: str

    def json(self):
        return json.loads(self.text)


def fetch(
    url: str, body: str | None = None, headers: dict | None = None, token: str | None = None
) -> Response:
    parts = urlsplit(url)
    assert (parts.scheme, parts.hostname) == ("http", "127.0.0.1"), url
    headers = (headers or {}) | ({"Authorization": f"Bearer {token}"} if token else {})
    with closing(HTTPConnection(parts.netloc, timeout=PATIENCE)) as connection:
        path = url.removeprefix(f"http://{parts.netloc}") or "/"
        connection.request("GET" if body is None else "POST", path, body, headers)
        response = connection.getresponse()
        return Response(response.status, response.headers, response.read().decode())


def encode(fields: dict) -> str:
    """Leaves out the fields that are None."""
    return urlencode({name: value for name, value in fields.items() if value is not None})


def post_form(url: str, fields: dict, headers: dict | None = None) -> Response:
    return fetch(url, encode(fields), {"Content-Type": "application/x-www-form-urlencoded"} | (headers or {}))


def post_json(url: str, value: object) -> Response:
    return fetch(url, json.dumps(value), {"Content-Type": "application/json"})


def rpc(url: str, token: str | None, method="tools/list", headers: dict | None = None, **params) -> Response:
    """One request of the stateless protocol, answered in plain JSON."""
    params["_meta"] = {
        "io.modelcontextprotocol/protocolVersion": NEW,
        "io.modelcontextprotocol/clientCapabilities": {},
    }
    own = {
        "Content-Type": "application/json",
        "Accept": "application/json",
        "MCP-Protocol-Version": NEW,
        "Mcp-Method": method,
    }
    if "name" in params:
        own["Mcp-Name"] = params["name"]
    message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    return fetch(url, json.dumps(message), own | (headers or {}), token)


def tool_names(url: str, token: str | None) -> set[str]:
    response = rpc(url, token)
    assert response.status == 200, response
    return {tool["name"] for tool in response.json()["result"]["tools"]}


def call(url: str, token: str | None, tool: str, /, **arguments) -> dict:
    """The result of the call, or `{isError}` for a JSON-RPC error."""
    response = rpc(url, token, "tools/call", name=tool, arguments=arguments)
    assert response.status == 200, response
    return response.json().get("result", {"isError": True})


def free_port() -> int:
    """For a program that must be told its port in advance."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
