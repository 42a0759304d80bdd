"""The state of the devices, `status --check`, `doctor` and `notify`."""

import json
import queue
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest

from access.web import fetch, free_port
from harness import PATIENCE, simulator, wait_until
from missions.lab import step


def dead_devices():
    tello = ["--host", f"127.0.0.1:{free_port()}", "--state-port", str(free_port())]
    rover = ["--url", f"http://127.0.0.1:{free_port()}"]
    return {
        "tello": {"command": "tello-mcp", "args": tello},
        "rover": {"command": "tumbller-mcp", "args": rover},
    }


def devices(lab):
    return {it["name"]: it["device"] for it in lab.status()["robots"]}


def page(lab, path):
    return fetch(f"http://127.0.0.1:{lab.port}/{path}")


def doctor(lab):
    done = lab.attempt("doctor", "--json")
    problems = json.loads(done.stdout)["problems"]
    assert done.returncode == bool(problems)
    return "\n".join(problems)


def test_dead_devices_show_everywhere_with_no_call_made(lab):
    lab.start_with(dead_devices() | {"arm": lab.arm.robot()})
    expected = {"tello": "offline", "rover": "offline", "arm": "unknown"}
    wait_until(lambda: devices(lab) == expected, "both are found offline")
    assert {it["name"]: it["device"] for it in page(lab, "fleet").json()["robots"]} == expected
    assert 'fleet_device_state{robot="rover",state="offline"} 1' in page(lab, "metrics").text
    assert "the device is offline" in lab.log("tello")
    check = lab.attempt("status", "--check")
    assert (check.returncode, "the device of rover is offline" in check.stderr) == (1, True)
    assert "Wi-Fi" in doctor(lab)


def test_a_healthy_fleet_passes_until_a_robot_is_stopped(lab):
    lab.start_with({"tello": simulator("tello"), "rover": simulator("tumbller")})
    wait_until(lambda: set(devices(lab).values()) == {"online"}, "both are found online")
    assert lab.robot("tello")["battery"] == 100
    assert lab.robot("tello")["device_age_seconds"] is not None
    lab.run("status", "--check")
    assert doctor(lab) == ""
    lab.run("stop", "tello")
    stopped = next(it for it in page(lab, "fleet").json()["robots"] if it["name"] == "tello")
    assert (stopped["uptime_seconds"], stopped["device"]) == (0, "unknown")
    assert lab.attempt("status", "--check").returncode == 1


def test_being_watched_keeps_no_drone_up_and_its_landing_and_a_crash_are_audited(lab):
    lab.start_with({"tello": simulator("tello", "--land-after", "3")})
    lab.run("call", "tello", "tello_takeoff")
    assert wait_until(lambda: lab.endings("landing"), "the landing is audited")[0]["robot"] == "tello"
    lab.process("tello").kill()
    assert "SIGKILL" in wait_until(lambda: lab.endings("crash"), "the crash is audited")[0]["detail"]


def test_the_doctor_examines_a_fleet_that_is_down(lab):
    robots = dead_devices() | {"arm": lab.arm.robot(), "ghost": {"command": "no-such-program"}}
    robots["tello"]["require_approval"] = ["tello_takeof"]
    (lab.folder / ".env").write_text("A=1\n")
    (lab.folder / ".env").chmod(0o644)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        lab.configure({"robots": robots, "listen": taken.getsockname()[1]})
        found = doctor(lab)
    parts = [
        "tello is offline",
        "rover is offline",
        "tello_takeof",
        "arm has no stop_tool",
        "no-such-program",
    ]
    assert [part for part in [*parts, "cannot listen", "chmod 600"] if part not in found] == []
    assert lab.arm.words() == []


def test_a_helper_that_outlives_its_robot_is_named_with_its_pid(lab):
    helper = f"setsid {sys.executable} -c 'import signal; signal.pause()' </dev/null >/dev/null 2>&1 &"
    command = ["sh", "-c", f'{helper} echo $! >> pids; exec "$@"', "sh", *lab.arm.robot()["command"]]
    lab.start_with({"arm": {"command": command}})
    assert lab.status()["warnings"] == []
    lab.run("restart", "arm")
    old = (lab.folder / "pids").read_text().split()[0]
    assert [f"arm has left a helper running as pid {old}" in it for it in lab.status()["warnings"]] == [True]
    assert f"kill {old}" in doctor(lab)
    psutil.Process(int(old)).kill()
    wait_until(lambda: not lab.status()["warnings"], "the warning goes")


@pytest.fixture
def webhook():
    """It fails its first request."""
    posts, statuses = queue.Queue(), iter([503])

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body, status = (
                json.loads(self.rfile.read(int(self.headers["Content-Length"]))),
                next(statuses, 200),
            )
            self.send_response(status)
            self.end_headers()
            if status == 200:
                posts.put(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/s3cret", lambda: posts.get(timeout=PATIENCE)
        server.shutdown()


def test_each_kind_of_trouble_is_posted_once_and_a_dead_receiver_holds_nothing_up(lab, webhook):
    url, next_post = webhook
    receivers = [{"url": f"http://127.0.0.1:{free_port()}/s3cret"}, {"url": url}]
    robots = {"arm": lab.arm.robot(require_approval=["lift"]), "cart": lab.cart.robot()}
    lab.start_with(robots, notify=receivers)
    lab.arm.file.with_suffix(".heard.jammed").touch()
    lab.run("mission", "run", lab.save(step("cart", "move") | {"contains": "<!channel>"}), check=False)
    post = next_post()
    assert (post["event"], "<" in post["text"], "<!channel>" in post["message"]) == ("mission", False, True)
    lab.spawn("call", "arm", "lift")
    assert next_post()["event"] == "approval"
    assert [it["tool"] for it in lab.status()["approvals"]] == ["lift"]
    lab.run("estop", "arm", check=False)
    assert [next_post()["event"], next_post()["event"]] == ["estop", "unconfirmed"]
    for count in range(3):
        # A death during the handshake would be blamed on the protocol probe, and not counted.
        lab.await_state("cart", "ready")
        lab.process("cart").kill()
        wait_until(lambda count=count: lab.robot("cart")["restarts"] > count, "it is restarted")
    assert next_post()["text"].startswith("cart keeps crashing")
    assert "s3cret" not in lab.run("logs", "-n", "1000") + lab.run("status", "--json") + lab.run(
        "check", "--json"
    )


def test_a_stop_that_latches_nothing_is_not_well_either_if_it_is_unconfirmed(lab, webhook):
    url, next_post = webhook
    ana, receiver = lab.add_key("ana"), {"url": url, "events": ["unconfirmed"]}
    robots = {name: getattr(lab, name).robot(stop_tool={"name": "halt"}) for name in ("arm", "cart")}
    lab.start_with(robots, notify=[receiver])
    lab.call("arm", "move", ana)
    lab.run("status", "--check")
    for device in (lab.arm, lab.cart):
        device.file.with_suffix(".heard.jammed").touch()
    lab.run("key", "revoke", "ana")
    assert "arm" in next_post()["text"]
    assert "arm is not confirmed at rest" in lab.attempt("status", "--check").stderr
    assert "arm is not confirmed at rest" in doctor(lab)
    assert lab.attempt("stop", "cart").returncode == 1
    assert "cart is not confirmed at rest" in next_post()["text"]


def test_a_receiver_gets_only_its_events(lab, webhook):
    url, next_post = webhook
    robots = {"rover": dead_devices()["rover"], "tello": simulator("tello", "--sim-battery", "15")}
    lab.start_with(robots, notify=[{"url": url, "events": ["offline", "battery"]}])
    lab.run("estop", "tello")
    assert {next_post()["event"], next_post()["event"]} == {"offline", "battery"}
