"""The robot's state: its standard keys, and the thread that keeps it fresh and so notices a lost device."""

import threading
import time
from collections.abc import Callable
from typing import Any, Literal, TypedDict

from pydantic_core import to_jsonable_python

from .calls import Call
from .device import Device
from .failure import Failure
from .logs import log
from .runner import Runner

INTERVAL = 0.2
# How long a read of the state waits for the device. After that it gets the last reading, with its time.
READ_TIMEOUT = 0.25
REST_INTERVAL = 0.02


class Pose(TypedDict):
    """Axes are ROS's: x forward or east, y to the left of it, z up, and yaw counter-clockwise."""

    frame: str
    x_m: float
    y_m: float
    z_m: float
    yaw_deg: float
    source: Literal["localised", "odometry", "dead_reckoning"]


class State(TypedDict, total=False):
    """The standard keys. The kit fills in `online` and `at_ms`, unless they are given."""

    online: bool
    moving: bool
    battery: float
    at_ms: int
    pose: Pose


class StateWatcher:
    def __init__(self, device: Device, runner: Runner, function: Callable[[], Any] | None) -> None:
        self._device, self._runner, self._function = device, runner, function
        self._changed = threading.Condition()
        self._asked = self._answered = 0
        self._fault: str | None = None
        self._has_warned = False
        self.latest: dict[str, Any] = {}

    def watch(self, send_owed_stop: Callable[[], None]) -> None:
        self._device.claimed.wait()
        while self._device.is_watched:
            asked = self._asked
            state = self._sample(send_owed_stop)
            with self._changed:
                self.latest, self._answered = state, asked
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._asked > self._answered, INTERVAL)

    def notify_changes(self, notify: Callable[[], None]) -> None:
        told = self._without_time()
        while self._device.is_watched:
            time.sleep(INTERVAL)
            if (state := self._without_time()) != told:
                told = state
                notify()

    def read(self) -> dict[str, Any]:
        self._refresh(READ_TIMEOUT)
        return self.latest

    def confirm_rest(self, timeout: float) -> None:
        """Raises a `Failure` unless the state, if there is one, stops showing motion."""
        deadline = time.monotonic() + timeout
        while self._function:
            is_fresh = self._refresh(deadline - time.monotonic())
            # A process that does not drive the device watches it only for its own stop.
            if not self._device.claimed.is_set():
                is_fresh, self.latest = True, self._sample(lambda: None)
            if is_fresh and self._fault:
                raise Failure.unknown(f"the stop was sent, but the state function failed: {self._fault}")
            if is_fresh and self.latest.get("online") is False:
                raise Failure.unknown("the stop was sent, but the device is offline; check it")
            if is_fresh and not self.latest.get("moving"):
                return
            if time.monotonic() > deadline:
                raise Failure.unknown(
                    f"the device is not seen at rest {timeout:g} s after the stop; check it"
                )
            time.sleep(REST_INTERVAL)

    def _refresh(self, timeout: float) -> bool:
        """Waits for a reading that begins after this moment."""
        if not (self._device.is_watched and self._device.claimed.is_set()):
            return False
        with self._changed:
            self._asked = asked = self._asked + 1
            self._changed.notify_all()
            return self._changed.wait_for(lambda: self._answered >= asked, timeout)

    def _sample(self, send_owed_stop: Callable[[], None]) -> dict[str, Any]:
        device, fault, reading = self._device, None, {}
        try:
            device.open()
            if self._function:
                reading = self._runner.run(self._function, Call())
                reading = dict(to_jsonable_python(reading, inf_nan_mode="null", fallback=plain))
        except (Failure, TypeError, ValueError) as error:
            fault, reading = str(error) if device.is_open else None, {}
        if fault and fault != self._fault:
            log(f"the state function failed, or returned no dict: {fault}")
        self._fault = fault
        if reading and "moving" not in reading and not self._has_warned:
            self._has_warned = True
            log('warning: the state has no "moving", so a stop that returns is taken for rest')
        if device.has_stop_failed and reading.get("moving") is False:
            device.is_stop_owed = device.has_stop_failed = False
        is_online = device.is_open and (device.has_stop_failed or not device.is_stop_owed)
        if is_online:
            device.note_online()
        if device.is_open and device.is_stop_owed:
            send_owed_stop()
        return {"online": is_online, "at_ms": time.time_ns() // 1_000_000} | reading

    def _without_time(self) -> dict[str, Any]:
        return {key: value for key, value in self.latest.items() if key != "at_ms"}


def plain(value: Any) -> Any:
    """Makes JSON of what pydantic cannot, such as NumPy's arrays and numbers."""
    return value.tolist() if hasattr(value, "tolist") else str(value)
