"""Runs `base.py` and a rosbridge server. DDS multicasts, so both are in a network with only loopback."""

import json
import subprocess
import sys
import sysconfig
from contextlib import ExitStack, contextmanager

from harness import EXECUTABLES, base_environment
from peers import HERE, installed

# Brings the new network's loopback up, and holds the network open until its input ends.
HOLD_THE_NETWORK = """
import fcntl, socket, struct, sys
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
print("up", flush=True)
sys.stdin.read()
"""
# The network is this robot's alone, so every port is free.
ADDRESS = "127.0.0.1:9090"


class Robot:
    def __init__(self, processes: ExitStack, twist: str):
        self.processes, self.folder = processes, installed("ros2")
        [self.packages] = self.folder.glob("lib/python3*/site-packages")
        libraries = [
            self.folder / "lib",
            *self.packages.glob("ros_*.libs"),
            sysconfig.get_config_var("LIBDIR"),
        ]
        self.environment = base_environment() | {
            "AMENT_PREFIX_PATH": str(self.folder),
            "LD_LIBRARY_PATH": ":".join(map(str, libraries)),
            "ROS_DISTRO": "jazzy",
            "ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST",
            "ROS_LOG_DIR": str(self.folder / "log"),
        }
        holder = self.start("unshare", "--map-root-user", "--net", sys.executable, "-c", HOLD_THE_NETWORK)
        assert holder.stdout.readline() == "up\n", "this machine allows no network namespace"
        self.inside = ["nsenter", f"--target={holder.pid}", "--user", "--net", "--preserve-credentials"]
        self.base = self.start(*self.inside, self.folder / "bin/python", HERE / "ros2/base.py", twist)
        self.truth()
        self.start_bridge()

    def start(self, *command, **environment: str) -> subprocess.Popen:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        process = subprocess.Popen(command, **pipes, text=True, env=self.environment | environment)
        self.processes.enter_context(process)
        self.processes.callback(process.kill)
        return process

    def start_bridge(self):
        bridge = self.packages / "rosbridge_server_rs" / "rosbridge_server_rs_jazzy"
        python = f"LD_PRELOAD={sysconfig.get_config_var('INSTSONAME')}"
        self.bridge = self.start(*self.inside, "env", python, bridge, "--no-rosapi", "--bind", ADDRESS)

    def driver(self, *flags: str) -> list[str]:
        return [*self.inside, str(EXECUTABLES / "ros2-mcp"), "--url", f"ws://{ADDRESS}", *flags]

    def truth(self) -> dict:
        print(file=self.base.stdin, flush=True)
        return json.loads(self.base.stdout.readline())


@contextmanager
def running_robot(twist="stamped"):
    with ExitStack() as processes:
        yield Robot(processes, twist)
