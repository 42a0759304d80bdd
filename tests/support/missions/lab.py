"""A fleet that runs missions, and the steps of the robot in `hosts/robot.py`."""

import json
import subprocess
from pathlib import Path

import yaml

from harness import wait_until
from hosts.device import Device
from hosts.lab import Computer


def step(robot: str, tool: str, **arguments: object) -> dict:
    return {"robot": robot, "tool": tool, "arguments": arguments}


def outcomes(report: dict) -> list[str]:
    return [it["outcome"] for it in report["steps"]]


class MissionLab(Computer):
    """It has the robots `arm` and `cart`, whose devices record what they hear."""

    def __init__(self, folder: Path) -> None:
        self.arm, self.cart = Device(folder / "arm.heard"), Device(folder / "cart.heard")
        super().__init__(folder / "fleet", {"robots": {"arm": self.arm.robot(), "cart": self.cart.robot()}})

    def start_with(self, robots: dict, **settings: object) -> None:
        self.configure({"robots": robots, **settings})
        self.start()

    def save(self, *steps: dict, last: list[dict] | None = None) -> str:
        """Writes a mission whose `finally` is `last`, and gives the file's name."""
        mission = {"name": "test", "steps": steps} | ({"finally": last} if last else {})
        (self.folder / "mission.yaml").write_text(yaml.safe_dump(json.loads(json.dumps(mission))))
        return "mission.yaml"

    def mission(self, verb: str, *arguments: str) -> tuple[int, dict]:
        done = self.attempt("mission", verb, *arguments, "--json")
        assert done.stdout, done.stderr
        return done.returncode, json.loads(done.stdout)

    def begin(self, file: str) -> subprocess.Popen:
        """Runs the mission under the id `m`."""
        return self.spawn("mission", "run", file, "--id", "m")

    def submit(self, file: str, key: str | None, id: str = "m") -> dict:
        return self.call("fleet", "fleet_run_mission", key, mission=(self.folder / file).read_text(), id=id)

    def ended(self, id: str = "m") -> dict:
        def report() -> dict | None:
            shown = self.mission("show", id)[1]
            return shown if shown["outcome"] else None

        return wait_until(report, "the mission ends")

    def claims(self) -> dict[str, object]:
        return {it["name"]: it["claim"] for it in self.status()["robots"] if it.get("claim")}
