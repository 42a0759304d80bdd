"""The chaos run's robot on the Python kit. It writes down each call that reaches its device."""

import fcntl
import os
import threading
import time
from functools import cache
from pathlib import Path
from typing import BinaryIO

from fleet_kit import Cancelled, Robot, cancelled

# As `Heard` in the run's Rust code has it.
LINE_WIDTH = 64
LOCK_GRACE = 0.01
# The run finds this process by it.
PROCESS_NAME = "counting-python"

device_lock = threading.Lock()


@cache
def take_device(name: str) -> tuple[BinaryIO, BinaryIO]:
    """The kernel holds the lock for as long as this process exists, frozen or not."""
    folder = robot.options.folder
    lock = open(folder / f"{name}.lock", "ab")  # noqa: SIM115
    time.sleep(LOCK_GRACE)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        with open(folder / "clashes", "a") as clashes:
            print(f"{name} (pid {os.getpid()})", file=clashes)
    return lock, open(folder / "heard", "ab", buffering=0)  # noqa: SIM115


def send(kind: str, text: str) -> None:
    name = robot.options.name
    with device_lock:
        # Under the lock, so that an action cannot slip in just behind its stop.
        if cancelled():
            raise Cancelled
        _, record = take_device(name)
        line = f"{name} {time.monotonic_ns()} {kind} {text.partition(' ')[0] or '-'}"
        record.write(f"{line:{LINE_WIDTH - 1}}\n".encode())


robot = Robot("counting", prefix="", simulated=True, rest_timeout=1)
robot.parser.add_argument("folder", type=Path)
robot.parser.add_argument("name")


@robot.action
def echo(text: str, delay_ms: int = 0) -> str:
    send("action", text)
    time.sleep(delay_ms / 1000)
    return text


@robot.stop
def halt() -> str:
    send("stop", "")
    return ""


@robot.stop
def brake(text: str = "") -> str:
    send("stop", text)
    return text


@robot.stop(on_cancel=True)
def let_go() -> None:
    """Not on record, since the run takes any stop there as the end of all earlier actions."""


Path("/proc/self/comm").write_text(PROCESS_NAME)
robot.run()
