"""The example winch, on a pseudo-terminal that is unplugged and plugged in again."""

import json
import os
import select
import threading
import tty

from harness import running, wait_until
from kits.alone import Alone, failure_of
from kits.verify import ALL_HELD, WITH_THE_KIT, results, verify
from peers import PYTHON_KIT, installed


def winch(*flags) -> list[str]:
    return [str(installed("kit") / "bin/python"), str(PYTHON_KIT / "examples/winch.py"), *map(str, flags)]


class Controller:
    """Has a power supply of its own, so its motor runs on while it is unplugged."""

    def __init__(self, link):
        self.link, self.speed, self.runs = link, 0.0, []

    def plug_in(self):
        self.ours, self.port = os.openpty()
        tty.setraw(self.port)
        self.link.symlink_to(os.ttyname(self.port))
        self.is_plugged_in = True
        self.thread = threading.Thread(target=self.serve, daemon=True)
        self.thread.start()

    def unplug(self):
        self.is_plugged_in = False
        self.thread.join()
        self.link.unlink()
        os.close(self.ours)
        os.close(self.port)

    def serve(self):
        while self.is_plugged_in:
            if select.select([self.ours], [], [], 0.02)[0]:
                word, *speed = os.read(self.ours, 256).split()
                if word == b"RUN":
                    self.speed = float(speed[0])
                    self.runs.append(self.speed)
                os.write(self.ours, f"OK {self.speed} 0\n".encode())


def state_of(robot: Alone) -> dict:
    return json.loads(robot.ask("resources/read", uri="winch://state")["contents"][0]["text"])


def test_it_passes_verify(tmp_path):
    assert results(verify(tmp_path, "--json", "--", *winch("--simulate"))) == ALL_HELD


def test_it_goes_offline_when_unplugged_and_comes_back_stopped(tmp_path):
    controller = Controller(tmp_path / "port")
    with Alone(winch("--address", controller.link)) as robot:
        assert state_of(robot)["online"] is False
        delivery, message = failure_of(robot.call("winch_wind", speed=0.1))
        assert delivery == "not_sent" and "offline" in message and str(controller.link) in message

        controller.plug_in()
        wait_until(lambda: state_of(robot)["online"], "it is online")
        winding = robot.begin("winch_wind", speed=0.1, seconds=25)
        wait_until(lambda: controller.speed, "it winds")
        controller.unplug()
        wait_until(lambda: state_of(robot).keys() == {"online", "at_ms"}, "it is offline")
        assert failure_of(robot.call("winch_halt"))[0] == "not_sent"
        assert failure_of(robot.result(winding))[0] == "unknown"

        controller.plug_in()
        wait_until(lambda: state_of(robot)["online"], "it is back")
        assert controller.speed == 0
        robot.ok("winch_wind", speed=0.2, seconds=0.1)
        assert [speed for speed in controller.runs if speed] == [0.1, 0.2]

        robot.begin("winch_wind", speed=0.1, seconds=25)
        wait_until(lambda: controller.speed, "it winds")
        controller.unplug()
        assert robot.exit_status() == 1


def test_after_a_crash_the_next_process_stops_the_winch(tmp_path):
    controller = Controller(tmp_path / "port")
    controller.plug_in()
    with running(
        tmp_path, {"winch": {"command": winch("--address", controller.link), "env": WITH_THE_KIT}}
    ) as fleet:
        winding = fleet.spawn("call", "winch", "winch_wind", "speed=0.1", "seconds=25")
        wait_until(lambda: controller.speed, "it winds")
        os.kill(fleet.robot("winch")["pid"], 9)
        wait_until(lambda: controller.speed == 0, "it is stopped")
        assert winding.wait() != 0
    controller.unplug()
