"""Processes that are frozen, busy, restarting or out of reach."""

import fcntl
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import psutil

from harness import MARK, simulator, wait_until
from stops import moves
from stops.device import STOP
from stops.faults.link import Link
from stops.rig import Rig, publish
from stops.robots import NAME
from stops.ways import Sender

# Over the 500 ms for which a plain server may leave an e-stop unread.
SLOW_STOP = 0.8


@contextmanager
def frozen(process: psutil.Process) -> Iterator[None]:
    def has_stopped() -> bool:
        # fleet may have replaced it already.
        with suppress(psutil.NoSuchProcess):
            return process.status() in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE)
        return True

    process.suspend()
    try:
        wait_until(has_stopped, "the process is frozen")
        yield
    finally:
        with suppress(psutil.NoSuchProcess):
            process.resume()


@contextmanager
def frozen_supervisor(rig: Rig) -> Iterator[None]:
    with frozen(rig.process("supervisor")):
        yield


@contextmanager
def frozen_proxy(rig: Rig) -> Iterator[None]:
    with frozen(rig.process("proxy")):
        rig.ask_to_move(moves.OBSTRUCTED)
        yield


@contextmanager
def frozen_robot(rig: Rig) -> Iterator[None]:
    with frozen(rig.process(NAME)):
        rig.ask_to_move(moves.OBSTRUCTED)
        rig.await_gate()
        yield


def resume_if_latched(rig: Rig) -> None:
    """So that the latch is not what keeps a stale action from the device."""
    if rig.is_latched:
        rig.await_actions()
        rig.fleet.run("resume")


@contextmanager
def frozen_connect(rig: Rig) -> Iterator[None]:
    client = rig.connect(NAME)
    with ExitStack() as freezes:
        for each in rig.stdio_clients.values():
            freezes.enter_context(frozen(psutil.Process(each.process.pid)))
        id = client.send(rig.robot.move(moves.OBSTRUCTED))
        yield
        resume_if_latched(rig)
    client.answer(id)


@contextmanager
def frozen_mqtt(rig: Rig) -> Iterator[None]:
    runtime = rig.join_broker()
    with frozen(rig.process("mqtt")):
        id = publish(runtime, NAME, rig.robot.move(moves.OBSTRUCTED))
        yield
        resume_if_latched(rig)
    wait_until(lambda: runtime.results(id), "the stale move is answered")


def hold_the_move(rig: Rig) -> None:
    rig.device.hold(moves.RUNNING)


@contextmanager
def busy(rig: Rig) -> Iterator[None]:
    yield
    rig.device.release()


@contextmanager
def slow_stop(rig: Rig) -> Iterator[None]:
    driver = rig.process(NAME)
    rig.device.hold(STOP)
    yield
    with suppress(psutil.TimeoutExpired):
        driver.wait(SLOW_STOP)
        raise AssertionError("the robot was killed in the middle of its stop")
    rig.device.release()


def stop_again(sender: Sender) -> None:
    """Once the first stop is at the device, so that the second finds the robot at work on it."""
    if sender.rig.device.wait_for(STOP, 0, SLOW_STOP):
        sender.send()


def gate_the_start(rig: Rig) -> None:
    """Each process of the robot waits for a shared lock before it begins."""
    wrapper = ["sh", "-c", 'flock --shared start.lock true && exec "$$@"', "sh"]
    rig.settings |= {"command": wrapper + rig.settings["command"], "relay_requests": True}


@contextmanager
def robot_restart(rig: Rig) -> Iterator[None]:
    """An orderly one, since after a crash fleet sends a stop of its own, which would hide a lost one."""
    with open(rig.fleet.folder / "start.lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        rig.spawn("restart", NAME)
        wait_until(lambda: rig.fleet.robot(NAME)["state"] == "starting", "the next process is spawned")
        rig.ask_to_move(moves.QUEUED)
        rig.ask_to_move(moves.OBSTRUCTED)
        rig.await_gate()
        yield


def kill_now(process: psutil.Process) -> None:
    process.kill()
    # A dying proxy could still accept the stop's connection. `wait_until` would outlast the restart.
    with suppress(psutil.NoSuchProcess):
        while process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0)


@contextmanager
def proxy_restart(rig: Rig) -> Iterator[None]:
    kill_now(rig.process("proxy"))
    yield


def move_to_another_fleet(rig: Rig) -> None:
    far = rig.new_fleet("far")
    far.configure({"robots": {NAME: rig.settings}})
    far.up()
    rig.link = Link(int(far.status()["url"].rpartition(":")[2]))
    rig.callback(rig.link.close)
    rig.config["robots"][NAME] = {"url": f"http://127.0.0.1:{rig.link.port}/{NAME}/mcp", **rig.robot.settings}


@contextmanager
def cut_link(rig: Rig) -> Iterator[None]:
    rig.link.cut()
    rig.ask_to_move(moves.OBSTRUCTED)
    rig.await_gate()
    yield
    rig.link.restore()


@contextmanager
def copy_is_up(rig: Rig) -> Iterator[None]:
    live = [rig.process(name) for name in ("supervisor", "proxy", NAME)]
    copy = rig.new_fleet("copy")
    subprocess.run(["cp", "-a", f"{rig.fleet.folder}/.", copy.folder], check=True)
    # The same user's, but with a device of its own, whose stop cannot be taken for the live fleet's.
    copy.environment = rig.fleet.environment | {MARK: copy.environment[MARK]}
    copy.configure({"robots": {NAME: simulator("fakerover")}})
    copy.up()
    assert all(process.is_running() for process in live), "the copy ended processes of the live fleet"
    yield
