"""The robot's end of the lifeline: the socket on which the supervisor sends e-stops."""

import json
import os
import select
import socket
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any

from .calls import is_done
from .forks import keep_private
from .guard import Guard, Latch, Stop
from .logs import log

RESTING_INTERVAL = 0.25
BYE_TIMEOUT = 1


class Lifeline:
    def __init__(self, link: socket.socket, guard: Guard, stop: Stop, on_lost: Callable[[], None]) -> None:
        self._link, self._guard, self._stop, self._on_lost = link, guard, stop, on_lost
        self._reading, self._unread = threading.Lock(), b""
        # Whether the supervisor has answered, which shows that it knows this process.
        self._is_known = False
        self._ended = threading.Event()

    def listen(self) -> None:
        poll = select.poll()
        poll.register(self._link, select.POLLIN)
        while not self._ended.is_set():
            poll.poll()
            self.read_orders()

    def read_orders(self) -> None:
        """Applies every order that has arrived."""
        with self._reading, suppress(BlockingIOError):
            while not self._ended.is_set():
                try:
                    received = self._link.recv(4096)
                except ConnectionError:
                    received = b""
                if not received:
                    self._ended.set()
                    if self._is_known:
                        self._on_lost()
                *lines, self._unread = (self._unread + received).split(b"\n")
                for line in lines:
                    with suppress(ValueError):
                        self._apply(json.loads(line))

    def ask_for_time(self, rest: Future[Any]) -> None:
        self.report("resting")
        while not is_done(rest, RESTING_INTERVAL):
            self.report("resting")

    def report_rest(self, failure: str | None) -> None:
        """A wrapper's exit status might hide it."""
        self.report({"rested": {"failure": failure}})
        self._ended.wait(BYE_TIMEOUT)

    def report(self, message: object) -> None:
        """Never blocks, since a supervisor that does not read must not delay a stop."""
        with suppress(OSError):
            self._link.send(json.dumps(message).encode() + b"\n")

    def _apply(self, order: object) -> None:
        match order:
            case {"estop": {"count": int(count)}}:
                self._is_known, self._guard.latch = True, Latch(count, holds=True)
                stop = self._guard.stop(self._stop)
                self.report("heard")
                log("e-stop")
                stop.add_done_callback(partial(self._report_halt, count))
            case {"resume": {"count": int(count)}}:
                self._is_known, self._guard.latch = True, Latch(count)
            case "bye":
                self._ended.set()

    def _report_halt(self, count: int, stop: Future[Any]) -> None:
        failure = failure_of(stop)
        log(f"e-stop: {failure or 'at rest'}")
        self.report({"halted": {"count": count, "failure": failure}})


def failure_of(stop: Future[Any]) -> str | None:
    error = stop.exception()
    return None if error is None else str(error)[:1000].encode(errors="replace").decode() or repr(error)


def connect(guard: Guard, stop: Stop, on_lost: Callable[[], None]) -> Lifeline | None:
    """Gives `None` to a robot that runs without a supervisor."""
    # Removed, so that no process which the driver starts takes the lifeline for its own.
    path, token = os.environ.pop("FLEET_LIFELINE", None), os.environ.pop("FLEET_LIFELINE_TOKEN", None)
    if not path or not token:
        return None
    try:
        lifeline = Lifeline(_open(path), guard, stop, on_lost)
    except OSError as error:
        log(f"no lifeline, so an e-stop comes through the proxy: {error}")
        return None
    lifeline.report({"hello": {"token": token}})
    return lifeline


def offer_twin(flags: list[str]) -> None:
    """Tells the supervisor, if any, that this program with these further flags is the robot's twin."""
    path, token = os.environ.get("FLEET_LIFELINE"), os.environ.get("FLEET_LIFELINE_TOKEN")
    # A twin gets none of the robot's variables, and must still find its modules.
    modules = [f"PYTHONPATH={os.environ['PYTHONPATH']}"] if "PYTHONPATH" in os.environ else []
    command = ["env", *modules, sys.executable, *sys.orig_argv[1:], *flags]
    if path and token:
        with suppress(OSError), _open(path) as link:
            link.setblocking(True)
            link.sendall(json.dumps({"twin": {"token": token, "command": command}}).encode() + b"\n")


def _open(path: str) -> socket.socket:
    """A socket's path may have about 100 bytes; on Linux a longer one is reached through its open folder."""
    link, folder = socket.socket(socket.AF_UNIX), os.open(os.path.dirname(path), os.O_RDONLY)
    try:
        link.connect(f"/proc/self/fd/{folder}/{os.path.basename(path)}" if sys.platform == "linux" else path)
    finally:
        os.close(folder)
    link.setblocking(False)
    keep_private(link.fileno())
    return link
