"""Robots as peers in the topic `fleet`, behind the same gate as everywhere."""

import json
import os
import signal

import psutil
import pytest

from access.web import call
from catalog.workspace import calls_in, tally
from harness import running, simulator, wait_until
from peers import CHILDREN
from puppeteer import text_of
from topics.gateway import gateway_of
from topics.peer import CAPTURED, GATEWAY, PROGRESS, failure, undelivered

ROBOTS = {"bot", "rover", "child"}


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("robots")
    bot = tally("move", "halt", "guarded", "hidden", env={"LEDGER": str(folder / "ledger")})
    bot |= {"stop_tool": {"name": "halt"}, "require_approval": ["guarded"]}
    bot |= {"allowed_tools": ["note", "getenv", "hang", "move", "halt", "guarded"]}
    child = {"command": CHILDREN["npm-sdk"](), "moves": False}
    with running(folder, {"bot": bot, "rover": simulator("fakerover"), "child": child}) as fleet:
        yield fleet


@pytest.fixture
def gateway(fleet):
    with gateway_of(fleet) as gateway:
        gateway.topic = "fleet"
        yield gateway


@pytest.fixture
def ran(fleet):
    """Gives the calls that `bot` has run in this test."""
    ledger = fleet.folder / "ledger"
    ledger.write_text("")
    return lambda: calls_in(ledger)


def approvals(fleet) -> list[dict]:
    return json.loads(fleet.run("approvals", "--json"))["approvals"]


def test_only_a_stop_passes_with_half_an_emoji(gateway, fleet, ran):
    me = gateway.join()
    me.attempt("bot", "move", text="cut \ud83d")
    me.call("bot", "halt", why="cut \ud83d")
    assert [it.split()[0] for it in ran()] == ["halt"]
    me.attempt(GATEWAY, "fleet_estop", robot="rover", reason="cut \ud83d")
    assert fleet.run("resume", "rover") == "resumed rover\n"


def test_the_captured_frames_drive_a_robot(gateway, ran):
    me = gateway.join(gateway.key(name="me"))
    initialize, _, move, *_ = map(json.loads, CAPTURED)
    for frame in CAPTURED[:5]:
        me.socket.send(frame)
    hello, moved = me.response(initialize), me.response(move)
    assert (hello["from"], moved["from"]) == ("bot", "bot")
    assert hello["payload"]["result"]["protocolVersion"] == "2025-06-18"
    assert "tools" in hello["payload"]["result"]["capabilities"]
    assert moved["payload"]["result"] == {"content": [{"type": "text", "text": ""}]}
    me.hear_chat("hi")
    me.settle()
    assert [it for it in me.unclaimed if it["kind"] == "system"] == []
    assert ran() == ["move"]


def test_every_robot_is_a_peer_that_needs_no_handshake(gateway):
    ada = gateway.join()
    kinds = {it["id"]: it["kind"] for it in ada.welcome["participants"]}
    assert {name for name in kinds if kinds[name] == "robot"} == ROBOTS
    assert GATEWAY not in kinds and set(gateway.present(ada)) >= ROBOTS
    assert ada.tools("bot") == {"note", "getenv", "hang", "move", "halt", "guarded"}
    assert ada.call("rover", "fakerover_is_online")["structuredContent"] == {"online": True}
    assert ada.ask("rover", "ping")["payload"]["result"] == {}
    [state] = ada.ask("rover", "resources/read", {"uri": "fakerover://state"})["payload"]["result"][
        "contents"
    ]
    assert json.loads(state["text"])["online"] is True
    assert ada.ask("bot", "no/such")["payload"]["error"]["code"] == -32601
    assert failure(ada.ask(None, "tools/call", {"name": "note"})) == "not_sent"


def test_a_robot_leaves_and_joins_as_it_stops_starts_and_crashes(fleet, gateway, ran):
    ada = gateway.join()
    fleet.run("stop", "bot")
    ada.hear_presence("leave", "bot")
    assert "bot" not in gateway.present(ada) + list(gateway.join().others())
    assert undelivered(ada.attempt("bot", "note", text="while stopped")) == "not_sent"
    fleet.run("start", "bot")
    assert ada.hear_presence("join", "bot")["payload"]["participant"]["kind"] == "robot"
    hang = ada.begin("bot", "hang")
    wait_until(lambda: "hang" in ran(), "the robot has the call")
    os.kill(fleet.robot("bot")["pid"], signal.SIGKILL)
    assert undelivered(ada.response(hang)) == "unknown"
    ada.hear_presence("leave", "bot")
    ada.hear_presence("join", "bot")
    assert text_of(ada.call("bot", "note", text="back")) == "back"
    assert [line for line in ran() if line != "halt"] == ["hang", "note back"]


def test_a_reload_adds_and_removes_robots(tmp_path):
    with running(tmp_path, {"old": tally()}) as fleet, gateway_of(fleet) as gateway:
        ada, namesake = gateway.join(topic="fleet"), gateway.join(gateway.key(name="new"), "fleet")
        ada.call("old", "note")
        fleet.configure({"robots": {"new": tally()}})
        fleet.run("reload")
        assert namesake.close_code() == 1008
        ada.hear_presence("leave", "old")
        ada.expect(lambda it: it["payload"].get("participant", {}).get("kind") == "robot")
        assert text_of(ada.call("new", "note", text="here")) == "here"
        assert failure(ada.attempt("old", "note")) == "not_sent"


def test_a_call_is_audited_and_private(gateway):
    ada, bob = gateway.crowd(2)
    ada.call("bot", "note", text="for my eyes")
    assert undelivered(ada.attempt("bot", "hidden")) == "not_sent"
    lines = gateway.audit(ada, 3)
    assert [(it["tool"], it["outcome"]) for it in lines] == [
        ("note", "begun"),
        ("note", "ok"),
        ("hidden", "refused"),
    ]
    shown = [lines[0][key] for key in ["robot", "role", "class", "arguments"]]
    assert shown == ["bot", "operator", "action", {"text": "for my eyes"}]
    bob.settle()
    assert "for my eyes" not in "".join(bob.frames) + gateway.get(bob, "history").text
    assert [it["from"] for it in gateway.history(ada) if "for my eyes" in json.dumps(it)] == ["bot", ada.id]


def test_a_viewer_reads_and_stops(gateway, ran):
    viewer = gateway.join(gateway.key("viewer"))
    assert viewer.tools("bot") == {"getenv", "halt"}
    refused = viewer.attempt("bot", "note")
    assert (refused["from"], undelivered(refused)) == ("bot", "not_sent")
    viewer.call("bot", "getenv")
    viewer.call("bot", "halt")
    assert ran() == ["getenv", "halt"]


def test_other_robots_do_not_exist_for_a_narrow_key(fleet, gateway, ran):
    narrow, ada = gateway.join(gateway.key("operator", "--robots", "rover")), gateway.join()
    assert narrow.others() & ROBOTS == set(gateway.present(narrow)) & ROBOTS == {"rover"}
    hidden, absent = (narrow.attempt(name, "halt") for name in ["bot", "nobody"])
    assert failure(hidden) == "not_sent"
    assert json.dumps(hidden["payload"]["error"]).replace("bot", "nobody", 1) == json.dumps(
        absent["payload"]["error"]
    )
    assert ran() == []
    fleet.run("restart", "bot")
    ada.hear_presence("join", "bot")
    narrow.settle()
    assert "bot" not in [
        it["payload"]["participant"]["id"] for it in narrow.heard if it["kind"] == "presence"
    ]


def test_a_keys_tools_and_rate_bind_all_but_a_stop(gateway, ran):
    narrow = gateway.join(gateway.key("operator", "--tools", "no?e", "--rate", "1/h"))
    assert narrow.tools("bot") - {"halt"} == {"note"}
    assert undelivered(narrow.attempt("bot", "move")) == "not_sent"
    narrow.call("bot", "note", text="first")
    assert undelivered(narrow.attempt("bot", "note", text="second")) == "not_sent"
    narrow.call("bot", "halt")
    assert ran() == ["note first", "halt"]


def test_a_stop_passes_the_topics_rate_limit(gateway, ran):
    ada = gateway.join()
    reads, stops = [], []
    for _ in range(20):
        reads += [ada.begin("bot", "getenv") for _ in range(60)]
        stops += [ada.begin("bot", "halt")]
    stops += [ada.begin("rover", "fakerover_move", direction="stop")]
    assert any("error" in ada.response(read)["payload"] for read in reads)
    for stop in stops:
        payload = ada.response(stop)["payload"]
        assert "result" in payload and not payload["result"].get("isError"), payload
    # A stop joins the same one that is still open, so the robot may hear fewer than were answered.
    assert 1 <= ran().count("halt") <= 20
    assert gateway.fleet.callers_of("halt").count((ada.id, "operator")) == 20


def test_an_estop_from_any_topic_holds_until_a_person_resumes(fleet, gateway, ran):
    ada, viewer = gateway.join(), gateway.join(gateway.key("viewer"), "elsewhere")
    report = viewer.use("fleet_estop", robot="bot")
    try:
        assert '"stopped"' in json.dumps(report)
        assert (fleet.robot("bot")["estop"], fleet.robot("rover")["estop"]) == (True, False)
        assert undelivered(ada.attempt("bot", "note", text="held")) == "not_sent"
        ada.call("bot", "getenv")
        assert ada.is_refused("fleet_resume")
    finally:
        fleet.run("resume")
    ada.call("bot", "note", text="free")
    assert ran() == ["halt", "getenv", "note free"]


def test_an_estop_passes_a_keys_tools_and_every_rate(fleet, gateway):
    narrow = gateway.join(gateway.key("operator", "--tools", "nothing", "--rate", "1/h"))
    for _ in range(1000):
        narrow.request("nobody", "ping")
    try:
        narrow.use("fleet_estop", robot="bot")
        assert fleet.robot("bot")["estop"] is True
    finally:
        fleet.run("resume")


def test_a_claim_holds_in_a_topic(fleet, gateway, ran):
    holder, other = gateway.crowd(2)
    assert not call(fleet.url("fleet"), holder.token, "fleet_claim_robot", robot="bot").get("isError")
    try:
        refused = other.attempt("bot", "note", text="other")
        assert undelivered(refused) == "not_sent"
        assert holder.id in text_of(refused["payload"]["result"])
        holder.call("bot", "note", text="holder")
        other.call("bot", "halt")
    finally:
        call(fleet.url("fleet"), holder.token, "fleet_release_robot", robot="bot")
    assert ran() == ["note holder", "halt"]


def test_a_call_waits_for_approval_and_not_beyond_its_caller(fleet, gateway, ran):
    ada = gateway.join()
    approved = ada.begin("bot", "guarded", text="approved")
    assert "correlation_id" not in ada.hear(PROGRESS)
    [waiting] = approvals(fleet)
    assert (waiting["caller"], ran()) == (ada.id, [])
    fleet.run("approve", str(waiting["id"]))
    assert text_of(ada.response(approved)["payload"]["result"]) == "approved"
    ada.begin("bot", "guarded", text="abandoned")
    wait_until(lambda: approvals(fleet), "it waits")
    ada.socket.close()
    wait_until(lambda: not approvals(fleet), "it is withdrawn")
    assert ran() == ["guarded approved"]


def test_progress_and_cancellation_find_their_call(fleet, gateway):
    ada, bob = gateway.crowd(2)
    cancelled, kept = ada.begin("child", "hold", total=10), bob.begin("child", "hold", total=20)
    assert cancelled["payload"]["id"] == kept["payload"]["id"]
    for caller, total in [(ada, 10), (bob, 20)]:
        for step in [1, 2]:
            progress = caller.hear(PROGRESS)
            assert (progress["from"], progress["to"]) == ("child", [caller.id])
            assert progress["payload"]["params"] == {
                "progressToken": "hold",
                "progress": step,
                "total": total,
            }
            assert "correlation_id" not in progress
    with fleet.logging("child", "hold 10 was cancelled"):
        ada.cancel(cancelled)
    ada.call("child", "release")
    assert text_of(bob.response(kept)["payload"]["result"]) == "done"


@pytest.mark.parametrize("way", ["closes", "is cut off", "joins again", "is revoked", "enters a space"])
def test_a_call_is_cancelled_when_its_caller(fleet, gateway, way):
    ada = gateway.join()
    ada.begin("child", "hold", total=30)
    ada.hear(PROGRESS)
    ways = {
        "closes": ada.socket.close,
        "is cut off": ada.socket.close_socket,
        "joins again": lambda: gateway.join(ada),
        "is revoked": lambda: fleet.run("key", "revoke", ada.id),
        "enters a space": lambda: ada.use("space_enter", space="lab.bay"),
    }
    with fleet.logging("child", "hold 30 was cancelled"):
        ways[way]()


def test_a_call_can_be_cancelled_after_its_robot_has_left_the_space(fleet, gateway):
    admin = gateway.join(gateway.key("admin"), "lab.dock")
    admin.use("space_place_robot", robot="child")
    hold = admin.begin("child", "hold", total=40)
    admin.hear(PROGRESS)
    with fleet.logging("child", "hold 40 was cancelled"):
        admin.use("space_remove_robot", robot="child")
        admin.cancel(hold)


@pytest.mark.parametrize("count", [1, 100])
def test_a_frozen_proxy_does_not_run_the_calls_of_one_who_has_left(fleet, gateway, ran, count):
    ada, bob = gateway.crowd(2)
    ada.call("bot", "getenv")
    proxy, address = psutil.Process(fleet.status()["proxy"]["pid"]), ada.socket.local_address
    proxy.suspend()
    try:
        wait_until(lambda: proxy.status() == psutil.STATUS_STOPPED, "it is frozen")
        for _ in range(count):
            ada.begin("bot", "note", text="late")
        ada.socket.close_socket()
        # Even on loopback, the end of a connection can take a moment to arrive.
        wait_until(
            lambda: (
                (address, "ESTABLISHED") not in [(it.raddr, it.status) for it in proxy.net_connections("tcp")]
            ),
            "the hang-up has arrived",
        )
    finally:
        proxy.resume()
    bob.hear_presence("leave", ada.id)
    bob.call("bot", "note", text="marker")
    assert ran() == ["getenv", "note marker"]


def test_a_stop_outlives_its_caller(fleet, gateway, ran):
    ada, bob = gateway.crowd(2)
    robot = fleet.robot("bot")["pid"]
    os.kill(robot, signal.SIGSTOP)
    try:
        ada.begin("bot", "halt")
        ada.socket.close()
        bob.hear_presence("leave", ada.id)
    finally:
        os.kill(robot, signal.SIGCONT)
    assert gateway.audit(ada, 1)[0]["class"] == "stop"
    wait_until(lambda: "halt" in ran(), "the robot stops")


def test_a_new_proxy_brings_the_robots_back_and_repeats_no_call(fleet, gateway, ran):
    ada = gateway.join()
    ada.begin("bot", "hang")
    wait_until(ran, "the robot has the call")
    fleet.kill_proxy()
    ada = gateway.join(ada)
    wait_until(lambda: set(gateway.present(ada)) >= ROBOTS, "the robots are there")
    ada.call("bot", "note", text="after")
    assert [line for line in ran() if line != "halt"] == ["hang", "note after"]
