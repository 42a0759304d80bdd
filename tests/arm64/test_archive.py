"""The arm64 archive, under qemu-user. `scripts/test arm64` unpacks it into ARM64_FOLDER."""

import os
import subprocess
from pathlib import Path

import pytest
import yaml

from harness import simulator, wait_until
from hosts.lab import Lab, delivery

# The header of an aarch64 executable, and which of its bits must match.
MAGIC = r"\x7fELF\x02\x01\x01" + r"\x00" * 9 + r"\x02\x00\xb7\x00"
MASK = r"\xff" * 7 + r"\x00" + r"\xff" * 8 + r"\xfe\xff\xff\xff"
# fleet starts other executables, so the kernel must hand them all to qemu. It does so only in this namespace.
EMULATE = """
mount -t binfmt_misc none /proc/sys/fs/binfmt_misc
printf %s ":arm64:M::$1:$2:$3:" > /proc/sys/fs/binfmt_misc/register
echo ready
exec cat
"""


@pytest.fixture
def lab(tmp_path):
    with Lab(tmp_path, "30s") as lab:
        yield lab


@pytest.fixture
def pi(lab, tmp_path):
    """A computer that has the archive, and its fleet.yaml. It is not up yet."""
    archive = Path(os.environ["ARM64_FOLDER"])
    assert (archive / "bin/fleet").read_bytes()[18:20] == b"\xb7\x00"
    # Children get no QEMU_LD_PREFIX from fleet, so the emulator itself is told where the libraries are.
    emulator = tmp_path / "qemu-aarch64"
    emulator.write_text('#!/bin/sh\nexec qemu-aarch64 -L /usr/aarch64-linux-gnu "$@"\n')
    emulator.chmod(0o755)
    command = ["unshare", "--map-root-user", "--mount", "sh", "-ec", EMULATE, "sh", MAGIC, MASK, emulator]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as namespace:
        assert namespace.stdout.readline() == b"ready\n"
        pi = lab.computer("pi", yaml.safe_load((archive / "fleet.yaml").read_text()))
        pi.executables = archive / "bin"
        pi.wrapper = [
            "nsenter",
            f"--target={namespace.pid}",
            "--user",
            "--mount",
            "env",
            f"--chdir={pi.folder}",
        ]
        yield pi
        print(pi.run("logs", check=False))


def test_the_simulated_fleet_flies_drives_and_stops(pi):
    pi.up()
    assert "Kitchen door" in pi.run(
        "call", "site", "get_room_connections", "from_room=dock", "to_room=kitchen"
    )
    pi.run("call", "base", "ros2_drive", "distance_m=0.2")
    steps = [{"robot": "tello", "tool": tool} for tool in ("tello_takeoff", "tello_get_photo")]
    (pi.folder / "hop.yaml").write_text(yaml.safe_dump({"steps": steps}))
    pi.run("mission", "rehearse", "hop.yaml")
    pi.run("mission", "run", "hop.yaml", "--id", "hop")
    pi.run("mission", "show", "hop", "--photos", "photos")
    [photo] = (pi.folder / "photos").iterdir()
    assert photo.read_bytes().startswith(b"\xff\xd8")
    assert {row["confirmed_by"] for row in pi.estop().values()} == {"robot"}
    assert '"is_flying":false' in pi.run("call", "tello", "tello_get_status")
    pi.down()


def test_it_joins_a_hub_of_this_machines_kind_and_obeys_its_estop(lab, pi):
    pi.configure({"robots": {"drone": simulator("tello")}})
    pi.run("join", lab.token("pi"))
    lab.hub.start()
    pi.start()
    lab.await_ready("drone")
    assert delivery(lab.hub.call("drone", "tello_takeoff")) == "ok"
    assert lab.hub.estop()["drone"]["confirmed_by"] == "robot"
    wait_until(lambda: pi.robot("drone")["estop"], "the host holds it")
    assert '"is_flying":false' in pi.run("call", "drone", "tello_get_status")
    pi.down()
