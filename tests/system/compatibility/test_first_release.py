"""The first release's snapshots against today's, and its real executables beside today's."""

import json
import os
import signal
from pathlib import Path

import pytest

from harness import configured, simulator, wait_until
from peers import ROOT, installed
from snapshots import losses

SNAPSHOTS = Path(__file__).parent / "snapshots"
PROMISED = sorted((SNAPSHOTS / "first-release").iterdir())


def today(name: str) -> str:
    """Other tests hold these files to today's build."""
    return ((ROOT / "docs" if name == "fleet.schema.json" else SNAPSHOTS) / name).read_text()


@pytest.mark.parametrize("promised", PROMISED, ids=lambda it: it.name)
def test_its_snapshot_holds_as_a_subset(promised):
    assert losses(promised.name, promised.read_text(), today(promised.name)) == []


@pytest.mark.parametrize(
    ("name", "was", "now", "loss"),
    [
        ("help-fleet.txt", "  -d, --detach ", "      --detach ", "fleet up -d"),
        ("help-fleet.txt", "--port <PORT>", "--port", "fleet up --port _"),
        (
            "help-fleet.txt",
            "fleet estop [OPTIONS] [NAME]",
            "fleet estop [OPTIONS] <NAME>",
            "fleet estop needs",
        ),
        ("json-fleet.txt", ".count: number", ".count: string", "GET /fleet: .count as number"),
        ("tools-robots.yaml", "tello_flip:", "tello_roll:", "tello_flip is gone"),
        ("tools-robots.yaml", "left, right, stop]", "left, stop]", "fakerover_move.direction refuses right"),
        ("tools-robots.yaml", "required: [direction]", "required: [wait]", "fakerover_move needs wait"),
        ("tools-fleet.yaml", "maximum: 86400", "maximum: 600", "seconds has a narrower maximum"),
        ("fleet.schema.json", '"max_reply"', '"max_answer"', "limits.max_reply is gone"),
    ],
)
def test_a_break_would_be_noticed(name, was, now, loss):
    found = losses(name, (SNAPSHOTS / "first-release" / name).read_text(), today(name).replace(was, now))
    assert any(loss in it for it in found), found


@pytest.fixture
def old() -> Path:
    return installed("first-release") / "bin"


def flying(fleet) -> bool:
    return json.loads(fleet.run("call", "drone", "tello_get_status", "--json"))["structuredContent"][
        "is_flying"
    ]


def test_a_robot_of_its_kit_hears_an_estop_with_the_proxy_frozen(tmp_path, old):
    drone = simulator("tello") | {"command": str(old / "tello-mcp")}
    with configured(tmp_path, {"robots": {"drone": drone}}) as fleet:
        fleet.up()
        fleet.run("call", "drone", "tello_takeoff")
        assert flying(fleet)
        proxy = fleet.status()["proxy"]["pid"]
        os.kill(proxy, signal.SIGSTOP)
        [row] = json.loads(fleet.run("estop", "--json"))["robots"]
        assert (row["result"], row["confirmed_by"]) == ("stopped", "robot")
        wait_until(lambda: fleet.status()["proxy"]["pid"] not in (proxy, None), "the proxy is replaced")
        assert not flying(fleet)
        fleet.run("resume")
        fleet.run("call", "drone", "tello_takeoff")


def test_todays_estop_stops_its_running_fleet_and_holds_through_the_upgrade(tmp_path, old):
    with configured(tmp_path, {"robots": {"drone": simulator("tello")}}) as fleet:
        new, fleet.executables = fleet.executables, old
        key = fleet.add_key("ada")
        fleet.up()
        fleet.run("call", "drone", "tello_takeoff")

        fleet.executables = new
        [row] = json.loads(fleet.run("estop", "--json"))["robots"]
        # That release does not say whether a stopped robot was seen at rest.
        assert (row["name"], row["result"], row["confirmed_by"]) == ("drone", "stopped", None)
        fleet.executables = old
        assert not flying(fleet)

        fleet.executables = new
        fleet.down()
        fleet.up()
        fleet.environment["FLEET_KEY"] = key
        assert "fleet resume" in fleet.run("call", "drone", "tello_takeoff", check=False)


def test_what_it_lacks_is_refused_with_the_way_to_upgrade(tmp_path, old):
    with configured(tmp_path, {"robots": {"drone": simulator("tello")}}) as fleet:
        new, fleet.executables = fleet.executables, old
        fleet.up()
        fleet.executables = new
        for command in (
            "key add ada --role operator --expires 1h",
            "leave",
            "mission run square.yaml",
            "record a",
        ):
            assert "first release" in fleet.attempt(*command.split()).stderr, command
        assert "ada" not in fleet.run("key", "list")
