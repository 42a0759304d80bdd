"""Who may move the robot: one action at a time, never late, and a stop before any of them.

A thread cannot be ended from outside. So a stop runs beside the action that it interrupts, and once more when
that action has returned. Until then rest is not confirmed, and no action begins.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from .calls import Call, in_thread
from .device import Device
from .failure import Failure
from .logs import log
from .runner import Runner
from .state import StateWatcher

# How long an action waits for its turn. Raising it lets a robot act on an older decision.
QUEUE_TIMEOUT = 3
# How long a stop waits for `connect`, in seconds. Some devices take long to boot or to home.
CONNECT_TIMEOUT = 120
CHECK_FIRST = "check the robot's state before going on"

Action = Callable[[], Any]
Stop = Callable[[], Any]


@dataclass(frozen=True)
class Limits:
    # How long an interrupted action may take to return, in seconds.
    stop_timeout: float
    # How long a stop may take, and then how long the state may take to show rest.
    rest_timeout: float
    # Replaces the process when either has passed. It is given the reason.
    replace: Callable[[str], None]


@dataclass(frozen=True)
class Latch:
    estops: int = 0
    holds: bool = False

    def admit(self, meta: Mapping[str, Any], now: float) -> None:
        """Raises a `Failure` unless an action with this `_meta` may begin at this Unix time."""
        deadline, estops = meta.get("fleet/deadline", float("inf")), meta.get("fleet/estops")
        if type(deadline) not in (int, float):
            raise Failure.not_sent('_meta["fleet/deadline"] must be a number: Unix time in milliseconds')
        if now * 1000 > deadline:
            raise Failure.not_sent(
                "the call's deadline passed before it could run; repeat it if still wanted"
            )
        if self.holds and meta.get("fleet/allowed_in_estop") is not True:
            raise Failure.not_sent("the robot is in e-stop; a person must run `fleet resume`")
        if isinstance(estops, int) and estops < self.estops:
            raise Failure.not_sent(
                "an e-stop overtook this call; find out why the robot was stopped before you go on"
            )


class Guard:
    def __init__(
        self, device: Device, runner: Runner, state: StateWatcher, halt: Stop, limits: Limits
    ) -> None:
        """`halt` ends the motion of an action that was cancelled or has failed."""
        self._device, self._runner, self._state = device, runner, state
        self._halt, self._limits = halt, limits
        self._changed = threading.Condition()
        self._waiting: deque[Call] = deque()
        self._is_closed = False
        # Replaces the process if the running action, once interrupted, does not return.
        self._timer: threading.Timer | None = None
        self.running: Call | None = None
        self.open_stops = 0
        self.latch = Latch()
        # Whether an action has begun since a stop last confirmed rest.
        self.may_be_moving = False
        # Applies the e-stops that have arrived, and that the lifeline's thread has yet to read.
        self.read_orders: Callable[[], None] = lambda: None

    def act(self, call: Call, meta: Mapping[str, Any], bind: Callable[[], Action]) -> None:
        """Queues an action. `bind` judges the arguments on the action's thread, so it delays no stop."""
        with self._changed:
            self._waiting.append(call)
        in_thread(self._act, call, meta, bind)

    def stop(self, function: Stop) -> Future[Any]:
        """Interrupts the running action, discards the waiting ones, and runs the stop at once."""
        with self._changed:
            for call in self._waiting:
                call.interrupt(Failure.not_sent("a stop came first; nothing was sent"))
            return self._begin_stop(function, Failure.unknown(f"interrupted by a stop; {CHECK_FIRST}"))

    def cancel(self, call: Call) -> None:
        with self._changed:
            if call is self.running:
                self._halt_running(Failure.unknown(f"cancelled while running; {CHECK_FIRST}"))
            else:
                call.interrupt(Failure.not_sent("cancelled; nothing was sent"))
                self._changed.notify_all()

    def close(self) -> None:
        """Refuses every action from now on. Stops still run."""
        with self._changed:
            self._is_closed = True

    def _act(self, call: Call, meta: Mapping[str, Any], bind: Callable[[], Action]) -> None:
        try:
            action = bind()
            self._take_turn(call, meta)
        except Exception as error:
            return call.fail(Failure.not_sent(str(error)))
        finally:
            with self._changed:
                self._waiting.remove(call)
                self._changed.notify_all()
        failure, result = None, None
        try:
            result = action()
        except Exception as error:
            failure = error if isinstance(error, Failure) else Failure.unknown(repr(error))
        # What it had begun may still be moving.
        if failure and failure.delivery == "unknown":
            with self._changed:
                self._halt_running(failure)
        while call.is_interrupted and call.workers:
            wait(call.workers.copy())
        with self._changed:
            if self._timer:
                self._timer.cancel()
            self.running = self._timer = None
            self._changed.notify_all()
        # Outside the lock, since a large result takes time to encode.
        call.fail(failure) if failure else call.succeed(result)

    def _take_turn(self, call: Call, meta: Mapping[str, Any]) -> None:
        def is_next() -> bool:
            return call.is_interrupted or (self._waiting[0] is call and not (self.running or self.open_stops))

        self.read_orders()
        self._admit(call, meta)
        self._device.claim()
        self._device.open()
        with self._changed:
            if not self._changed.wait_for(is_next, QUEUE_TIMEOUT):
                raise Failure.not_sent(
                    "the robot is busy with an action or a stop; try again when that has ended"
                )
        # A stop that comes from here on interrupts the call, so it is still the next or is refused.
        self.read_orders()
        with self._changed:
            self._admit(call, meta)
            if not self._device.is_open:
                raise self._device.offline()
            self.running, self.may_be_moving = call, True
            call.admit = partial(self._admit, call, meta)

    def _admit(self, call: Call, meta: Mapping[str, Any]) -> None:
        if call.is_interrupted or self._is_closed:
            raise Failure.not_sent("the robot is shutting down; nothing was sent")
        self.latch.admit(meta, time.time())
        if self._device.is_stop_owed:
            raise self._device.offline()

    def _halt_running(self, failure: Failure) -> None:
        def report(halt: Future[Any]) -> None:
            if error := halt.exception():
                log(f"could not halt an action that did not finish: {error}")

        if self.running and not self.running.is_interrupted:
            self._begin_stop(self._halt, failure).add_done_callback(report)

    def _begin_stop(self, function: Stop, failure: Failure) -> Future[Any]:
        self.open_stops += 1
        if action := self.running:
            action.interrupt(failure)
        stop = in_thread(self._stop, function, action)
        if action and not self._timer:
            self._timer = self._replace_after(self._limits.stop_timeout, f"{action.tool} has not returned")
        self._changed.notify_all()
        return stop

    def _stop(self, function: Stop, action: Call | None) -> Any:
        try:
            if action and self.running is action:
                with suppress(Failure):
                    self._send_stop(function)
                with self._changed:
                    self._changed.wait_for(lambda: self.running is not action)
            result = self._send_stop(function)
            self._state.confirm_rest(self._limits.rest_timeout)
            self.may_be_moving = False
            return result
        finally:
            with self._changed:
                self.open_stops -= 1
                self._changed.notify_all()

    def _send_stop(self, function: Stop) -> Any:
        """A stop that fails stays owed, unless the device has turned it down."""
        device = self._device
        try:
            if not device.is_open:
                with self._bounded(CONNECT_TIMEOUT, "connect has not returned"):
                    device.open()
            with self._bounded(self._limits.rest_timeout, "the stop has not returned"):
                result = self._runner.run_at_once(function, Call("the stop"))
            if _is_error(result):
                raise Failure.unknown(f"the stop returned {result}")
        except Failure as failure:
            device.is_stop_owed = device.is_watched and failure.delivery != "refused"
            device.has_stop_failed = device.is_stop_owed and device.is_open
            raise
        device.is_stop_owed, device.has_stop_failed = not device.is_open, False
        return result

    @contextmanager
    def _bounded(self, seconds: float, fault: str) -> Iterator[None]:
        timer = self._replace_after(seconds, fault)
        try:
            yield
        finally:
            timer.cancel()

    def _replace_after(self, seconds: float, fault: str) -> threading.Timer:
        timer = threading.Timer(seconds, self._limits.replace, [f"{fault} after {seconds:g} s"])
        timer.daemon = True
        timer.start()
        return timer


def _is_error(result: object) -> bool:
    """Tools that were written without the kit often return their errors."""
    if isinstance(result, Mapping):
        return result.get("status") == "error"
    return any(getattr(result, flag, None) is True for flag in ("isError", "is_error"))
