"""The Python kit: its stops past blocking code, its parameters, and its answers to mistakes."""

import json
import os
import signal
import subprocess
import time
import uuid

import pytest

from harness import base_environment, running, wait_until
from kits.alone import Alone, failure_of
from kits.verify import WITH_THE_KIT
from peers import python
from puppeteer import text_of

GO_ON = "go on, cancelled: True"


def sample(sdk="mcp1", address="") -> list[str]:
    return [*python(sdk, "kits/sample_robot.py"), "--address", address or uuid.uuid4().hex]


@pytest.fixture
def robot():
    with Alone(sample()) as robot:
        yield robot


@pytest.mark.parametrize(
    ("action", "async_stop"),
    [("block", ""), ("block", "1"), ("block_a_thread", "1"), ("block_the_loop", ""), ("block_the_loop", "1")],
)
def test_a_stop_runs_at_once_and_again_when_the_action_has_returned(action, async_stop):
    with Alone(sample(), ASYNC_STOP=async_stop) as robot:
        blocked = robot.begin(f"bot_{action}")
        robot.await_commands("go")
        waiting, stop = robot.begin("bot_follow", points=[]), robot.begin("bot_stop", stray=1)
        robot.await_commands("go", "stop")
        assert [failure_of(robot.result(id))[0] for id in (blocked, waiting)] == ["unknown", "not_sent"]

        later = robot.begin("bot_follow", points=[])
        robot.ask("ping")
        assert not robot.answer_to(stop) and not robot.answer_to(later)
        robot.ok("bot_release")
        assert not robot.result(stop)["isError"] and not robot.result(later)["isError"]
        wait_until(lambda: "follow" in robot.commands(), "the later action is logged")
        assert robot.commands()[2] == GO_ON
        assert set(robot.commands()[3:-1]) == {"stop"} and robot.commands()[-1] == "follow"


def test_a_cancelled_action_is_halted_and_not_answered(robot):
    gliding = robot.begin("bot_glide", _meta={"progressToken": "p"})
    robot.await_commands("go")
    waiting = robot.begin("bot_block")
    for id in (waiting, gliding):
        robot.notify("notifications/cancelled", requestId=id)
    robot.ok("bot_follow", points=[])
    robot.await_commands("go", "stop")
    assert robot.commands().count("go") == 1 and not robot.answer_to(gliding)
    assert {"progressToken": "p", "progress": 1, "total": 2, "message": "halfway"} in [
        message.get("params") for message in robot.messages()
    ]


def test_an_action_that_waits_too_long_or_past_its_deadline_is_not_sent(robot):
    robot.begin("bot_block")
    robot.await_commands("go")
    assert "busy" in failure_of(robot.call("bot_follow", points=[]))[1]
    deadline = time.time() + 0.3
    late = robot.begin("bot_follow", _meta={"fleet/deadline": deadline * 1000}, points=[])
    wait_until(lambda: time.time() > deadline, "the deadline has passed")
    robot.ok("bot_release")
    delivery, message = failure_of(robot.result(late))
    assert delivery == "not_sent" and "deadline" in message


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_signals_stop_a_blocking_action_and_cannot_cut_that_short(number):
    with Alone(sample()) as robot:
        robot.begin("bot_block")
        robot.await_commands("go")
        robot.process.send_signal(number)
        robot.await_commands("go", "stop")
        robot.process.send_signal(number)
        assert "shutting down" in failure_of(robot.call("bot_block"))[1]
        robot.begin("bot_release")
        assert robot.exit_status() == 0
        assert robot.commands() == ["go", "stop", GO_ON, "stop"]


def test_alone_a_process_whose_action_never_returns_replaces_itself_to_stop():
    with Alone(sample(), FLEET_STOP_TIMEOUT_MS="300") as robot:
        blocked = robot.begin("bot_block")
        robot.await_commands("go")
        robot.notify("notifications/cancelled", requestId=blocked)
        wait_until(lambda: robot.process.poll() is not None, "it has exited")
        assert robot.exit_status() == 1
        replaced = next(at for at, line in enumerate(robot.log) if "bot_block has not returned" in line)
        assert "device: stop" in robot.log[:replaced] and "device: stop" in robot.log[replaced:]


def test_in_a_fleet_an_e_stop_is_confirmed_by_the_next_process(tmp_path):
    with running(
        tmp_path, {"bot": {"command": sample(), "env": WITH_THE_KIT, "stop_timeout": "2s"}}
    ) as fleet:
        first = fleet.robot("bot")["pid"]
        with fleet.logging("bot", "device: go"):
            call = fleet.spawn("call", "bot", "bot_block")
        [report] = json.loads(fleet.run("estop", "--json"))["robots"]
        assert report["confirmed_by"] == "robot" and fleet.robot("bot")["pid"] != first
        assert call.wait() != 0


def test_rest_is_not_confirmed_while_the_state_shows_motion():
    with Alone(sample(), REST_TIMEOUT="1") as robot:
        robot.ok("bot_jam")
        robot.begin("bot_glide")
        robot.await_commands("go")
        assert failure_of(robot.call("bot_stop")) == (
            "unknown",
            "the device is not seen at rest 1 s after the stop; check it",
        )
        assert robot.exit_status() == 1


def test_only_an_action_that_may_have_run_is_followed_by_the_stop(robot):
    assert [failure_of(robot.call("bot_fail", how=how))[0] for how in ("not_sent", "refused")] == [
        "not_sent",
        None,
    ]
    robot.ok("bot_follow", points=[])
    for how in ("unknown", "bug", "exit"):
        robot.log.clear()
        assert failure_of(robot.call("bot_fail", how=how))[0] == "unknown"
        wait_until(lambda: "stop" in robot.commands(), "the device is stopped")
        robot.ok("bot_follow", points=[])
        wait_until(lambda: robot.commands()[-1] == "follow", "the next action is logged")


def test_a_stop_that_fails_is_repeated_and_holds_actions_back(robot):
    robot.begin("bot_glide")
    robot.await_commands("go")
    robot.ok("bot_garble", on=True)
    assert "garbled" in failure_of(robot.call("bot_stop"))[1]
    assert failure_of(robot.call("bot_follow", points=[]))[0] == "not_sent"
    robot.ok("bot_garble", on=False)
    robot.await_commands("go", "stop")
    wait_until(lambda: not robot.call("bot_follow", points=[])["isError"], "it acts again")


def test_an_async_action_that_waited_for_its_loop_is_not_begun_late(robot):
    robot.begin("bot_hog_the_loop", seconds=1)
    wait_until(lambda: "hogging" in robot.log, "the loop is blocked")
    late = robot.call("bot_block_a_thread", _meta={"fleet/deadline": time.time() * 1000 + 100})
    assert failure_of(late)[0] == "not_sent" and robot.commands() == []


def test_a_forked_child_takes_neither_the_robots_signals_nor_its_lock():
    command = sample()
    with Alone(command) as first:
        assert first.ok("bot_fork", ends=True)["structuredContent"] == {"result": -signal.SIGTERM}
        child = first.ok("bot_fork", ends=False)["structuredContent"]["result"]
        try:
            first.process.kill()
            first.process.wait()
            with Alone(command, FLEET_UNCLEAN="1") as second:
                second.await_commands("stop")
        finally:
            os.kill(child, signal.SIGKILL)


def test_a_second_driver_may_only_stop():
    command = sample()
    with Alone(command) as first, Alone(command) as second:
        delivery, message = failure_of(second.call("bot_block"))
        assert delivery == "not_sent" and f"pid {first.process.pid}" in message
        second.ok("bot_stop")
        assert second.exit_status() == 0 and second.commands() == ["stop"]


@pytest.mark.parametrize("sdk", ["mcp1-early", "mcp1", "mcp2"])
def test_hints_make_the_schema_and_the_check(sdk):
    with Alone(sample(sdk)) as robot:
        tools = {tool["name"]: tool for tool in robot.ask("tools/list")["tools"]}
        schema = tools["bot_follow"]["inputSchema"]
        speed = {"type": "number", "minimum": 0, "maximum": 0.5, "default": 0.1, "description": "In m/s"}
        assert (schema["properties"]["speed"], schema["required"]) == (speed, ["points"])
        assert (
            tools["bot_stop"]["_meta"] == {"fleet/stop": {}}
            and tools["bot_jam"]["annotations"]["readOnlyHint"]
        )

        spelt = robot.ok("bot_follow", points='[{"x": "1"}]', speed="0.5", gait="trot", label=None)
        expected = {"points": [{"x": 1, "y": 0}], "speed": 0.5, "gait": "trot", "label": None}
        assert spelt["structuredContent"] == json.loads(text_of(spelt)) == expected
        wrong = [
            ({"speed": 0.6}, "0 to 0.5. In m/s"),
            ({"speed": "nan"}, "speed"),
            ({"speed": True}, "speed must be a number"),
            ({"gait": "fly"}, "'walk' or 'trot'"),
            ({"points": [{"x": 1, "why": 2}]}, "points.0.why"),
            ({"points": [{"x": float("inf")}]}, "finite"),
            ({"points": [{"x": 1}] * 3}, "that is too far"),
            ({"sped": 1}, "unknown argument 'sped'; this tool takes points and speed"),
        ]
        for change, words in wrong:
            arguments = {"points": []} | change
            delivery, message = failure_of(robot.call("bot_follow", **arguments))
            assert delivery == "not_sent" and words in message
            assert robot.ask("fleet/check", name="bot_follow", arguments=arguments) == {
                "ok": False,
                "message": message,
            }
        assert robot.ask("fleet/check", name="bot_follow", arguments={"points": []}) == {"ok": True}
        assert robot.exit_status() == 0 and robot.commands() == ["follow", "stop"]


def test_output_and_junk_do_no_harm(robot):
    assert text_of(robot.ok("bot_chatter")) == "said"
    robot.write(f"junk\n[]\n{'[' * 100_000}\n{'x' * (17 << 20)}\n")
    robot.notify("tools/call", name="bot_block")
    assert "Unknown tool" in failure_of(robot.ask("tools/call", name=["x"]))[1]
    assert failure_of(robot.ask("tools/call", name="bot_block", arguments=[1]))[0] == "not_sent"
    robot.ask("ping")
    robot.write(
        json.dumps({"jsonrpc": "2.0", "id": 99, "method": "tools/call", "params": {"name": "bot_block"}})
    )
    assert robot.exit_status() == 0 and robot.commands() == ["stop"]
    assert all(message["jsonrpc"] == "2.0" for message in robot.messages())
    assert all(
        text in "\n".join(robot.log) for text in ["before the start", "printed", "written", "from a child"]
    )


@pytest.mark.parametrize("sdk", ["mcp1", "mcp2"])
@pytest.mark.parametrize("client", ["py-mcp2", "npm-sdk"])
def test_real_clients_drive_it_alone_and_through_a_fleet(tmp_path, connect, sdk):
    with running(tmp_path, {"bot": {"command": sample(sdk), "env": WITH_THE_KIT}}) as fleet:
        command, *arguments = sample(sdk)
        for server in (fleet.url("bot"), {"command": command, "args": arguments, "env": WITH_THE_KIT}):
            robot = connect(server)
            assert "bot_follow" in [tool["name"] for tool in robot.request("tools/list")["tools"]]
            assert robot.call("bot_get_photo")["content"][0]["mimeType"] == "image/jpeg"
            robot.watch("bot://state")
            gliding = robot.begin("bot_glide")
            robot.hear("updated")
            assert json.loads(robot.request("resources/read", uri="bot://state")["contents"][0]["text"])[
                "moving"
            ]
            robot.call("bot_stop")
            assert gliding.wait()["isError"]
        assert fleet.status()["warnings"] == []


STOP = "@robot.stop\ndef stop(): pass\n"


@pytest.mark.parametrize(
    ("code", "flags", "words"),
    [
        ("@robot.action\ndef go(): pass", [], "this robot has no stop; put @robot.stop"),
        ("@robot.stop\ndef stop(force: int): pass", [], "the stop bot_stop needs force; give that a default"),
        (STOP + "@robot.action\ndef go(speed): pass", [], "speed of bot_go has no type hint"),
        (
            STOP + "@robot.action\ndef go(a: int, to: Robot): pass",
            [],
            "to of bot_go has the unsupported type",
        ),
        (STOP + "@robot.action\ndef go(to: 'Missing'): pass", [], "hints of bot_go cannot be read"),
        (STOP + "@robot.action\ndef go(*steps: int): pass", [], "give each parameter a name"),
        (STOP + "@robot.action\ndef go(): yield", [], "bot_go is a generator"),
        (STOP + "@robot.action\ndef go(v: Annotated[int, (0, 1)]): pass", [], "write them as between"),
        (STOP + "@robot.action\ndef go(v: Annotated[int, between(1, 0)]): pass", [], "wrong order"),
        (STOP + "@robot.action\ndef go(v: Annotated[int, between(1, 2)] = 0): pass", [], "default outside"),
        (STOP + "@robot.action\ndef go(v: Annotated[list[int], between(1, 2)]): pass", [], "is no number"),
        (STOP + "@robot.action(check=lambda: 1)\ndef go(v: int): pass", [], "check of bot_go must take v"),
        (STOP + "robot.state(lambda device: {})", [], "must take no arguments"),
        (STOP + STOP, [], "a name of its own"),
        (STOP, ["--simulate"], "this robot has no simulator"),
        (STOP, ["--simulat"], "unrecognized arguments"),
    ],
)
def test_a_mistake_is_explained_at_the_start(code, flags, words):
    program = f"from typing import *\nfrom fleet_kit import *\nrobot = Robot('bot')\n{code}\nrobot.run()"
    command = [sample()[0], "-c", program, *flags]
    environment = base_environment() | WITH_THE_KIT
    run = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert (run.returncode, run.stdout) == (2, "")
    assert words in run.stderr and "Traceback" not in run.stderr
