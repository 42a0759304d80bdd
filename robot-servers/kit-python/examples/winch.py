"""A winch on a serial port. It goes offline when it is unplugged, and comes back by itself.

Its controller takes one line at a time. `RUN SPEED` sets the speed in m/s, and `STATUS` changes nothing. It
answers each with its speed and the length of rope that is out, as in `OK 0.20 1.350`.
"""

import os
import threading
import time
import tty
from typing import Annotated

import serial

from fleet_kit import Failure, Robot, between, progress, sleep

ROPE_M = 10


class Winch:
    def __init__(self, port: str) -> None:
        self.port = serial.Serial(port, 115200, timeout=1, write_timeout=1)
        # Held for one exchange and never for a whole motion, so a stop gets the port within milliseconds.
        self.lock = threading.Lock()

    def send(self, command: str) -> dict[str, float]:
        with self.lock:
            self.port.reset_input_buffer()
            self.port.write(f"{command}\n".encode())
            reply = self.port.readline().decode(errors="replace")
        match reply.split():
            case ["OK", speed, rope] if reply.endswith("\n"):
                return {"speed_m_s": float(speed), "rope_m": float(rope)}
            case ["ERROR", *reason]:
                raise Failure.unknown(f"the winch reports: {' '.join(reason)}")
        raise TimeoutError("the winch does not answer")

    def close(self) -> None:
        self.port.close()


def start_simulator() -> str:
    """Runs a controller on a pseudo-terminal, and returns the port's path."""
    controller, port = os.openpty()
    tty.setraw(port)

    def serve() -> None:
        speed, rope, seen = 0.0, 0.0, time.monotonic()
        with open(controller, "rb") as commands:
            for command in commands:
                rope, seen = rope + speed * (time.monotonic() - seen), time.monotonic()
                if command.startswith(b"RUN "):
                    speed = float(command[4:])
                os.write(controller, f"OK {speed:.2f} {rope:.3f}\n".encode())

    threading.Thread(target=serve, daemon=True).start()
    return os.ttyname(port)


robot = Robot(
    "winch",
    "A winch that winds a rope in and out.",
    robot_type="winch",
    address="/dev/ttyUSB0",
    connect=Winch,
    simulator=start_simulator,
)


def check_length(speed: float, seconds: float) -> None:
    if abs(speed) * seconds > ROPE_M:
        raise ValueError(f"that is more than the {ROPE_M} m of rope; wind slower, or for less time")


@robot.action(check=check_length, example={"speed": 0.2, "seconds": 1.5})
def wind(
    speed: Annotated[float, between(-0.5, 0.5, "m/s", "Above 0 lets rope out")],
    seconds: Annotated[float, between(0.1, 25, "s")] = 1,
) -> dict[str, float]:
    """Run the winch for a time."""
    robot.device.send(f"RUN {speed}")
    began = time.monotonic()
    while (passed := time.monotonic() - began) < seconds:
        progress(passed, seconds)
        sleep(min(0.5, seconds - passed))
    return halt()


@robot.stop
def halt() -> dict[str, float]:
    """Stop the winch."""
    return robot.device.send("RUN 0")


@robot.read
def get_status() -> dict[str, float]:
    """Read the speed, and the length of rope that is out."""
    return robot.device.send("STATUS")


@robot.state
def state() -> dict[str, float]:
    status = get_status()
    return {"moving": status["speed_m_s"] != 0, **status}


if __name__ == "__main__":
    robot.run()
