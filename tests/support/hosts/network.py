"""Test hosts in network namespaces, joined by a bridge that has no route out."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

HUB_ADDRESS = "10.77.0.1"
INSIDE = "FLEET_TEST_NETWORK"
DAY = 86_400


def enter_own_network() -> None:
    """Runs this script again in a new network, where it is the hub's computer."""
    if INSIDE not in os.environ:
        command = ["unshare", "--map-root-user", "--net", *sys.orig_argv]
        os.execvpe(command[0], command, os.environ | {INSIDE: "1", "PATH": f"{os.environ['PATH']}:/usr/sbin"})
    run("ip link set lo up", "ip link add name lan type bridge")
    run(f"ip address add {HUB_ADDRESS}/16 dev lan", "ip link set lan up")


def run(*commands: str, inside: tuple[str, ...] = ()) -> None:
    for command in commands:
        subprocess.run([*inside, *command.split()], check=True)


def clock_ahead(days: int) -> list[str]:
    """A wrapper that moves the time of day by so many days, and the uptime by one day or more."""
    uptime = ["unshare", "--time", "--boottime", str((2 + days) * DAY)]
    return [*uptime, "env", "FAKETIME_DONT_FAKE_MONOTONIC=1", f"FAKETIME={days:+}d", f"LD_PRELOAD={FAKETIME}"]


# The loader puts this machine's folder of libraries in place of $LIB.
FAKETIME = "/usr/$LIB/faketime/libfaketimeMT.so.1"


class Namespace:
    """One host's network, with a cable to the hub's."""

    def __init__(self, processes: ExitStack, number: int) -> None:
        hold = ["unshare", "--net", "sh", "-c", "echo up && exec cat"]
        holder = processes.enter_context(
            subprocess.Popen(hold, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        )
        processes.callback(holder.kill)
        assert holder.stdout.readline() == b"up\n", "this machine allows no network namespace"
        self.inside, self.cable = ("nsenter", f"--target={holder.pid}", "--net"), f"cable{number}"
        run(f"ip link add name {self.cable} type veth peer name eth0 netns {holder.pid}")
        run(f"ip link set {self.cable} master lan up")
        address = f"ip address add 10.77.{1 + number // 250}.{1 + number % 250}/16 dev eth0"
        run(address, "ip link set eth0 up", "ip link set lo up", inside=self.inside)

    @contextmanager
    def shaped(self, queue: str, up: bool = True, down: bool = True) -> Iterator[None]:
        ends = [("eth0", self.inside)] * up + [(self.cable, ())] * down
        for device, inside in ends:
            run(f"tc qdisc add dev {device} root {queue}", inside=inside)
        try:
            yield
        finally:
            for device, inside in ends:
                run(f"tc qdisc delete dev {device} root", inside=inside)

    def partitioned(self, up: bool = True, down: bool = True):
        """Drops every packet from the host, to it, or both."""
        return self.shaped("pfifo limit 0", up, down)

    def limited(self, rate: str):
        """Like a home router, it queues for up to a second what is over the rate."""
        return self.shaped(f"tbf rate {rate} burst 16k latency 1s")
