import json
import socket
import time
from typing import Annotated, Any

from fleet_kit import Robot, between, sleep


class Joint:
    def __init__(self, address: str) -> None:
        self.host, _, self.port = address.rpartition(":")

    def send(self, command: str) -> Any:
        with socket.socket(type=socket.SOCK_DGRAM) as link:
            link.settimeout(2)
            link.sendto(command.encode(), (self.host, int(self.port)))
            return json.loads(link.recv(256))


class Simulator:
    angle = target = seen = 0.0

    def send(self, command: str) -> Any:
        reach, self.seen = 90 * (time.monotonic() - self.seen), time.monotonic()
        self.angle = min(max(self.target, self.angle - reach), self.angle + reach)
        if command != "where":
            self.target = self.angle if command == "stop" else float(command.removeprefix("turn "))
        return {"angle": round(self.angle), "moving": self.angle != self.target}


robot = Robot("myrobot", "One joint.", address="127.0.0.1:9000", connect=Joint, simulator=Simulator)
robot.state(lambda: robot.device.send("where"))


@robot.action
def turn(angle: Annotated[int, between(0, 180, "degrees")]) -> Any:
    """Turn the joint to an angle."""
    robot.device.send(f"turn {angle}")
    while (reply := robot.device.send("where"))["moving"]:
        sleep(0.02)  # A stop or a cancellation ends this at once.
    return reply


@robot.stop
def stop() -> Any:
    """Stop the joint."""
    return robot.device.send("stop")


if __name__ == "__main__":
    robot.run()
