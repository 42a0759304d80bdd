"""The e-stop benchmark's robot on the Python kit. Its actions heed no stop."""

import time

from fleet_kit import Robot, log

SECONDS = 0.5

robot = Robot("python", simulated=True)


@robot.action
def sleep() -> None:
    log("simulator: forward")
    time.sleep(SECONDS)


@robot.action
def compute() -> None:
    log("simulator: forward")
    end = time.monotonic() + SECONDS
    while time.monotonic() < end:
        pass


@robot.stop
def stop() -> None:
    log("simulator: stop")


robot.run()
