"""A robot on another computer, and what may stand between it and its hub."""

from collections.abc import Iterator
from contextlib import contextmanager

import psutil

from access.web import free_port
from hosts.forwarder import Forwarder
from hosts.lab import Computer, path_with_nats
from stops import moves
from stops.faults.files import Fault
from stops.faults.processes import frozen, kill_now
from stops.rig import Rig
from stops.robots import NAME


def move_to_a_host(rig: Rig) -> None:
    """It may go on without its hub, since a stop for the lost link would hide a stop that is lost."""
    port = free_port()
    rig.config["hosts"] = {"listen": f"127.0.0.1:{port}"}
    settings = rig.config["robots"].pop(NAME) | {"on_link_loss": "continue"}
    rig.fleet.environment["PATH"] = path_with_nats()
    rig.fleet.configure(rig.config)
    rig.host = Computer(rig.folder / "host", {"robots": {NAME: settings}})
    rig.callback(rig.host.kill)
    rig.host.forwarder = Forwarder(port)
    rig.callback(rig.host.forwarder.close)
    rig.host.run("join", rig.fleet.run("host", "add", "pi", "--address", rig.host.forwarder.address).strip())
    rig.host.start()


@contextmanager
def stalled_link(rig: Rig) -> Iterator[None]:
    with rig.host.forwarder.stalled():
        rig.ask_to_move(moves.OBSTRUCTED)
        rig.await_gate()
        yield


def process_of(rig: Rig, side: str, name: str) -> psutil.Process:
    return rig.host.process(name) if side == "host" else rig.process(name)


def frozen_on(side: str, name: str) -> Fault:
    @contextmanager
    def fault(rig: Rig) -> Iterator[None]:
        with frozen(process_of(rig, side, name)):
            rig.ask_to_move(moves.OBSTRUCTED)
            rig.await_gate()
            yield

    return fault


def killed_on(side: str, name: str) -> Fault:
    @contextmanager
    def fault(rig: Rig) -> Iterator[None]:
        kill_now(process_of(rig, side, name))
        yield

    return fault
