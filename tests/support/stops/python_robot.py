"""A robot on the Python kit, for the device on the loopback port in `--address`.

Its functions are plain ones. Each blocks for as long as the device keeps it waiting, and heeds no stop.
"""

import socket

from fleet_kit import Robot

robot = Robot("rover")


def get(path: str) -> None:
    with socket.socket() as device:
        device.connect(("127.0.0.1", int(robot.address)))
        device.sendall(f"GET {path} HTTP/1.1\r\n\r\n".encode())
        device.recv(4096)


@robot.action
def move(direction: str) -> None:
    get(f"/motor/{direction}")


@robot.stop
def halt() -> None:
    get("/motor/stop")


@robot.read
def get_status() -> None:
    get("/info")


robot.run()
