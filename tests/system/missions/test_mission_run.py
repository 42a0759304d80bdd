"""A mission runs each step once, and ends in a halt whatever ends it."""

import json
import signal

import pytest

from harness import PATIENCE, wait_until
from hosts.lab import Lab, delivery, text
from missions.lab import outcomes, step

FOREVER = 600
LAST = [step("arm", "report", times=0, bytes=0), step("arm", "halt", tag="finally")]


def begin_two_lanes(lab, key=None):
    """Returns once both robots move: the arm in an open call, and the cart during a wait."""
    arm = [step("arm", "move", seconds=FOREVER), step("arm", "lift")]
    cart = [step("cart", "move"), {"wait": "10m"}, step("cart", "lift")]
    assert not lab.submit(lab.save({"together": [arm, cart]}, last=LAST), key).get("isError")
    lab.arm.await_word("move")
    wait_until(lambda: outcomes(lab.mission("show", "m")[1])[3] == "running", "the cart waits")


def assert_halted(lab):
    lab.arm.await_rest()
    lab.cart.await_rest()
    assert "lift" not in lab.arm.words() + lab.cart.words()
    wait_until(lambda: not lab.claims(), "the robots are free")


def test_steps_run_in_order_as_the_caller_and_an_id_starts_nothing_twice(lab):
    key = lab.add_key("ana")
    moves = {"repeat": 2, "steps": [step("arm", "move"), step("arm", "lift")]}
    file = lab.save(step("arm", "get_caller") | {"contains": "ana"}, moves, last=LAST)
    assert lab.submit(file, key)["structuredContent"]["started"]
    assert not lab.submit(file, key)["structuredContent"]["started"]
    assert outcomes(lab.ended()) == ["ok"] * 7
    assert not lab.submit(file, key)["structuredContent"]["started"]
    assert lab.arm.words() == ["move", "lift", "move", "lift", "report", "halt"]
    assert [(it["caller"], it["mission"], it["step"]) for it in lab.endings("move")] == [
        ("ana", "m", 2),
        ("ana", "m", 4),
    ]
    assert not lab.claims()


def test_a_failure_halts_every_lane_and_then_finally_runs(lab):
    arm = [step("arm", "move", seconds=FOREVER), step("arm", "lift")]
    cart = [step("cart", "move", seconds=0.3) | {"contains": "never"}, step("cart", "lift")]
    status, report = lab.mission("run", lab.save({"together": [arm, cart]}, last=LAST))
    assert (status, report["outcome"]) == (1, "failed")
    assert outcomes(report) == ["unknown", "not_run", "failed", "not_run", "ok", "ok"]
    assert [it for it in lab.arm.words() if it != "cancelled"] == ["move", "halt", "report", "halt"]
    assert_halted(lab)


def test_finally_leaves_alone_a_robot_that_the_run_has_not_moved(lab):
    file = lab.save(step("cart", "move") | {"contains": "never"}, step("arm", "move"), last=LAST)
    assert outcomes(lab.mission("run", file)[1]) == ["failed", "not_run", "skipped", "skipped"]
    assert lab.arm.words() == []


ENDINGS = {
    "cancel": lambda lab: lab.run("mission", "cancel", "m"),
    "another's stop": lambda lab: lab.run("call", "cart", "halt"),
    "an e-stop of one robot": lambda lab: lab.run("estop", "cart"),
    "the end of its key": lambda lab: lab.run("key", "revoke", "ana"),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_what_ends_a_mission_halts_all_its_robots(idle_lab, ending):
    key = idle_lab.add_key("ana")
    idle_lab.start()
    begin_two_lanes(idle_lab, key)
    ENDINGS[ending](idle_lab)
    assert idle_lab.ended()["outcome"] == "cancelled"
    assert_halted(idle_lab)


def test_after_an_estop_only_the_reads_of_finally_run(lab):
    begin_two_lanes(lab)
    lab.run("estop")
    assert outcomes(lab.ended())[-2:] == ["ok", "skipped"]
    assert_halted(lab)


def test_ctrl_c_cancels(lab):
    run = lab.begin(lab.save(step("arm", "move"), {"wait": "10m"}, step("arm", "lift")))
    lab.arm.await_word("move")
    run.send_signal(signal.SIGINT)
    assert run.wait(PATIENCE) == 1
    assert lab.ended()["outcome"] == "cancelled"
    assert_halted(lab)


def test_it_holds_all_its_robots_or_none(lab):
    ana, bo = lab.add_key("ana"), lab.add_key("bo")
    assert not lab.call("fleet", "fleet_claim_robot", bo, robot="cart").get("isError")
    assert lab.submit(lab.save(step("arm", "move"), step("cart", "move")), ana, "refused")["isError"]
    assert (list(lab.claims()), lab.arm.words()) == (["cart"], [])
    lab.call("fleet", "fleet_release_robot", bo, robot="cart")
    begin_two_lanes(lab, ana)
    for key in (ana, bo):
        refused = lab.call("cart", "lift", key)
        assert (delivery(refused), "mission m" in text(refused)) == ("not_sent", True)


def test_a_key_sees_only_its_own_missions(lab):
    ana, bo, admin = lab.add_key("ana"), lab.add_key("bo", "viewer"), lab.add_key("root", "admin")
    begin_two_lanes(lab, ana)
    for key, count in ((ana, 1), (bo, 0), (admin, 1)):
        assert len(lab.call("fleet", "fleet_get_mission", key)["structuredContent"]["missions"]) == count
    assert lab.call("fleet", "fleet_get_mission", bo, id="m")["isError"]
    lab.run("key", "revoke", "ana")
    assert lab.call("fleet", "fleet_get_mission", lab.add_key("ana"), id="m")["isError"]


@pytest.mark.parametrize(("verb", "outcome", "moves"), [("approve", "ok", 3), ("deny", "cancelled", 0)])
def test_one_decision_covers_the_whole_plan_and_nothing_else(idle_lab, verb, outcome, moves):
    lab = idle_lab
    lab.start_with({"arm": lab.arm.robot(require_approval=["move"])})
    lab.submit(lab.save(step("arm", "lift"), {"repeat": 3, "steps": [step("arm", "move", tag="far")]}), None)
    approval = wait_until(lambda: lab.mission("show", "m")[1]["approval"], "it waits")
    shown = lab.run("approvals")
    assert all(part in shown for part in ("lift", "far", "not rehearsed")), shown
    assert lab.arm.words() == []
    lab.run(verb, approval)
    assert (lab.ended()["outcome"], lab.arm.words().count("move")) == (outcome, moves)
    lab.spawn("call", "arm", "move")
    wait_until(lambda: "move" in lab.run("approvals"), "a later call waits for its own approval")


def runner(lab):
    return next(it for it in lab.process("proxy").children() if it.cmdline()[-2:] == ["mission", "runner"])


@pytest.mark.parametrize("victim", ["runner", "proxy", "supervisor"])
def test_killed_at_any_step_it_never_resumes_and_show_is_true(lab, victim):
    count = 3
    for at in range(count):
        id, before = f"m{at}", len(lab.arm.heard())
        steps = [step("arm", "move", tag=n, seconds=FOREVER * (n == at)) for n in range(count)]
        lab.submit(lab.save(*steps, last=LAST), None, id)
        wait_until(lambda at=at, before=before: len(lab.arm.heard()) > before + at, "the step is open")
        (runner(lab) if victim == "runner" else lab.process(victim)).kill()
        report = lab.ended(id)
        assert report["outcome"] == "unknown"
        assert outcomes(report)[:count] == ["ok"] * at + ["unknown"] + ["not_run"] * (count - 1 - at)
        assert set(outcomes(report)[count:]) <= {"not_run", "skipped"}
        lab.arm.await_rest()
        if victim == "supervisor":
            wait_until(lambda: not lab.processes(), "no process is left")
            lab.start()
        wait_until(
            lambda: not lab.claims() and lab.attempt("call", "cart", "lift").returncode == 0, "it serves"
        )
        assert not lab.submit("mission.yaml", None, id)["structuredContent"]["started"]
        heard = lab.arm.heard()[before:]
        assert [it.tag for it in heard if it.word == "move"] == list(range(at + 1))
        assert "report" not in [it.word for it in heard]


def test_a_far_robot_runs_a_mission_and_rests_when_its_runner_dies(tmp_path):
    with Lab(tmp_path, "30s") as lab:
        lab.hub.start()
        device = lab.device("arm")
        host = lab.add_host("pi", {"arm": device.robot()})
        lab.await_ready("arm")
        mission = {"steps": [step("arm", "lift"), step("arm", "move"), {"wait": "10m"}]}
        lab.hub.call("fleet", "fleet_run_mission", mission=mission, id="m")
        device.await_word("move")
        assert delivery(host.call("arm", "lift")) == "not_sent"
        runner(lab.hub).kill()
        device.await_rest()
        assert json.loads(lab.hub.run("mission", "show", "m", "--json"))["outcome"] == "unknown"


def test_a_cancel_during_the_check_lets_no_step_through(idle_lab):
    lab = idle_lab
    gate = lab.folder / "gate"
    held = [
        "sh",
        "-c",
        f'until [ -e {gate} ]; do sleep 0.02; done; exec "$@"',
        "sh",
        *lab.arm.robot()["command"],
    ]
    lab.configure({"robots": {"arm": {"command": held}}, "limits": {"restart_wait": "60s"}})
    lab.spawn("up", "--port", str(lab.port))
    wait_until(lambda: lab.attempt("status").returncode == 0, "it listens")
    run = lab.begin(lab.save(step("arm", "move")))
    wait_until(lambda: lab.attempt("mission", "cancel", "m").returncode == 0, "it is being checked")
    gate.touch()
    assert run.wait(PATIENCE) == 1
    assert lab.arm.words() == []


def test_a_stop_that_fails_is_tried_again_and_named(lab):
    lab.arm.file.with_suffix(".heard.jammed").touch()
    report = lab.mission("run", lab.save(step("arm", "move"), step("arm", "halt")))[1]
    assert report["outcome"] == "failed"
    assert "the stop of arm failed" in report["warnings"][0]
    assert lab.arm.words().count("jam") >= 3


@pytest.mark.parametrize("ending", ["cancel", "the end of its key"])
def test_a_long_finally_is_cut_short_and_still_sends_its_stops(idle_lab, ending):
    lab, key = idle_lab, idle_lab.add_key("ana")
    lab.start()
    reads = {"repeat": 1000, "steps": [step("arm", "report", times=0, seconds=1)]}
    last = [{"wait": "1m"}, reads, step("arm", "halt", tag="finally")]
    lab.submit(lab.save(step("arm", "move"), {"wait": "10m"}, last=last), key)
    lab.arm.await_word("move")
    lab.call("fleet", "fleet_cancel_mission", key, id="m")
    ENDINGS[ending](lab)
    assert lab.ended()["outcome"] == "cancelled"
    # The end of a key also brings the robot to rest, which may come first and take the place of that stop.
    is_replaced = ending != "cancel" and "to rest" in lab.ended()["steps"][-1].get("detail", "")
    assert is_replaced or "finally" in [it.tag for it in lab.arm.heard()]
    assert not lab.arm.is_moving()


def test_an_estop_of_one_robot_keeps_every_stop_of_finally_back(lab):
    begin_two_lanes(lab)
    lab.run("estop", "cart")
    lab.run("resume")
    assert outcomes(lab.ended())[-1] == "skipped"
    assert_halted(lab)


def test_a_failed_call_halts_the_other_lanes_without_the_runner(idle_lab):
    lab = idle_lab
    lab.start_with({"arm": lab.arm.robot(), "cart": lab.cart.robot(call_timeout="2s")})
    lanes = [[step("arm", "move", seconds=FOREVER)], [step("cart", "move", seconds=FOREVER)]]
    lab.submit(lab.save({"together": lanes}), None)
    lab.arm.await_word("move")
    lab.cart.await_word("move")
    frozen = runner(lab)
    frozen.suspend()
    lab.arm.await_rest()
    assert frozen.is_running()
    frozen.resume()
    assert lab.ended()["detail"].startswith("step 2: ")


def test_a_key_that_reaches_only_what_a_mission_reads_cannot_cancel_it(lab):
    ana, bo = lab.add_key("ana"), lab.add_key("bo", "viewer", "--robots", "cart")
    lab.submit(lab.save(step("cart", "get_caller"), step("arm", "move", seconds=FOREVER)), ana)
    lab.arm.await_word("move")
    assert lab.call("fleet", "fleet_cancel_mission", bo, id="m")["isError"]


def test_down_leaves_the_stopping_to_the_fleet(lab):
    begin_two_lanes(lab)
    lab.down()
    report = lab.ended()
    assert (report["warnings"], lab.arm.is_moving(), lab.cart.is_moving()) == ([], False, False)
    assert "finally" not in [it.tag for it in lab.arm.heard()]
