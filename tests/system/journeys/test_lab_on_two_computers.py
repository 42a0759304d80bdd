"""A lab with a ROS base on a second computer and a Python device follows docs/hosts.md and docs/python.md.

Each computer is a folder with a home of its own, and they meet on loopback. The base is its simulator.
"""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from access.web import free_port
from harness import wait_until
from manual import Reader, blocks, commands
from peers import installed


@pytest.fixture
def hub(tmp_path):
    # The lease is long, so that a busy test machine makes no action late.
    swaps = {":8000": f":{free_port()}", "0.0.0.0:4222": f"127.0.0.1:{free_port()}, lease: 30s"}
    with Reader(tmp_path / "hub", swaps, programs=installed("nats")) as hub:
        yield hub


@pytest.fixture
def cart(tmp_path):
    with Reader(tmp_path / "cart", {":8000": f":{free_port()}"}) as cart:
        rosbridge = cart.launch("ros2-mcp", "sim", "--port", "0")
        cart.swaps["ws://127.0.0.1:9090"] = rosbridge
        yield cart


def install_offline(project: Path):
    """Stands in for pip, which takes half a minute. test_python_project.py runs that, and `fleet verify`."""
    python = installed("kit") / "bin/python"
    subprocess.run([python, "-m", "venv", "--without-pip", project / ".venv"], check=True)
    [ours], [peers] = (it.glob("lib/*/site-packages") for it in (project / ".venv", installed("kit")))
    (ours / "kit.pth").write_text(f"{project / 'vendor/fleet-kit'}\n{peers}\n")


def test_one_fleet_drives_and_stops_the_robots_of_both_computers(hub, cart):
    hub_file, hub_start, cart_file, cart_start, first_trip = blocks(
        "hosts.md", "An example: a ROS base on its own computer"
    )
    hub.follow(hub_file, hub_start)
    shutil.move(hub.folder / "cart.token", cart.folder)
    cart.follow(cart_file, cart_start)
    (cart.folder / "cart.token").unlink()
    wait_until(lambda: len(hub.status()["robots"]) == 2, "the base appears on the hub")
    hub.await_devices()

    hub.follow(first_trip)
    [base] = json.loads(hub.run("call", "fleet", "fleet_get_overview"))["robots"]
    assert (base["name"], base["place"]) == ("base", "Corridor")

    # The lab's own device joins the running hub.
    new_project, two_lines, *_ = blocks("python.md")
    assert hub.type(commands(new_project)[0][0])[0] == 0
    install_offline(hub.folder / "arm")
    hub.save("fleet.yaml", hub_file.text + two_lines.text)
    hub.run("reload")
    assert json.loads(hub.run("call", "arm", "arm_turn", "angle=90")) == {"angle": 90, "moving": False}

    # An e-stop on the hub ends the base's trip, and holds on its own computer too.
    with hub.spawn("call", "fleet", "fleet_go_to", "robot=base", "place=dock") as trip:
        wait_until(lambda: json.loads(cart.run("call", "base", "ros2_get_status"))["moving"], "it drives")
        report = json.loads(hub.run("estop", "--json"))
    assert trip.returncode != 0
    assert {it["name"]: it["confirmed_by"] for it in report["robots"]} == {"arm": "robot", "base": "robot"}
    assert "e-stop" in cart.attempt("call", "base", "ros2_turn", "degrees=10").stdout

    hub.run("resume")
    wait_until(lambda: not cart.robot("base")["estop"], "the base is resumed")
    hub.run("call", "base", "ros2_turn", "degrees=10")
    assert cart.callers_of("ros2_turn") == [("cli@hub", "admin")]
