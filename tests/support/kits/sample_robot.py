"""A robot on the Python kit with a tool of each kind. Its device is its log.

Its blocking actions return when the read `release` is called, and then start the motor again.
"""

import asyncio
import dataclasses
import enum
import multiprocessing
import os
import subprocess
import sys
import threading
import time
from typing import Annotated, Literal

from fleet_kit import Failure, Robot, between, cancelled, log, progress, sleep

print("printed before the start")
robot = Robot("bot", "A sample.", rest_timeout=float(os.environ.get("REST_TIMEOUT", 10)))
released, jammed, motor = threading.Semaphore(0), threading.Event(), {"moving": False}
garbled = threading.Event()


def send(command: str) -> None:
    if command == "stop" and garbled.is_set():
        raise ValueError("a garbled reply")
    log(f"device: {command}")
    motor["moving"] = command != "stop" or jammed.is_set()


def work() -> None:
    send("go")
    released.acquire()
    send(f"go on, cancelled: {cancelled()}")


@robot.action
def block() -> None:
    work()


@robot.action
async def block_a_thread() -> None:
    await asyncio.to_thread(work)


@robot.action
async def block_the_loop() -> None:
    work()


@robot.action
def glide() -> None:
    send("go")
    progress(1, 2, "halfway")
    sleep(600)


@robot.action
def fail(how: Literal["not_sent", "refused", "unknown", "bug", "exit"]) -> None:
    raise {"bug": KeyError("x"), "exit": SystemExit(0)}.get(how) or Failure("it failed", how)


class Gait(enum.Enum):
    WALK = "walk"
    TROT = "trot"


@dataclasses.dataclass
class Point:
    x: float
    y: float = 0


def not_too_far(points: list[Point], **_: object) -> None:
    if len(points) > 2:
        raise ValueError("that is too far")


@robot.action(check=not_too_far)
def follow(
    points: list[Point],
    speed: Annotated[float, between(0, 0.5, "m/s")] = 0.1,
    gait: Gait = Gait.WALK,
    label: str | None = None,
) -> dict:
    """Follow a path."""
    send("follow")
    motor["moving"] = False
    return {"points": points, "speed": speed, "gait": gait, "label": label}


if os.environ.get("ASYNC_STOP"):

    @robot.stop
    async def stop() -> None:
        await asyncio.sleep(0)
        send("stop")

else:

    @robot.stop
    def stop() -> None:
        send("stop")


@robot.read
def release() -> None:
    released.release()


@robot.read
def jam() -> None:
    jammed.set()


@robot.read()
def garble(on: bool) -> None:
    garbled.set() if on else garbled.clear()


@robot.read
async def hog_the_loop(seconds: float) -> None:
    log("hogging")
    time.sleep(seconds)


@robot.read
def fork(ends: bool) -> int | None:
    child = multiprocessing.get_context("fork").Process(target=lambda: (ready.set(), time.sleep(30)))
    ready = multiprocessing.Event()
    child.start()
    ready.wait()
    if ends:
        child.terminate()
        child.join()
    return child.exitcode if ends else child.pid


@robot.read
def chatter() -> str:
    print("printed", end="", flush=True)
    os.write(1, b"written")
    subprocess.run(["sh", "-c", "echo from a child; cat"], stdout=sys.stdout, check=True)
    sys.stdout.buffer.write(b"as bytes")
    print()
    return "said"


@robot.photo
def get_photo() -> bytes:
    return b"\xff\xd8\xff\xd9"


robot.state(lambda: motor)
robot.run()
