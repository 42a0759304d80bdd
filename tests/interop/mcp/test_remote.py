"""`url:` robots, against real Streamable HTTP servers of both protocols on loopback."""

import json
import subprocess
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
import trustme

from access.web import call
from chain.loopback import Reply, json_reply
from harness import EXECUTABLES, PATIENCE, base_environment, running, wait_until
from peers import CHILDREN
from puppeteer import text_of

both_eras = pytest.mark.parametrize("child", ["py-mcp2", "py-mcp1"])
clients_of_both_eras = pytest.mark.parametrize("client", ["py-mcp2", "npm-sdk"])


@contextmanager
def serving(child: str, port=0, certificate=None):
    """Yields the server's port, and ends it as a crash would."""
    command = [*CHILDREN[child](), str(port), *([certificate] if certificate else [])]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=base_environment()) as server:
        try:
            yield int(server.stdout.readline())
        finally:
            server.kill()


def remote(port: int, scheme="http", **settings) -> dict:
    return {"remote": {"url": f"{scheme}://127.0.0.1:{port}/mcp", **settings}}


@both_eras
@pytest.mark.parametrize(
    "own", [{}, {"authorization": "Bearer own-token", "x-site": "lab"}], ids=["bare", "own"]
)
def test_it_gets_its_own_headers_and_never_the_callers_token(tmp_path, child, own):
    token = "the-token-that-callers-of-this-fleet-present"
    with (
        serving(child) as port,
        running(tmp_path, remote(port, headers=own), MCP_BEARER_TOKEN=token) as fleet,
    ):
        seen = headers_seen(fleet.url("remote"), token)
    assert own.items() <= seen.items()
    assert seen.get("authorization") == own.get("authorization")
    assert token not in json.dumps(seen)


def headers_seen(url: str, token: str) -> dict:
    """What the remote server receives when a caller presents `token` to the fleet."""
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "headers", "arguments": {}}}
    call["params"]["_meta"] = {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
    }
    headers = {
        "Authorization": f"Bearer {token}",
        "Content-Type": "application/json",
        "Accept": "application/json",
        "MCP-Protocol-Version": "2026-07-28",
        "Mcp-Method": "tools/call",
        "Mcp-Name": "headers",
    }
    address = urlsplit(url)
    with closing(HTTPConnection(address.netloc, timeout=PATIENCE)) as connection:
        connection.request("POST", address.path, json.dumps(call), headers)
        return json.loads(text_of(json.load(connection.getresponse())["result"]))


@both_eras
@clients_of_both_eras
def test_progress_and_cancellation_cross_both_hops(tmp_path, capfd, connect, child):
    with serving(child) as port, running(tmp_path, remote(port)) as fleet:
        user = connect(fleet.url("remote"))
        hold = user.begin("hold", total=10)
        assert user.hear("progress", 2) == [[1, 10], [2, 10]]
        user.cancel(hold)
        wait_until(lambda: "hold 10 was cancelled" in capfd.readouterr().err, "the remote server hears of it")


@both_eras
@clients_of_both_eras
def test_a_restart_of_the_remote_is_ridden_out(tmp_path, connect, child):
    with ExitStack() as first_run:
        port = first_run.enter_context(serving(child))
        with running(tmp_path, remote(port)) as fleet:
            user = connect(fleet.url("remote"))
            hold = user.begin("hold", total=10)
            user.hear("progress", 2)
            first_run.close()
            assert hold.wait()["_meta"]["fleet/delivery"] == "unknown"
            assert user.begin("echo", text="between").wait()["_meta"]["fleet/delivery"] == "not_sent"

            def echo():
                result = user.begin("echo", text="after").wait()
                return None if result.get("_meta", {}).get("fleet/delivery") == "not_sent" else result

            with serving(child, port):
                assert text_of(wait_until(echo, "a call is sent again")) == "after"


class Forgetful:
    """Answers a session that it does not know with 400, as many servers do, and a failed call too."""

    def __init__(self):
        self.handshakes, self.session, self.ran = 0, None, []

    def __call__(self, request) -> Reply:
        message = json.loads(request.body or "{}")
        reply = {"jsonrpc": "2.0", "id": message.get("id")}
        if message.get("method") == "initialize":
            self.handshakes += 1
            self.session = str(self.handshakes)
            about = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}
            about["serverInfo"] = {"name": "forgetful", "version": "1"}
            opened = json_reply(reply | {"result": about})
            opened.headers["Mcp-Session-Id"] = self.session
            return opened
        if self.session is None or request.headers["Mcp-Session-Id"] != self.session:
            return json_reply(
                {"id": None, "error": {"code": -32000, "message": "Server not initialized"}}, 400
            )
        if message.get("method") == "tools/call":
            self.ran.append(message["params"]["name"])
            if self.ran[-1] == "crash":
                self.session = None
            if self.ran[-1].isdigit():
                return Reply(status=int(self.ran[-1]))
            if self.ran[-1] in ("jam", "crash"):
                return json_reply(reply | {"error": {"code": -32000, "message": "it jammed"}}, 400)
        return (
            json_reply(reply | {"result": {"tools": [], "content": []}})
            if "id" in message
            else Reply(status=202)
        )


def test_a_session_that_is_refused_with_400_is_opened_again_and_nothing_is_repeated(tmp_path, serve):
    server = Forgetful()
    with running(tmp_path, remote(serve(server).server_port)) as fleet:
        url = fleet.url("remote")
        assert call(url, None, "jam")["isError"]
        assert server.handshakes == 1
        server.session = None
        if (first := call(url, None, "first")).get("isError"):
            assert first["_meta"]["fleet/delivery"] == "not_sent"
        wait_until(lambda: not call(url, None, "second").get("isError"), "a call passes again")
    assert server.handshakes == 2
    assert server.ran == ["jam", *([] if first.get("isError") else ["first"]), "second"]


def test_a_bare_http_error_means_not_sent_only_if_it_refuses_the_request_unread(tmp_path, serve):
    expected = {"400": "unknown", "422": "unknown", "303": "unknown", "413": "not_sent", "429": "not_sent"}
    with running(tmp_path, remote(serve(Forgetful()).server_port)) as fleet:
        answers = {status: call(fleet.url("remote"), None, status) for status in expected}
    assert {status: it["_meta"]["fleet/delivery"] for status, it in answers.items()} == expected


@pytest.mark.parametrize("client", ["py-mcp1"])
def test_fleet_connect_sends_a_call_again_only_if_it_cannot_have_run(serve, connect):
    server = Forgetful()
    user = connect({"command": str(EXECUTABLES / "fleet"), "args": ["connect", serve(server).url]})
    server.session = None
    user.call("first")
    crash = user.begin("crash").wait()
    assert crash["_meta"]["fleet/delivery"] == "unknown" and "it jammed" in text_of(crash)
    user.call("second")
    assert (server.ran, server.handshakes) == (["first", "crash", "second"], 3)


def test_https_needs_a_trusted_certificate(tmp_path):
    authority, stranger = trustme.CA(), trustme.CA()
    certificate, trusted = tmp_path / "server.pem", tmp_path / "trusted.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(certificate)
    authority.cert_pem.write_to_path(trusted)
    with (
        serving("py-mcp2", certificate=certificate) as port,
        running(tmp_path, remote(port, "https", restart="never"), SSL_CERT_FILE=str(trusted)) as fleet,
    ):
        assert fleet.run("call", "remote", "echo", "text=secure").strip() == "secure"

        stranger.cert_pem.write_to_path(trusted)
        fleet.run("restart", "remote", check=False)
        assert fleet.robot("remote")["state"] != "ready"
        assert "certificate" in fleet.log("remote")
