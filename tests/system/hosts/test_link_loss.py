"""The promises across a network: never late, the dead-man's switch, and an e-stop that is state."""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta

import pytest

from access.web import fetch, free_port
from harness import EXECUTABLES, base_environment, simulator, wait_until
from hosts.forwarder import DOWN, UP
from hosts.lab import NATS, RELAY, delivery, text
from peers import HERE, ROOT
from stops.clients import HttpExchange, http_request
from stops.faults.processes import frozen
from stops.robots import Call


def with_arm(lab, **settings):
    lab.hub.start()
    device = lab.device("arm")
    pi = lab.add_host("pi", {"arm": device.robot(**settings)})
    lab.await_ready("arm")
    return lab.hub, pi, device


def move(fleet, robot="arm"):
    """Repeats a move that a busy test machine has made late."""
    wait_until(lambda: delivery(fleet.call(robot, "move")) == "ok", "a move is taken")


def await_lapse(pi):
    wait_until(lambda: not pi.status()["hub"]["connected"], "the lease has ended")


@contextmanager
def after(_):
    yield


def all_frozen(fleet, *names):
    stack = ExitStack()
    for process in list(map(fleet.process, names)):
        stack.enter_context(frozen(process))
    return stack


LOSSES = {
    "stall": lambda hub, pi: pi.forwarder.stalled(),
    "stall-up": lambda hub, pi: pi.forwarder.stalled(UP),
    "stall-down": lambda hub, pi: pi.forwarder.stalled(DOWN),
    "host-relay-killed": lambda hub, pi: after(pi.process(RELAY).kill()),
    "host-relay-frozen": lambda hub, pi: frozen(pi.process(RELAY)),
    "hub-relay-killed": lambda hub, pi: after(hub.process(RELAY).kill()),
    "hub-frozen": lambda hub, pi: all_frozen(hub, "supervisor", "proxy", RELAY),
    "hub-frozen-but-its-relay": lambda hub, pi: all_frozen(hub, "supervisor", "proxy"),
    "hub-killed": lambda hub, pi: after(hub.kill()),
    "hub-down": lambda hub, pi: after(hub.run("down")),
    "revoked": lambda hub, pi: after(hub.run("host", "revoke", "pi")),
    "left": lambda hub, pi: after(pi.run("leave")),
}


@pytest.mark.parametrize("loss", LOSSES)
def test_what_the_hub_set_moving_comes_to_rest_unlatched_and_nothing_else_does(brief_lab, loss):
    lab, hub = brief_lab, brief_lab.hub
    devices = {name: lab.device(name) for name in ("arm", "local", "taken-over", "ferry")}
    robots = {name: device.robot() for name, device in devices.items()}
    robots["ferry"]["on_link_loss"] = "continue"
    hub.start()
    pi = lab.add_host("pi", robots)
    lab.await_ready(*robots)
    assert "ferry has on_link_loss: continue" in hub.run("status")
    for fleet, robot in [
        (hub, "arm"),
        (pi, "local"),
        (hub, "taken-over"),
        (pi, "taken-over"),
        (hub, "ferry"),
    ]:
        move(fleet, robot)
    with LOSSES[loss](hub, pi):
        devices["arm"].await_rest()
        wait_until(
            lambda: any(it["tool"] == "rest" and it["outcome"] == "ok" for it in pi.audit()), "it is recorded"
        )
    assert [name for name, device in devices.items() if not device.is_moving()] == ["arm"]
    assert not pi.robot("arm")["estop"]
    move(pi)


def test_a_local_action_takes_a_robot_over_only_where_it_replaces_the_hubs(lab):
    hub, names = lab.hub, ("other-tool", "after-a-stop", "claimed", "one-of-two")
    devices = {name: lab.device(name) for name in names}
    hub.start()
    pi = lab.add_host("pi", {name: device.robot() for name, device in devices.items()})
    lab.await_ready(*names)
    key = pi.add_key("bo")
    for name in names:
        move(hub, name)
    hub.call("one-of-two", "lift")
    pi.call("after-a-stop", "halt", key)
    pi.call("fleet", "fleet_claim_robot", key, robot="claimed")
    assert [delivery(pi.call(name, "lift", key)) for name in names] == ["ok"] * 4
    hub.down()
    wait_until(lambda: len(pi.endings("rest")) >= 2, "the host has stopped two")
    assert {it["robot"] for it in pi.audit() if it["tool"] == "rest"} == {"other-tool", "one-of-two"}


def test_both_sides_warn_while_the_stop_for_a_lost_link_fails(lab):
    hub, pi, device = with_arm(lab, stop_timeout="1s")
    move(hub)
    jam = device.file.with_name(f"{device.file.name}.jammed")
    jam.touch()
    pi.process(RELAY).kill()
    for fleet in (pi, hub):
        fleet.await_warning("arm is not confirmed at rest")
    jam.unlink()
    device.await_rest()
    wait_until(lambda: hub.status()["warnings"] == [], "the warning ends")


def test_a_second_stop_does_not_join_one_that_a_local_action_has_undone(lab):
    hub, pi, device = with_arm(lab)
    with ThreadPoolExecutor() as pool, pi.forwarder.stalled(UP):
        pool.submit(hub.call, "arm", "halt")
        device.await_word("halt")
        move(pi)
        pool.submit(hub.call, "arm", "halt")
        device.await_rest()


def test_a_drone_lands_when_the_link_stalls_even_if_the_hosts_proxy_and_supervisor_are_held_up(brief_lab):
    hub = brief_lab.hub
    hub.start()
    pi = brief_lab.add_host("pi", {"drone": simulator("tello", "--sim-speed", "20")})
    brief_lab.await_ready("drone")
    wait_until(lambda: delivery(hub.call("drone", "tello_takeoff")) == "ok", "it flies")
    pi.kill_proxy()
    log = pi.folder / ".fleet/logs/drone.log"
    with pi.forwarder.stalled(), frozen(pi.process(RELAY)), frozen(pi.process("supervisor")):
        wait_until(lambda: "simulator: land" in log.read_text(), "it lands")
        hub.await_state("drone", "unreachable")
        assert delivery(hub.call("drone", "tello_takeoff")) == "not_sent"


@pytest.mark.parametrize(
    ("on_link_loss", "words"), [("stop", {"move", "cancelled", "halt"}), ("continue", {"move"})]
)
def test_a_running_action_ends_with_the_link_unless_it_may_continue(brief_lab, on_link_loss, words):
    hub, pi, device = with_arm(brief_lab, on_link_loss=on_link_loss)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(hub.call, "arm", "move", seconds=60)
        device.await_word("move")
        with pi.forwarder.stalled():
            assert delivery(running.result()) == "unknown"
            await_lapse(pi)
    brief_lab.await_ready("arm")
    hub.call("arm", "get_caller")
    assert set(device.words()) == words


def test_an_action_that_a_stall_held_up_is_not_run_and_a_stop_is(lab):
    lab.hub.configure({"hosts": lab.hub.config["hosts"] | {"lease": "6s"}, "robots": {}})
    hub, pi, device = with_arm(lab)
    with ThreadPoolExecutor() as pool:
        with pi.forwarder.stalled(DOWN):
            late = pool.submit(hub.call, "arm", "move")
            wait_until(lambda: any(it["tool"] == "move" for it in hub.audit()), "the hub has sent it")
            # An action may be on its way for a sixth of the lease, and the host beats every half second.
            for _ in range(4):
                sent = pi.forwarder.bytes[UP]
                wait_until(lambda sent=sent: pi.forwarder.bytes[UP] > sent, "the host beats")
            stop = pool.submit(hub.call, "arm", "halt")
        assert (delivery(late.result()), delivery(stop.result())) == ("not_sent", "ok")
    assert device.words() == ["halt"]


def test_what_a_broken_connection_has_lost_is_sent_again_once(lab):
    hub, pi, device = with_arm(lab)
    with pi.forwarder.stalled(DOWN):
        exchange = HttpExchange(hub.port, http_request("/arm/mcp", None, Call("move")))
        wait_until(lambda: any(it["tool"] == "move" for it in hub.audit()), "the hub has sent it")
        pi.forwarder.reset()
    assert '"done"' in exchange.answer()
    exchange.close()
    hub.process(NATS).kill()
    assert delivery(hub.call("arm", "halt")) == "ok"
    assert device.words() == ["move", "halt"]


def test_a_stop_for_a_host_that_is_away_is_kept_even_past_the_hubs_proxy(brief_lab):
    hub, pi, device = with_arm(brief_lab)
    move(pi)
    with pi.forwarder.stalled():
        hub.await_state("arm", "unreachable")
        assert "the stop is kept" in text(hub.call("arm", "halt"))
        hub.kill_proxy()
    device.await_rest()


@pytest.mark.parametrize("steps", ["stop restart", "restart stop", "estop resume restart"])
def test_a_stop_for_a_host_that_is_away_outlasts_the_hub(brief_lab, steps):
    hub, pi, device = with_arm(brief_lab, on_link_loss="continue")
    move(hub)
    with pi.forwarder.stalled():
        hub.await_state("arm", "unreachable")
        for step in steps.split():
            if step == "stop":
                assert "the stop is kept" in text(hub.call("arm", "halt"))
            elif step == "restart":
                hub.down()
                hub.start()
            else:
                hub.attempt(step)
        assert device.is_moving()
    device.await_rest()


def test_a_hub_that_restarts_with_a_shorter_lease_waits_for_the_old_one(brief_lab):
    hub, pi, device = with_arm(brief_lab)
    move(hub)
    with pi.forwarder.stalled():
        hub.down()
        hub.configure({"hosts": hub.config["hosts"] | {"lease": "1s"}, "robots": {}})
        started = datetime.now(UTC)
        hub.start()
        said = re.search(r"ran out by (\S+);", hub.estop()["arm"]["detail"])[1]
        assert datetime.fromisoformat(said) - started > timedelta(seconds=2.9)
        device.await_rest()


def test_an_estop_out_of_reach_is_unconfirmed_and_is_corrected_when_the_host_returns(brief_lab):
    hub, pi, device = with_arm(brief_lab)
    move(pi)
    with pi.forwarder.stalled():
        row = hub.estop()["arm"]
        assert row["result"] == "unconfirmed"
        assert "its lease ran out by 20" in row["detail"]
        hub.await_warning("the e-stop of arm is unconfirmed")
        assert device.is_moving()
    device.await_rest()
    directory = f"http://127.0.0.1:{hub.port}/fleet"
    wait_until(
        lambda: (fetch(directory).json()["robots"][0]["estop_report"] or {}).get("result") == "stopped",
        "it is corrected",
    )
    assert hub.status()["warnings"] == []
    assert [it["outcome"] for it in hub.audit() if it["tool"].startswith("estop")] == [
        "begun",
        "unknown",
        "ok",
    ]
    assert delivery(pi.call("arm", "move")) == "not_sent"


def test_an_estop_that_was_resumed_while_the_host_was_away_still_stops_it(brief_lab):
    hub, pi, device = with_arm(brief_lab)
    move(pi)
    with pi.forwarder.stalled():
        hub.estop()
        assert "learns of it when it returns" in hub.run("resume")
    device.await_rest()
    move(hub)
    pi.process(RELAY).kill()
    device.await_rest()
    move(pi)
    brief_lab.await_ready("arm")
    assert device.is_moving()


def test_a_host_that_was_down_learns_the_estop_before_any_action_also_from_a_restarted_hub(brief_lab):
    hub, pi, device = with_arm(brief_lab)
    pi.down()
    hub.down()
    hub.start()
    assert hub.states() == {"arm": "unreachable"}
    assert hub.estop("arm")["arm"]["result"] == "unconfirmed"
    hub.down()
    hub.start()
    pi.start()
    assert delivery(pi.call("arm", "move")) == "not_sent"
    hub.down()
    pi.down()
    pi.start()
    assert delivery(pi.call("arm", "move")) == "not_sent"
    assert "move" not in device.words()
    hub.start()
    brief_lab.await_ready("arm")
    hub.run("resume")
    move(pi)


def test_a_stop_is_lifted_where_it_was_set(lab):
    hub, pi, _ = with_arm(lab, allowed_in_estop=["lift"])
    assert hub.estop()["arm"]["result"] == "stopped"
    refused = pi.attempt("resume")
    assert (refused.returncode, "held by the hub's e-stop" in refused.stderr) == (1, True)
    assert [delivery(hub.call("arm", tool)) for tool in ("move", "lift")] == ["not_sent", "ok"]
    pi.estop()
    wait_until(lambda: hub.robot("arm")["estop_on_host"], "the hub shows the host's e-stop")
    refused = hub.attempt("resume")
    assert (refused.returncode, "set on its host pi" in refused.stderr) == (1, True)
    assert hub.robot("arm")["estop"]
    assert [delivery(fleet.call("arm", "move")) for fleet in (hub, pi)] == ["not_sent", "not_sent"]
    pi.run("resume")
    move(hub)


@pytest.mark.parametrize("how", ["leave", "revoke", "revoke-while-away"])
def test_the_hosts_admin_can_lift_the_hubs_estop_once_there_is_no_hub(lab, how):
    hub, pi, _ = with_arm(lab)
    hub.estop()
    if how == "leave":
        pi.run("leave")
    elif how == "revoke":
        hub.run("host", "revoke", "pi")
    else:
        pi.down()
        hub.run("host", "revoke", "pi")
        pi.start()
    wait_until(lambda: hub.states() == {}, "the hub has let its robots go")
    assert delivery(pi.call("arm", "move")) == "not_sent"
    wait_until(lambda: pi.attempt("resume").returncode == 0, "the host may resume")
    move(pi)


def test_the_hubs_estop_holds_when_the_hub_takes_the_name_or_the_host_takes_another_hub(lab):
    hub, pi, _ = with_arm(lab)
    hub.estop("arm")
    hub.down()
    hub.configure(hub.config | {"robots": {"arm": lab.device("own").robot()}})
    hub.start()
    for fleet in (hub, pi):
        fleet.await_warning('"arm" of pi is refused')
    assert delivery(pi.call("arm", "move")) == "not_sent"

    other = lab.computer("other", {"hosts": {"listen": f"127.0.0.1:{free_port()}"}, "robots": {}})
    other.start()
    pi.down()
    pi.run("leave")
    pi.run("join", other.run("host", "add", "pi").strip())
    pi.start()
    other.await_state("arm", "ready")
    assert delivery(pi.call("arm", "move")) == "not_sent"
    pi.run("resume")
    move(pi)


def test_a_host_that_restarts_under_the_hubs_estop_confirms_it_again(lab):
    hub, pi, device = with_arm(lab)
    hub.estop()
    pi.down()
    halts = device.words().count("halt")
    pi.start()
    device.await_word("halt", halts + 1)
    lab.await_ready("arm")
    wait_until(lambda: hub.status()["warnings"] == [], "the hub has the result")


def test_a_twin_is_stopped_but_never_driven(lab):
    hub, pi, device = with_arm(lab)
    twins_device = lab.device("twin")
    twin = lab.computer("twin", {"robots": {"arm": twins_device.robot()}})
    subprocess.run(["cp", "-a", pi.folder / ".fleet", twin.folder], check=True)
    twin.start()
    hub.await_warning("a second computer uses the token of pi")
    wait_until(lambda: "same token" in twin.status()["hub"]["detail"], "the twin is told")
    move(hub)
    hub.estop()
    twins_device.await_word("halt")
    assert (device.words(), "move" in twins_device.words()) == (["move", "halt"], False)


@pytest.mark.parametrize("servers", ["supervised", "cluster"])
def test_a_short_run_of_faults_in_network_namespaces(servers):
    command = [sys.executable, "-P", ROOT / "tests/bench/host_chaos.py", "--quick", "--servers", servers]
    environment = base_environment() | {"PYTHONPATH": str(HERE), "FLEET_BIN": str(EXECUTABLES)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
