"""The kinds of robot. Each drives the same mock device."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from harness import EXECUTABLES
from peers import PYTHON_KIT, python
from stops.device import Device

# The name in fleet.yaml of the robot under test.
NAME = "bot"


@dataclass(frozen=True)
class Call:
    tool: str
    arguments: dict = field(default_factory=dict)


@dataclass(frozen=True)
class Robot:
    name: str
    command: Callable[[Device], list[str]]
    # Keys of fleet.yaml beside `command`.
    settings: dict
    # What its tools' names start with, and lose at /mcp.
    prefix: str
    stop: Call
    read: Call
    # A read that stays open, and does not keep the server busy, while the device holds back `/info`.
    open_read: Call
    is_on_a_kit: bool = True
    # How many seconds a new process is allowed beyond a compiled one's, before it answers over MCP.
    start_time: float = 0

    def move(self, direction: str) -> Call:
        return Call(f"{self.prefix}move", {"direction": direction})

    def at_mcp(self, call: Call) -> Call:
        """The call under the name that /mcp lists."""
        own = call.tool.removeprefix(self.prefix).removeprefix(f"{NAME}_")
        return Call(f"{NAME}_{own}", call.arguments)


def plain_command(device: Device) -> list[str]:
    script = Path(__file__).with_name("plain_server.py")
    return [sys.executable, "-I", "-S", str(script), device.url.rpartition(":")[2]]


KIT = Robot(
    name="kit",
    command=lambda device: [str(EXECUTABLES / "fakerover-mcp"), "--url", device.url],
    settings={},
    prefix="fakerover_",
    stop=Call("fakerover_move", {"direction": "stop"}),
    read=Call("fakerover_is_online"),
    open_read=Call("fakerover_is_online"),
)
PLAIN = Robot(
    name="plain",
    command=plain_command,
    settings={"stop_tool": {"name": "halt"}},
    prefix="",
    stop=Call("halt"),
    read=Call("get_status"),
    open_read=Call("wait_forever"),
    is_on_a_kit=False,
)
PYTHON = Robot(
    name="python",
    command=lambda device: [
        *python("mcp1", "stops/python_robot.py"),
        "--address",
        device.url.rpartition(":")[2],
    ],
    settings={"env": {"PYTHONPATH": str(PYTHON_KIT)}},
    prefix="rover_",
    stop=Call("rover_halt"),
    read=Call("rover_get_status"),
    open_read=Call("rover_get_status"),
    start_time=2,
)
ROBOTS = [KIT, PYTHON, PLAIN]
