"""A far robot is like any other at the hub, and its host's own rules still bind."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from access.web import fetch, rpc, tool_names
from harness import simulator, wait_until
from hosts.forwarder import UP
from hosts.lab import delivery, text
from hosts.network import clock_ahead
from stops.clients import HttpExchange, http_request
from stops.robots import Call


@pytest.fixture
def background():
    with ThreadPoolExecutor() as pool:
        yield pool.submit


def with_arm(lab, **settings):
    lab.hub.start()
    device = lab.device("arm")
    pi = lab.add_host("pi", {"arm": device.robot(**settings)})
    lab.await_ready("arm")
    return lab.hub, pi, device


def approvals(fleet):
    return json.loads(fleet.run("approvals", "--json"))["approvals"]


def test_a_drone_on_a_host_is_flown_watched_and_restarted_from_the_hub(lab):
    hub = lab.hub
    hub.start()
    pi = lab.add_host("pi", {"drone": simulator("tello", "--sim-speed", "2")})
    lab.await_ready("drone")
    assert (hub.robot("drone")["host"], pi.robot("drone")["host"]) == ("pi", None)
    assert "progress" in hub.attempt("call", "drone", "tello_takeoff").stderr
    base = f"http://127.0.0.1:{hub.port}"
    assert tool_names(f"{base}/drone/mcp", None) == tool_names(pi.url("drone"), None)
    assert "drone_land" in tool_names(f"{base}/mcp", None)
    [listed] = fetch(f"{base}/fleet").json()["robots"]
    assert (listed["host"], listed["state"], listed["simulated"]) == ("pi", "ready", True)
    state = rpc(
        f"{base}/drone/mcp", None, "resources/read", {"Mcp-Name": "tello://state"}, uri="tello://state"
    )
    assert json.loads(state.json()["result"]["contents"][0]["text"])["pose"]["z_m"] > 0
    assert hub.call("drone", "tello_get_photo")["content"][0]["mimeType"] == "image/jpeg"

    before = pi.robot("drone")["pid"]
    assert "drone is ready" in hub.run("restart", "drone")
    assert pi.robot("drone")["pid"] != before
    log = hub.log("drone")
    assert "simulator: land" in log
    assert log.count("call: tello_takeoff") == 1
    hub.run("stop", "drone")
    assert (hub.states(), pi.states()) == ({"drone": "stopped"}, {"drone": "stopped"})
    assert delivery(hub.call("drone", "tello_takeoff")) == "not_sent"
    assert [it.endings("tello_takeoff")[-1]["outcome"] for it in (hub, pi)] == ["not_sent", "not_sent"]
    hub.run("start", "drone")
    assert delivery(hub.call("drone", "tello_get_status")) == "ok"


def test_a_subscriber_at_the_hub_hears_of_a_far_state(lab):
    lab.hub.start()
    lab.add_host("pi", {"drone": simulator("tello", "--sim-speed", "20")})
    lab.await_ready("drone")
    meta = {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
    }
    params = {"notifications": {"resourceSubscriptions": ["tello://state"]}, "_meta": meta}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "subscriptions/listen", "params": params})
    head = [
        "POST /drone/mcp HTTP/1.1",
        "Host: 127.0.0.1",
        "Content-Type: application/json",
        "Accept: text/event-stream",
        "MCP-Protocol-Version: 2026-07-28",
        "Mcp-Method: subscriptions/listen",
        f"Content-Length: {len(body)}",
    ]
    listen = HttpExchange(lab.hub.port, "\r\n".join([*head, "", body]).encode())
    with listen.socket, listen.socket.makefile() as events:
        assert any("acknowledged" in line and "tello://state" in line for line in events)
        lab.hub.call("drone", "tello_takeoff")
        assert any("notifications/resources/updated" in line for line in events)


def test_both_audits_name_the_caller_and_the_host_and_the_hubs_ada_is_not_the_hosts(lab):
    hub, pi, _ = with_arm(lab)
    at_hub, at_pi = hub.add_key("ada", "admin"), pi.add_key("ada")
    assert text(hub.call("arm", "get_caller", at_hub)) == "ada@hub"
    assert delivery(hub.call("arm", "move", at_hub)) == "ok"
    hub.call("fleet", "fleet_restart_robot", at_hub, robot="arm")
    hub.call("fleet", "fleet_estop", at_hub)
    hub.call("fleet", "fleet_resume", at_hub)

    def named(fleet, tool):
        return [(it["caller"], it.get("host")) for it in fleet.endings(tool)]

    assert named(hub, "move") == [("ada", "pi")]
    for tool in ("move", "restart", "estop", "resume"):
        assert named(pi, tool) == [("ada@hub", "pi")], tool

    assert delivery(pi.call("fleet", "fleet_claim_robot", at_pi, robot="arm")) == "ok"
    wait_until(lambda: hub.robot("arm")["claim"], "the hub shows the claim")
    assert "claimed by ada@pi" in text(hub.call("arm", "move", at_hub))
    refusal = text(hub.call("fleet", "fleet_release_robot", at_hub, robot="arm"))
    assert ("claimed by ada@pi" in refusal, "on its host pi" in refusal) == (True, True)
    assert pi.robot("arm")["claim"]["holder"] == "ada"


def test_a_claim_at_the_hub_binds_on_the_host_until_its_key_is_revoked(lab):
    hub, pi, _ = with_arm(lab)
    ada, bo = hub.add_key("ada"), hub.add_key("bo")
    assert delivery(hub.call("fleet", "fleet_claim_robot", ada, robot="arm")) == "ok"
    assert (hub.robot("arm")["claim"]["holder"], pi.robot("arm")["claim"]["holder"]) == ("ada", "ada@hub")
    outcomes = [hub.call("arm", "move", ada), hub.call("arm", "move", bo), pi.call("arm", "move")]
    assert list(map(delivery, outcomes)) == ["ok", "not_sent", "not_sent"]
    assert delivery(pi.call("arm", "halt")) == "ok"
    hub.run("key", "revoke", "ada")
    wait_until(lambda: pi.robot("arm")["claim"] is None, "the claim ends")


def test_the_hosts_allowed_tools_and_limits_bind_and_a_hidden_stop_passes(lab):
    hub, pi, device = with_arm(lab, allowed_tools=["move"])
    viewer, operator = hub.add_key("guard", "viewer"), hub.add_key("ada")
    assert tool_names(hub.url("arm"), operator) == {"move"}
    assert delivery(hub.call("arm", "lift", operator)) == "not_sent"
    assert delivery(hub.call("arm", "move", viewer)) == "not_sent"
    assert delivery(hub.call("arm", "halt", viewer)) == "ok"
    pi.configure(pi.config | {"limits": {"max_request": "4kB"}})
    pi.run("reload")
    assert "limits.max_request" in text(hub.call("arm", "move", operator, padding="x" * 5000))
    assert device.words() == ["halt"]
    assert [it["outcome"] for it in hub.endings("move")] == ["refused", "refused"]


@pytest.mark.parametrize("where", ["hub", "host"])
def test_a_call_that_the_host_holds_is_approved_or_denied_on_either_side(lab, background, where):
    hub, pi, device = with_arm(lab, require_approval=["move"])
    deciding = hub if where == "hub" else pi
    for verb, outcome, words in [("deny", "not_sent", []), ("approve", "ok", ["move"])]:
        waiting = background(hub.call, "arm", "move", tag=verb)
        [call] = wait_until(lambda: approvals(hub), "the hub lists the call")
        assert (call["robot"], call["caller"], call["arguments"]) == ("arm", "anonymous", {"tag": verb})
        assert device.words() == []
        deciding.run(verb, call["id"])
        assert (delivery(waiting.result()), device.words()) == (outcome, words)
        wait_until(lambda: not approvals(hub), "the hub's list is empty")
    approver = "cli" if where == "hub" else "cli@pi"
    assert f"approved by {approver}" in [it.get("detail") for it in hub.audit()]
    assert [it.get("approver") for it in hub.endings("move")] == [None, approver]


def test_a_local_callers_approval_is_not_the_hubs_to_give(lab, background):
    hub, pi, _ = with_arm(lab, require_approval=["move"])
    calls = [background(pi.call, "arm", "move", tag="local")]
    [local] = wait_until(lambda: approvals(pi), "the host lists the call")
    calls.append(background(hub.call, "arm", "move", tag="far"))
    assert [it["arguments"]["tag"] for it in wait_until(lambda: approvals(hub), "the hub lists its own")] == [
        "far"
    ]
    assert hub.attempt("approve", local["id"]).returncode != 0
    for call in approvals(pi):
        pi.run("deny", call["id"])
    assert [delivery(call.result()) for call in calls] == ["not_sent", "not_sent"]


def test_the_hosts_timeout_says_whether_the_call_was_sent(lab):
    hub, pi, device = with_arm(lab, call_timeout="300ms", require_approval=["lift"])
    assert delivery(hub.call("arm", "lift")) == "not_sent"
    assert delivery(hub.call("arm", "move", seconds=60)) == "unknown"
    assert [hub.endings("move")[0][key] for key in ("outcome", "detail")] == [
        pi.endings("move")[0][key] for key in ("outcome", "detail")
    ]
    device.await_word("cancelled")


def test_a_caller_who_leaves_cancels_the_far_call(lab):
    hub, _, device = with_arm(lab)
    exchange = HttpExchange(hub.port, http_request("/arm/mcp", None, Call("move", {"seconds": 60})))
    device.await_word("move")
    exchange.close()
    device.await_word("cancelled")


def test_long_messages_pass_whole_and_one_over_the_hubs_limit_is_named(lab):
    lab.hub.configure(lab.hub.config | {"limits": {"max_reply": "6MiB"}})
    hub, _, device = with_arm(lab)
    assert len(hub.call("arm", "get_photo", bytes=5 << 20)["content"][0]["data"]) == 5 << 20
    assert "limits.max_reply" in text(hub.call("arm", "get_photo", bytes=7 << 20))
    assert delivery(hub.call("arm", "move", tag="x" * (1 << 20))) == "ok"
    assert len(device.heard()[-1].tag) == 1 << 20


@pytest.mark.parametrize("days", [1, -1])
def test_a_host_whose_clocks_are_a_day_off_takes_actions_and_is_shown_in_the_hubs_time(lab, days):
    lab.hub.start()
    pi = lab.computer(
        "pi", {"robots": {"drone": simulator("tello", "--sim-speed", "20") | {"inherit_env": True}}}
    )
    pi.wrapper = ["unshare", "--map-root-user", *clock_ahead(days)]
    pi.run("join", lab.token("pi"))
    pi.start()
    lab.await_ready("drone")
    assert delivery(lab.hub.call("drone", "tello_takeoff")) == "ok"
    [row] = lab.hub.call("fleet", "fleet_get_overview")["structuredContent"]["robots"]
    assert row["device"] == "online"
    assert row["age_seconds"] < 3600
    [there, here] = [
        next(line for line in it.log("drone").splitlines() if "simulator: takeoff" in line)
        for it in (pi, lab.hub)
    ]
    assert here[:10] != there[:10]
    assert lab.hub.audit()[0]["time"][:23] <= here[:23] <= lab.hub.audit()[-1]["time"][:23]


def test_a_claim_at_the_hub_ends_with_the_hub(lab):
    hub, pi, _ = with_arm(lab)
    hub.call("fleet", "fleet_claim_robot", hub.add_key("ada"), robot="arm")
    assert delivery(pi.call("arm", "move")) == "not_sent"
    hub.down()
    wait_until(lambda: delivery(pi.call("arm", "move")) == "ok", "the host's own callers have the robot")


def test_the_hubs_log_tells_a_hosts_callers_from_its_own(lab):
    hub, pi, _ = with_arm(lab)
    hub.call("arm", "move", tag="far")
    pi.call("arm", "move", tag="x@hub, y")
    sources = [line.split()[1] for line in hub.log("arm").splitlines() if "by anonymous" in line]
    assert sorted(sources) == ["call:", "pi/call:"]


# A host reconnects if its uplink stalls for a few seconds, and on shared cores the flood takes that long.
@pytest.mark.alone
def test_a_flood_of_progress_is_thinned_and_costs_no_reply(lab, background):
    hub, pi, device = with_arm(lab)
    with pi.forwarder.stalled(UP):
        exchange = background(hub.attempt, "call", "arm", "report", '{"bytes": 6000, "times": 7000}')
        device.await_word("report")
        stop = background(hub.call, "arm", "halt")
        device.await_word("halt")
    assert (exchange.result().returncode, delivery(stop.result())) == (0, "ok")
    assert pi.forwarder.bytes[UP] < 7000 * 6000 / 10


def test_a_map_on_a_host_knows_and_steers_only_that_hosts_robots(lab):
    hub, site = lab.hub, {"command": "site-mcp", "args": ["--db", "site.db", "--example"]}
    base = simulator("ros2", "--sim-nav-speed", "300")
    hub.configure(hub.config | {"robots": {"near": base}})
    hub.start()
    lab.add_host("pi", {"base": base, "annex": site})
    lab.await_ready("base", "annex")
    assert "no site map" in text(hub.call("fleet", "fleet_go_to", robot="near", place="kitchen"))
    wait_until(lambda: '"place":"Dock"' in text(hub.call("fleet", "fleet_get_overview")), "it is localised")
    assert delivery(hub.call("fleet", "fleet_go_to", robot="base", place="kitchen")) == "ok"
    rows = hub.call("fleet", "fleet_get_overview")["structuredContent"]["robots"]
    assert {row["name"]: row.get("place") for row in rows} == {"near": None, "base": "Kitchen"}
    assert delivery(hub.call("annex", "mark_place", name="Here", robot="base")) == "ok"
    assert delivery(hub.call("annex", "mark_place", name="There", robot="near")) == "error"
