"""A hub and hosts in network namespaces, with callers that keep every robot moving while faults strike."""

import http.client
import itertools
import random
import shutil
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from datetime import datetime

import psutil

from harness import wait_until
from hosts.forwarder import DOWN, UP, Forwarder
from hosts.history import Call, Estop, History
from hosts.lab import NATS, RELAY, Cluster, Computer, Lab, delivery
from hosts.network import HUB_ADDRESS, Namespace, clock_ahead
from stops.faults.processes import frozen

LEASE = 1.0
CALL_INTERVAL = 0.1
# The share of the calls that are stops.
STOPS = 0.03


class Host:
    def __init__(self, chaos: "Chaos", number: int) -> None:
        lab, name = chaos.lab, f"host{number}"
        self.history, self.network = History(f"robot{number}"), Namespace(lab, chaos.next_address())
        self.device, self.twins_device = lab.device(name), lab.device(f"{name}-twin")
        self.computer = lab.computer(name, {"robots": {self.history.robot: self.device.robot()}})
        self.twin = lab.computer(f"{name}-twin", {"robots": {self.history.robot: self.twins_device.robot()}})
        self.computer.wrapper = [*self.network.inside, *clock_ahead(number % 3 - 1)]
        self.forwarder = None if chaos.cluster else Forwarder(lab.nats_port, HUB_ADDRESS)
        if self.forwarder:
            lab.callback(self.forwarder.close)
        self.computer.run("join", lab.token(name, self.forwarder and self.forwarder.address))
        shutil.copytree(self.computer.folder / ".fleet", self.twin.folder / ".fleet")
        self.computer.start()

    def await_move(self) -> None:
        """Waits for an action that is asked from now on to succeed."""
        calls = self.history.calls
        start = len(calls)
        wait_until(
            lambda: any(it.tool == "move" and it.outcome == "ok" for it in calls[start:]),
            f"{self.history.robot} takes actions again",
        )


class Chaos:
    # Every run in one process has addresses of its own, since a cable outlives its namespace for a moment.
    next_address = itertools.count().__next__

    def __init__(self, lab: Lab, hosts: int, has_cluster: bool, seed: int) -> None:
        self.lab, self.hub, self.random = lab, lab.hub, random.Random(seed)
        self.cluster = Cluster(lab, HUB_ADDRESS) if has_cluster else None
        if self.cluster:
            self.hub.configure({"hosts": {"url": self.cluster.urls, "lease": f"{LEASE:.0f}s"}, "robots": {}})
        self.hub.start()
        self.hosts = [Host(self, number) for number in range(hosts)]
        lab.await_ready(*(host.history.robot for host in self.hosts))
        self.faults: Counter[str] = Counter()
        self.tags, self.is_over = itertools.count(1), threading.Event()
        # A hub that restarts cannot tell a twin from its original, so twins and faults of the hub take turns.
        self.hubs_turn = threading.Lock()

    def run(self, faults: int) -> list[History]:
        with ThreadPoolExecutor(3 * len(self.hosts) + 1) as pool:
            callers = [pool.submit(self.keep_calling, host) for host in 2 * self.hosts]
            try:
                strikers = [pool.submit(self.keep_striking, host, faults) for host in self.hosts]
                for striker in [*strikers, pool.submit(self.keep_striking_hub, faults)]:
                    striker.result()
                for host in self.hosts:
                    host.await_move()
            finally:
                self.is_over.set()
            for caller in callers:
                caller.result()
        return self.histories()

    def histories(self) -> list[History]:
        offset = time.monotonic() - time.time()
        lines = [it for it in self.hub.audit() if (it["tool"], it["outcome"]) == ("move", "begun")]
        begun = {
            it["arguments"]["tag"]: datetime.fromisoformat(it["time"]).timestamp() + offset for it in lines
        }
        for host in self.hosts:
            # It follows every stop that was kept.
            self.hub.call(host.history.robot, "get_caller")
            host.history.heard, host.history.heard_by_twin = host.device.heard(), host.twins_device.heard()
            for call in host.history.calls:
                call.begun = begun.get(call.tag)
        return [host.history for host in self.hosts]

    def keep_calling(self, host: Host) -> None:
        while not self.is_over.wait(self.random.uniform(0, 2 * CALL_INTERVAL)):
            call = Call("halt" if self.random.random() < STOPS else "move", next(self.tags), time.monotonic())
            host.history.calls.append(call)
            try:
                call.outcome = delivery(self.hub.call(host.history.robot, call.tool, tag=call.tag))
            except TimeoutError:
                pass
            except (OSError, http.client.HTTPException):
                call.outcome = "cut"

    def strike(self, faults: dict[str, Callable[[], object]]) -> None:
        """The rarer kinds are favoured, so that a short run has all."""
        name = self.random.choices(list(faults), [1 / (1 + self.faults[name]) for name in faults])[0]
        self.faults[name] += 1
        faults[name]()

    def keep_striking(self, host: Host, faults: int) -> None:
        while self.faults.total() < faults and not self.is_over.is_set():
            host.await_move()
            self.strike(self.faults_of(host))

    def keep_striking_hub(self, faults: int) -> None:
        while self.faults.total() < faults and not self.is_over.wait(self.random.uniform(1, 3) * LEASE):
            with self.hubs_turn:
                self.strike(self.faults_of_hub())

    def faults_of(self, host: Host) -> dict[str, Callable[[], object]]:
        network, link, computer = host.network, host.forwarder, host.computer
        faults = {
            "partition": lambda: self.outage([host], network.partitioned()),
            "partition, to the hub": lambda: self.outage([host], network.partitioned(down=False)),
            "partition, to the host": lambda: self.outage([host], network.partitioned(up=False)),
            "host's relay frozen": lambda: self.outage([host], frozen(computer.process(RELAY))),
            "host's relay killed": lambda: kill(computer.process(RELAY)),
            "host's proxy killed": lambda: kill(computer.process("proxy")),
            "host's supervisor killed": lambda: self.outage([host], Restart(computer, is_whole=False)),
        }
        if host is self.hosts[0]:
            faults["twin"] = lambda: self.start_twin(host)
        if link:
            faults |= {
                "stall": lambda: self.outage([host], link.stalled()),
                "stall, to the hub": lambda: self.outage([host], link.stalled(UP)),
                "stall, to the host": lambda: self.outage([host], link.stalled(DOWN)),
                "connection reset": link.reset,
            }
        return faults

    def faults_of_hub(self) -> dict[str, Callable[[], object]]:
        return {
            "e-stop": self.estop,
            "hub's relay killed": lambda: kill(self.hub.process(RELAY)),
            "hub's proxy killed": lambda: kill(self.hub.process("proxy")),
            "hub killed": lambda: self.outage(self.hosts, Restart(self.hub, is_whole=True)),
        } | ({"cluster node killed": self.kill_node} if self.cluster else {"server killed": self.kill_server})

    def outage(self, hosts: list[Host], fault: AbstractContextManager) -> None:
        with fault:
            start = time.monotonic()
            self.pause()
            for host in hosts:
                host.history.outages.append((start, time.monotonic()))

    def pause(self) -> None:
        time.sleep(self.random.uniform(0.1, 2.2) * LEASE)

    def start_twin(self, host: Host) -> None:
        with self.hubs_turn:
            host.await_move()
            host.twin.start()
            self.pause()
            host.twin.run("down")

    def estop(self) -> None:
        asked, report = time.monotonic(), self.hub.estop()
        reported, stopped = (
            time.monotonic(),
            {name for name, it in report.items() if it["result"] == "stopped"},
        )
        self.pause()
        for host in self.hosts:
            host.history.estops.append(Estop(asked, reported, time.monotonic(), stopped))
        self.hub.run("resume")

    def kill_server(self) -> None:
        kill(self.hub.process(NATS))

    def kill_node(self) -> None:
        index = self.random.randrange(3)
        self.cluster.nodes[index].kill()
        self.pause()
        self.cluster.nodes[index] = self.cluster.start(index)


def kill(process: psutil.Process) -> None:
    with suppress(psutil.NoSuchProcess):
        process.kill()


class Restart(AbstractContextManager):
    """Kills a fleet, or only its supervisor, and starts it again on the way out."""

    def __init__(self, computer: Computer, is_whole: bool) -> None:
        self.computer, self.is_whole = computer, is_whole

    def __enter__(self) -> None:
        if self.is_whole:
            self.computer.kill()
        else:
            kill(self.computer.process("supervisor"))

    def __exit__(self, *_: object) -> None:
        self.computer.start()
