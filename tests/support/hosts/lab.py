"""A hub and its hosts, each a fleet in a folder of its own, with a real nats-server between them."""

import json
import os
import subprocess
from contextlib import ExitStack
from pathlib import Path

import psutil

from access.web import call, free_port
from harness import Fleet, wait_until
from hosts.device import Device
from hosts.forwarder import Forwarder
from peers import installed

RELAY, NATS = "fleet.relay", "fleet.nats"


def delivery(result: dict) -> str:
    """`ok`, `error`, `not_sent` or `unknown`."""
    return result.get("_meta", {}).get("fleet/delivery") or ("error" if result.get("isError") else "ok")


def text(result: dict) -> str:
    return result["content"][0]["text"]


def path_with_nats() -> str:
    return f"{installed('nats')}{os.pathsep}{os.environ['PATH']}"


class Computer(Fleet):
    def __init__(self, folder: Path, config: dict) -> None:
        folder.mkdir(parents=True)
        super().__init__(folder, {"PATH": path_with_nats()})
        self.config, self.port = config, free_port()
        self.forwarder: Forwarder | None = None
        self.configure(config)

    def start(self) -> None:
        self.run("up", "--detach", "--port", str(self.port))

    def call(self, robot: str, tool: str, key: str | None = None, /, **arguments: object) -> dict:
        """With no `robot`, the call goes to /mcp."""
        return call(f"http://127.0.0.1:{self.port}{robot and '/'}{robot}/mcp", key, tool, **arguments)

    def process(self, name: str) -> psutil.Process:
        """The `supervisor`, the `proxy`, a robot or a service."""

        def pid() -> int | None:
            status = self.status()
            return (status | {it["name"]: it for it in status["robots"] + status["services"]})[name]["pid"]

        return psutil.Process(wait_until(pid, f"{name} runs"))

    def states(self) -> dict[str, str]:
        return {robot["name"]: robot["state"] for robot in self.status()["robots"]}

    def await_state(self, robot: str, state: str) -> None:
        wait_until(lambda: self.states().get(robot) == state, f"{robot} is {state}")

    def await_warning(self, part: str) -> None:
        wait_until(lambda: any(part in it for it in self.status()["warnings"]), f"status warns of {part!r}")

    def estop(self, *robot: str) -> dict[str, dict]:
        report = json.loads(self.run("estop", "--json", *robot, check=False))
        return {row["name"]: row for row in report["robots"]}

    def audit(self) -> list[dict]:
        return [json.loads(line) for line in self.run("audit", "--json").splitlines()]

    def endings(self, tool: str) -> list[dict]:
        """The last line in the audit of each call of the tool."""
        return [it for it in self.audit() if it["tool"] == tool and it["outcome"] not in ("begun", "waiting")]


class Lab(ExitStack):
    """On exit it kills every process that is left."""

    def __init__(self, folder: Path, lease: str = "3s") -> None:
        super().__init__()
        self.folder, self.nats_port = folder, free_port()
        hosts = {"listen": f"127.0.0.1:{self.nats_port}", "lease": lease}
        self.hub = self.computer("hub", {"hosts": hosts, "robots": {}})

    def computer(self, name: str, config: dict) -> Computer:
        computer = Computer(self.folder / name, config)
        self.callback(computer.kill)
        return computer

    def device(self, name: str) -> Device:
        return Device(self.folder / f"{name}.heard")

    def token(self, name: str, address: str | None = None) -> str:
        return self.hub.run("host", "add", name, *(["--address", address] if address else [])).strip()

    def add_host(self, name: str, robots: dict) -> Computer:
        """Starts a host that reaches the hub through a forwarder."""
        host = self.computer(name, {"robots": robots})
        host.forwarder = Forwarder(self.nats_port)
        self.callback(host.forwarder.close)
        host.run("join", self.token(name, host.forwarder.address))
        host.start()
        return host

    def await_ready(self, *robots: str) -> None:
        for robot in robots:
            self.hub.await_state(robot, "ready")

    def nats_server(self, *arguments: str) -> subprocess.Popen:
        """A server of the user's own. The arguments must say where it listens."""
        process = subprocess.Popen([installed("nats") / "nats-server", *arguments], stderr=subprocess.DEVNULL)
        self.enter_context(process)
        self.callback(process.kill)
        return process


class Cluster:
    """Three NATS servers that know each other."""

    def __init__(self, lab: Lab, address: str = "127.0.0.1") -> None:
        self.lab, self.address = lab, address
        self.ports = [(free_port(), free_port()) for _ in range(3)]
        self.urls = [f"nats://{address}:{port}" for port, _ in self.ports]
        self.nodes = [self.start(index) for index in range(3)]

    def start(self, index: int) -> subprocess.Popen:
        port, own = self.ports[index]
        routes = ",".join(f"nats://{self.address}:{other}" for _, other in self.ports if other != own)
        cluster = ["--cluster_name", "lab", "--cluster", f"nats://{self.address}:{own}", "--routes", routes]
        return self.lab.nats_server("--addr", self.address, "--port", str(port), *cluster)
