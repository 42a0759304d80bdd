"""Times far calls beside plain NATS, and an e-stop of many hosts, and measures what idle hosts cost."""

import argparse
import json
import os
import socket
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from access.web import free_port
from harness import wait_until
from hosts.device import Device
from hosts.lab import NATS, RELAY, Computer, Lab, delivery
from hosts.network import HUB_ADDRESS, Namespace, enter_own_network
from stops.clients import http_request
from stops.robots import Call

PEER = os.environ["BENCH_PEER"]
ROBOTS_A_HOST = 5
PHOTO = 5 << 20
CORE = ("supervisor", "proxy", RELAY, NATS)


def print_table(header: list[str], rows: list[list[object]]) -> None:
    lines = [header, ["---"] + ["--:"] * (len(header) - 1), *rows]
    print(*(f"| {' | '.join(map(str, line))} |" for line in lines), "", sep="\n", flush=True)


def spread(seconds: list[float]) -> str:
    return f"{1000 * statistics.median(seconds):.0f} / {1000 * max(seconds):.0f}"


def start_peer(lab: Lab, *arguments: str) -> subprocess.Popen:
    process = subprocess.Popen([PEER, *arguments], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    lab.enter_context(process)
    lab.callback(process.kill)
    return process


def listening_hub(folder: Path) -> Lab:
    lab = Lab(folder)
    lab.hub.configure({"hosts": {"listen": f"{HUB_ADDRESS}:{lab.nats_port}"}, "robots": {}})
    return lab


def add_host(lab: Lab, name: str, robots: dict, network: Namespace | None = None) -> Computer:
    host = lab.computer(name, {"robots": robots})
    host.wrapper = list(network.inside) if network else []
    host.run("join", lab.token(name))
    host.start()
    return host


def await_ready(hub: Computer, robots: int) -> None:
    """It asks seldom, since the status of a large fleet takes a while."""
    wait_until(lambda: time.sleep(0.2) or list(hub.states().values()) == robots * ["ready"], "all are ready")


def time_calls(port: int, call: Call, count: int) -> list[float]:
    request, times = http_request("/arm/mcp", None, call), []
    with socket.create_connection(("127.0.0.1", port)) as connection:
        for _ in range(count):
            sent, reply = time.perf_counter(), b""
            connection.sendall(request)
            while b'"isError"' not in reply:
                reply += connection.recv(1 << 16)
            times.append(time.perf_counter() - sent)
            assert b"done" in reply, reply
    return times


def calls(folder: Path, rounds: int) -> None:
    """The kinds take turns, so that a busy moment of the machine falls on all of them."""
    with listening_hub(folder) as lab:
        lab.hub.start()
        host, port = add_host(lab, "pi", {"arm": lab.device("arm").robot()}), free_port()
        lab.await_ready("arm")
        lab.nats_server("--addr", "127.0.0.1", "--port", str(port))
        url = f"127.0.0.1:{port}"
        wait_until(lambda: start_peer(lab, "respond", url).stdout.readline(), "NATS answers")
        kinds = {
            "Plain NATS request and reply": lambda: json.loads(
                subprocess.check_output([PEER, "ask", url, "500", "400"])
            ),
            "An action, called on its host": lambda: time_calls(host.port, Call("move"), 500),
            "The same action, called at the hub": lambda: time_calls(lab.hub.port, Call("move"), 500),
        }
        times = {name: [] for name in kinds}
        for name in rounds * list(kinds):
            times[name] += kinds[name]()
    centiles = {name: statistics.quantiles(seconds, n=100) for name, seconds in times.items()}
    print_table(
        ["Round trip", "p50, µs", "p99, µs"],
        [[name, round(1e6 * it[49]), round(1e6 * it[98])] for name, it in centiles.items()],
    )


def idle_costs(hub: Computer, interface: str, seconds: float) -> list[str]:
    """The hub's traffic, and the CPU and memory of its processes."""
    processes = [hub.process(name) for name in CORE]

    def totals() -> list[float]:
        traffic = psutil.net_io_counters(pernic=True)[interface]
        sent = 0 if interface == "lo" else traffic.bytes_sent
        return [(traffic.bytes_recv + sent) / 1000, *(100 * sum(it.cpu_times()[:2]) for it in processes)]

    time.sleep(3)
    before = totals()
    time.sleep(seconds)
    traffic, *cpu = [(after - first) / seconds for first, after in zip(before, totals(), strict=True)]
    memory = " + ".join(f"{it.memory_info().rss / 2**20:.0f}" for it in processes)
    return [f"{traffic:.1f}", f"{sum(cpu):.1f} ({' + '.join(f'{it:.1f}' for it in cpu)})", memory]


IDLE = ["Idle traffic, kB/s", "Idle CPU at the hub, % of a core", "Memory at the hub, MiB"]


def time_estop(hub: Computer, devices: list[Device]) -> float:
    """From the start of `fleet estop` until the last device has heard its stop."""
    asked = time.monotonic()
    hub.run("estop")
    took = max(
        next(it.at for it in device.heard() if it.word == "halt" and it.at > asked) for device in devices
    )
    hub.run("resume")
    time.sleep(1)
    return took - asked


def time_estop_in_photo(hub: Computer, devices: list[Device], network: Namespace) -> float:
    with network.limited("10mbit"), ThreadPoolExecutor() as pool:
        photo = pool.submit(hub.call, "robot0", "get_photo", bytes=PHOTO)
        time.sleep(1)
        assert not photo.done(), photo.result()
        took = time_estop(hub, devices)
        assert delivery(photo.result()) == "ok", photo.result()
    return took


def real_hosts(folder: Path, sizes: list[int], rounds: int, idle: float) -> None:
    rows, devices, networks = [], [], []
    with listening_hub(folder) as lab:
        lab.hub.start()
        for size in sizes:
            while (number := len(networks)) < size:
                networks.append(Namespace(lab, number))
                own = {f"robot{len(devices) + n}": lab.device(f"{number}-{n}") for n in range(ROBOTS_A_HOST)}
                add_host(lab, f"host{number}", {name: it.robot() for name, it in own.items()}, networks[-1])
                devices += own.values()
            await_ready(lab.hub, len(devices))
            costs = idle_costs(lab.hub, "lan", idle)
            plain = [time_estop(lab.hub, devices) for _ in range(rounds)]
            in_photo = [time_estop_in_photo(lab.hub, devices, networks[0]) for _ in range(rounds)]
            rows.append([f"{size} and {len(devices)}", spread(plain), spread(in_photo), *costs])
    print_table(["Hosts and robots", "E-stop, ms", "During the photo, ms", *IDLE], rows)


def simulated_hosts(folder: Path, sizes: list[int], rounds: int, idle: float) -> None:
    rows, tokens = [], []
    with listening_hub(folder) as lab:
        hub = lab.hub
        for size in sizes:
            tokens += [lab.token(f"host{number}") for number in range(len(tokens), size)]
            hub.start()
            began, peer = time.monotonic(), start_peer(lab, "simulate", str(ROBOTS_A_HOST))
            with peer.stdin:
                peer.stdin.write("\n".join(tokens))
            await_ready(hub, size * ROBOTS_A_HOST)
            joined, costs, estops = time.monotonic() - began, idle_costs(hub, "lo", idle), []
            for _ in range(rounds):
                asked = time.monotonic()
                hub.run("estop")
                estops.append(time.monotonic() - asked)
                hub.run("resume")
                time.sleep(1)
            losses = hub.log("proxy").count("is out of reach")
            rows.append(
                [f"{size} and {size * ROBOTS_A_HOST}", f"{joined:.1f}", spread(estops), losses, *costs]
            )
            hub.down()
            peer.kill()
            for log in (hub.folder / ".fleet/logs").glob("proxy.log*"):
                log.unlink()
    print_table(
        ["Simulated hosts and robots", "All ready, s", "`fleet estop` returns, ms", "Leases lost", *IDLE],
        rows,
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench hosts", description=__doc__)
    parser.add_argument("--hosts", type=int, nargs="*", default=[10, 25, 50], help="sizes with real hosts")
    parser.add_argument(
        "--simulated", type=int, nargs="*", default=[100, 1000], help="sizes with simulated ones"
    )
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--idle", type=float, default=20, help="seconds of idling")
    chosen = parser.parse_args()
    enter_own_network()
    with tempfile.TemporaryDirectory(prefix="fleet-hosts-") as scratch:
        calls(Path(scratch, "calls"), chosen.rounds)
        real_hosts(Path(scratch, "real"), chosen.hosts, chosen.rounds, chosen.idle)
        simulated_hosts(Path(scratch, "simulated"), chosen.simulated, chosen.rounds, chosen.idle)
    print(
        f"Times are the median / maximum of {chosen.rounds} rounds. The hub's processes: {', '.join(CORE)}."
    )


if __name__ == "__main__":
    main()
