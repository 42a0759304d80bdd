"""What one cell runs on: a device, a fleet that drives it, and the clients that the cell has opened."""

import socket
import subprocess
import uuid
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import psutil

from access.web import fetch
from catalog.broker import Broker, Runtime
from harness import EXECUTABLES, Fleet, wait_until
from hosts.lab import Computer
from stops.clients import HttpExchange, StdioClient, http_request
from stops.device import Device
from stops.faults.link import Link
from stops.faults.renames import Renames
from stops.robots import NAME, PLAIN, Call, Robot

# A second server, which moves nothing.
BYSTANDER = "other"


class Rig(ExitStack):
    """Change `config` and the rest before `start`. On exit it kills every process that is left."""

    def __init__(self, folder: Path, robot: Robot) -> None:
        super().__init__()
        self.folder, self.robot = folder, robot
        self.device = Device()
        self.callback(self.device.close)
        self.fleet = self.new_fleet("lab")
        self.state = self.fleet.folder / ".fleet"
        self.settings = {"command": robot.command(self.device), **robot.settings}
        self.config: dict = {"robots": {NAME: self.settings}}
        # Variables that `fleet up` and `fleet connect` have, and `fleet estop` lacks.
        self.up_environment: dict[str, str] = {}
        # How the stop is spelled, and what is added to the arguments of a stop or an e-stop.
        self.stop, self.extra_arguments = robot.stop, {}
        self.broker: Broker | None = None
        # To the fleet that has the robot, if it is a `url:` one.
        self.link: Link | None = None
        # The computer that has the robot, if the fleet is its hub.
        self.host: Computer | None = None
        self.renames: Renames | None = None
        self.is_estop = self.is_latched = False
        self.actions: list[HttpExchange] = []
        self.stdio_clients: dict[str, StdioClient] = {}

    def new_fleet(self, name: str) -> Fleet:
        folder = self.folder / name
        folder.mkdir()
        fleet = Fleet(folder, {"HOME": str(self.folder)})
        self.callback(fleet.kill)
        return fleet

    def add_mqtt(self) -> None:
        if self.broker is None:
            self.broker = self.enter_context(Broker(self.folder / "broker"))

    def add_bystander(self) -> None:
        self.config["robots"][BYSTANDER] = {"command": PLAIN.command(self.device), "moves": False}

    def watch_renames(self) -> None:
        self.renames = self.enter_context(closing(Renames()))

    def start(self) -> None:
        fleet, usual = self.fleet, self.fleet.environment
        fleet.environment = usual | self.up_environment
        fleet.configure(self.config)
        self.operator, self.viewer = fleet.add_key("pilot"), fleet.add_key("guard", "viewer")
        if self.broker:
            service = {"command": ["fleet", "mqtt", self.broker.url], "env": {"FLEET_KEY": self.operator}}
            self.config["services"] = {"mqtt": service}
            fleet.configure(self.config)
        up = partial(fleet.run, "up", "--detach", "--port", "0")
        if self.renames:
            self.renames.launch(up)
        else:
            up()
        if self.host:
            directory = partial(fetch, f"{fleet.status()['url']}/fleet", token=self.operator)
            wait_until(lambda: any(it["tools"] for it in directory().json()["robots"]), "the host has joined")
        # As it was at the start: an obstacle may keep `fleet status` from answering later.
        self.status = fleet.status()
        fleet.environment = usual
        assert {it["state"] for it in self.status["robots"]} == {"ready"}, self.status
        self.url = self.status["url"]
        self.port = int(self.url.rpartition(":")[2])

    def process(self, name: str) -> psutil.Process:
        """The first process of the `supervisor`, the `proxy`, a robot or a service."""
        members = {it["name"]: it for it in self.status["robots"] + self.status["services"]}
        return psutil.Process((self.status | members)[name]["pid"])

    def spawn(self, *arguments: str, **variables: str) -> subprocess.Popen:
        """Starts a `fleet` command, and does not wait for it."""
        process = subprocess.Popen(
            [EXECUTABLES / "fleet", *arguments],
            cwd=self.fleet.folder,
            env=self.fleet.environment | variables,
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        self.enter_context(process)
        self.callback(process.kill)
        return process

    def send(self, request: bytes) -> HttpExchange:
        exchange = HttpExchange(self.port, request)
        self.callback(exchange.close)
        return exchange

    def call(self, call: Call) -> HttpExchange:
        """Calls the robot as the operator."""
        return self.send(http_request(f"/{NAME}/mcp", self.operator, call))

    def ask_to_move(self, direction: str) -> None:
        self.actions.append(self.call(self.robot.move(direction)))

    def await_gate(self) -> None:
        """Returns once the proxy, which takes connections in order, has read the requests sent so far."""
        for _ in range(2):
            fetch(f"{self.url}/health")

    def await_actions(self) -> None:
        for action in self.actions:
            action.answer()

    def connect(self, target: str) -> StdioClient:
        if target not in self.stdio_clients:
            self.stdio_clients[target] = StdioClient(self.spawn("connect", target, **self.up_environment))
        return self.stdio_clients[target]

    def join_broker(self) -> Runtime:
        runtime = self.broker.join()
        # Nagle's algorithm would hold a request back for 40 ms, and that would count against fleet.
        runtime.client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        runtime.await_tool(f"mcp__{NAME}__{self.robot.stop.tool}")
        return runtime


def publish(runtime: Runtime, robot: str, call: Call) -> str:
    """Returns the call's id, once the broker has the request."""
    id = uuid.uuid4().hex
    request = {"call_id": id, "name": f"mcp:{robot}:{call.tool}", "arguments": call.arguments}
    runtime.publish("tool.call.request", request)
    return id
