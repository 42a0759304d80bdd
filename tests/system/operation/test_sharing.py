"""Keys that end, keep hours, and have roles and limits of their own."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from access.web import fetch, rpc
from harness import simulator, wait_until
from hosts.lab import Lab, delivery, text
from missions.lab import step

SITE = {"command": "site-mcp", "args": ["--example", "--db", "site.db"]}


def url(lab, path):
    return f"http://127.0.0.1:{lab.port}/{path}"


def hours(start, end):
    """From and to so many hours from now."""
    return "-".join(f"{datetime.now(UTC) + timedelta(hours=it):%H:%M}" for it in (start, end)) + " UTC"


ENDINGS = {
    "revoked": ["revoke", "ana"],
    "expired": ["edit", "ana", "--expires", "1s"],
    "out of hours": ["edit", "ana", "--hours", hours(6, 7)],
    "made a viewer": ["edit", "ana", "--robots", "arm:viewer", "cart"],
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_the_robot_that_a_key_moved_last_comes_to_rest_when_it_ends(lab, ending):
    ana, bo = lab.add_key("ana"), lab.add_key("bo")
    lab.start()
    lab.call("fleet", "fleet_claim_robot", ana, robot="arm")
    for robot, key in (("arm", ana), ("cart", ana), ("cart", bo)):
        lab.call(robot, "move", key)
    lab.kill_proxy()
    lab.run("key", *ENDINGS[ending])
    lab.arm.await_rest()
    wait_until(lambda: delivery(lab.call("arm", "lift", bo)) == "ok", "it is free, and not latched")
    assert lab.cart.is_moving()
    assert lab.arm.words().count("halt") == 1


def test_a_revoked_keys_drone_lands_and_its_far_robot_rests(tmp_path):
    with Lab(tmp_path, "30s") as lab:
        lab.hub.configure(lab.hub.config | {"robots": {"tello": simulator("tello")}})
        ana, device = lab.hub.add_key("ana"), lab.device("arm")
        lab.hub.start()
        lab.add_host("pi", {"arm": device.robot()})
        lab.await_ready("arm")
        assert delivery(lab.hub.call("tello", "tello_takeoff", ana)) == "ok"
        assert delivery(lab.hub.call("arm", "move", ana)) == "ok"
        assert delivery(lab.hub.call("tello", "tello_takeoff", lab.hub.add_key("bo"))) == "not_sent"
        lab.hub.run("key", "revoke", "ana")
        device.await_rest()
        wait_until(lambda: len(lab.hub.endings("rest")) == 2, "both are at rest")
        assert '"is_flying":false' in lab.hub.run("call", "tello", "tello_get_status").replace(" ", "")


def test_outside_its_hours_a_key_only_stops_and_an_edit_keeps_its_token(lab):
    ana = lab.add_key("ana", "operator", "--hours", hours(6, 7))
    lab.start()
    assert "works only at" in text(lab.call("arm", "move", ana))
    assert [delivery(lab.call("arm", tool, ana)) for tool in ("get_caller", "halt")] == ["not_sent", "ok"]
    assert not lab.call("fleet", "fleet_estop", ana, robot="cart").get("isError")
    assert "works only at" in text(lab.submit(lab.save({"wait": "1s"}), ana))
    assert not lab.call("fleet", "fleet_get_mission", ana).get("isError")
    lab.run("key", "edit", "ana", "--hours", hours(-1, 1))
    assert delivery(lab.call("arm", "move", ana)) == "ok"
    lab.run("key", "edit", "ana", "--clear", "hours", "--expires", "1s")
    wait_until(lambda: rpc(url(lab, "arm/mcp"), ana).status == 401, "it expires")


def test_a_claim_has_a_limit_and_a_robot_its_own_role(lab):
    ana = lab.add_key("ana", "operator", "--max-claim", "1m", "--robots", "arm", "cart:viewer")
    lab.start()
    claims = [{"robot": "arm", "seconds": 61}, {"robot": "cart"}, {"robot": "arm"}]
    assert [bool(lab.call("fleet", "fleet_claim_robot", ana, **it).get("isError")) for it in claims] == [
        1,
        1,
        0,
    ]
    assert [delivery(lab.call("cart", tool, ana)) for tool in ("move", "get_caller")] == ["not_sent", "ok"]
    assert delivery(lab.call("", "cart_move", ana)) == "not_sent"
    assert delivery(lab.call("arm", "move", ana)) == "ok"


@pytest.mark.parametrize("holder", ["robot", "key", "key, by robot"])
def test_limits_show_in_every_list_and_bind_on_every_way_in_but_never_a_stop(lab, holder):
    limits = {"move": {"tag": {"maximum": 50}}, "halt": {"tag": 1}}
    (lab.folder / "limits.yaml").write_text(json.dumps(limits if holder == "key" else {"arm": limits}))
    key = lab.add_key("ana", "operator", *([] if holder == "robot" else ["--limits", "limits.yaml"]))
    lab.start_with({"arm": lab.arm.robot(argument_limits=limits if holder == "robot" else {})})
    lists = [rpc(url(lab, path), key).json()["result"] for path in ("arm/mcp", "mcp")]
    for listed in lists + [fetch(url(lab, path), token=key).json() for path in ("tools", "arm/tools")]:
        schema = next(it["inputSchema"] for it in listed["tools"] if it["name"].endswith("move"))
        assert (schema["properties"]["tag"]["maximum"], schema["required"]) == (50, ["tag"])
    for arguments in ({"tag": 51}, {"tag": "51"}, {"tag": [1]}, {}, {"tag": 1, "TAG": 51}):
        assert lab.call("arm", "move", key, **arguments)["isError"]
        assert lab.call("", "arm_move", key, **arguments)["isError"]
        assert lab.call("fleet", "fleet_call", key, robot="arm", tool="move", arguments=arguments)["isError"]
        assert lab.submit(lab.save(step("arm", "move", **arguments)), key)["isError"]
    assert lab.arm.words() == []
    assert [delivery(lab.call("arm", tool, key, tag=50)) for tool in ("move", "halt")] == ["ok", "ok"]


def test_resources_are_narrowed_by_their_own_flag(lab):
    wide = lab.add_key("wide", "viewer", "--tools", "find_route")
    narrow = lab.add_key("narrow", "viewer", "--resources", "tello://*")
    lab.start_with({"site": SITE, "tello": simulator("tello")})
    listed = rpc(url(lab, "site/mcp"), wide, "resources/list").json()["result"]["resources"]
    assert rpc(url(lab, "site/mcp"), narrow, "resources/list").json()["result"]["resources"] == []

    def may_read(key, robot, uri):
        return (
            "result"
            in rpc(url(lab, f"{robot}/mcp"), key, "resources/read", {"Mcp-Name": uri}, uri=uri).json()
        )

    assert [may_read(key, "site", listed[0]["uri"]) for key in (wide, narrow)] == [True, False]
    assert may_read(narrow, "tello", "tello://state")


def test_the_first_release_does_not_find_a_narrowed_key(lab):
    lab.add_key("wide")
    lab.add_key("narrow", "operator", "--expires", "2h")
    stored = json.loads((lab.folder / ".fleet/keys.json").read_text())
    assert (stored["version"], [it["name"] for it in stored["keys"]]) == (1, ["wide"])
    assert [it["name"] for it in json.loads(lab.run("key", "list", "--json"))["keys"]] == ["wide", "narrow"]


def test_a_session_does_not_pass_to_the_next_key_of_its_name(lab):
    old = lab.add_key("ana")
    lab.start()
    headers = {"Content-Type": "application/json", "Accept": "application/json"}
    hello = {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "test", "version": "1"},
    }

    def post(key, method, params):
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return fetch(url(lab, "arm/mcp"), json.dumps(message), headers, key)

    headers["Mcp-Session-Id"] = post(old, "initialize", hello).headers["mcp-session-id"]
    assert post(old, "ping", {}).status == 200
    lab.run("key", "revoke", "ana")
    assert post(lab.add_key("ana"), "ping", {}).status == 404


def test_a_key_is_revoked_in_the_running_fleet_although_the_disk_is_full(lab):
    ana = lab.add_key("ana")
    lab.start()
    lab.wrapper = ["sh", "-c", 'trap "" XFSZ; ulimit -f 0; exec "$@"', "sh"]
    done = lab.attempt("key", "revoke", "ana")
    lab.wrapper = []
    assert (done.returncode, "revoked in the running fleet" in done.stderr) == (1, True)
    lab.add_key("bo")
    assert rpc(url(lab, "arm/mcp"), ana).status == 401


def test_an_invalid_name_is_not_echoed_raw(lab):
    said = lab.attempt("key", "add", "a\x1b]0;x\x07\rb", "--role", "viewer").stderr
    assert "cannot be a name" in said
    assert not set(said) & set("\x1b\x07\r")


def test_no_edit_raises_a_role_unasked_and_a_misspelt_bound_is_refused(lab):
    lab.add_key("ana", "viewer", "--robots", "arm:operator", "cart")
    edited = json.loads(lab.run("key", "edit", "ana", "--json", "--robots", "arm", "cart", "new"))["key"]
    assert (edited["role"], edited["roles"]) == ("operator", {"cart": "viewer", "new": "viewer"})
    assert json.loads(lab.run("key", "edit", "ana", "--json", "--clear", "robots"))["key"]["role"] == "viewer"
    (lab.folder / "limits.yaml").write_text("lift: {tag: {maximun: 1}}")
    assert lab.attempt("key", "edit", "ana", "--limits", "limits.yaml").returncode == 2
