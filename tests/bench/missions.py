"""Times a mission's check and its steps, and measures what a recording of many robots costs."""

import argparse
import itertools
import statistics
import tempfile
import time
from pathlib import Path

import psutil

from harness import simulator
from missions.lab import MissionLab, step
from missions.recording import read


def gaps(lab: MissionLab, count: int) -> list[float]:
    """The times between the last calls that the arm heard, in ms."""
    return [1000 * (later.at - first.at) for first, later in itertools.pairwise(lab.arm.heard()[-count:])]


def time_steps(lab: MissionLab, count: int) -> None:
    """A gap between two steps has all that a step costs: the runner, its journal, the call and the robot."""
    for kind, call in (("read", step("arm", "report", times=0)), ("action", step("arm", "move"))):
        lab.run("mission", "run", lab.save({"repeat": count, "steps": [call]}))
        centiles = statistics.quantiles(gaps(lab, count), n=100)
        print(f"From one {kind} to the next: p50 {centiles[49]:.2f} ms, p99 {centiles[98]:.2f} ms")


def time_check(lab: MissionLab, count: int) -> None:
    """No two steps are alike, so that each is judged."""
    goals = [{"x_m": n / count, "y_m": 0.0} for n in range(count)]
    for robot, steps in (
        ("a plain server", [step("arm", "move", tag=n) for n in range(count)]),
        ("a kit robot", [step("base", "ros2_navigate", **goal) for goal in goals]),
    ):
        file, times = lab.save(*steps), []
        for _ in range(5):
            began = time.monotonic()
            lab.run("mission", "check", file)
            times.append(time.monotonic() - began)
        print(f"Checking {count} steps for {robot}: median {statistics.median(times):.2f} s")


def cpu_seconds(processes: list[psutil.Process]) -> list[float]:
    return [sum(it.cpu_times()[:2]) for it in processes]


def measure_recording(lab: MissionLab, robots: int, seconds: float) -> None:
    lab.start_with({f"base{n}": simulator("ros2") for n in range(robots)})
    recorder = lab.spawn("record", "all.mcap")
    processes = [psutil.Process(recorder.pid), lab.process("proxy")]
    time.sleep(10)
    before, memory = cpu_seconds(processes), []
    for _ in range(4):
        time.sleep(seconds / 4)
        memory.append([it.memory_info().rss / 2**20 for it in processes])
    used = [100 * (end - start) / seconds for start, end in zip(before, cpu_seconds(processes), strict=True)]
    recorder.terminate()
    recorder.wait()
    for name, cpu, sizes in zip(("recorder", "proxy"), used, zip(*memory, strict=True), strict=True):
        print(f"The {name}: {cpu:.1f} % of a core; MiB after each quarter:", *(f"{it:.1f}" for it in sizes))
    topics = read(lab.folder / "all.mcap")
    states = [topics[f"/base{n}/state"] for n in range(robots)]
    rates = [1e9 * (len(it) - 1) / (it[-1].log_time - it[0].log_time) for it in states]
    print(f"{robots} robots at {statistics.mean(rates):.1f} Hz; {topics['/fleet/recorder'][-1].value}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench missions", description=__doc__)
    parser.add_argument("--robots", type=int, default=50)
    parser.add_argument("--seconds", type=float, default=60, help="how long to record")
    chosen = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="fleet-missions-") as scratch:
        lab = MissionLab(Path(scratch))
        try:
            lab.start_with({"arm": lab.arm.robot(), "base": simulator("ros2")})
            time_steps(lab, 2000)
            time_check(lab, 10_000)
            lab.down()
            measure_recording(lab, chosen.robots, chosen.seconds)
        finally:
            lab.kill()


if __name__ == "__main__":
    main()
