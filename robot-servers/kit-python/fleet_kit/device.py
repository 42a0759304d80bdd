"""The link to the device: opened when it is needed, dropped when it fails, and opened again."""

import termios
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from .failure import Failure
from .lock import DeviceLocks
from .logs import log

# pyserial raises both for a port that was unplugged.
LINK_ERRORS = (OSError, termios.error)


class Device:
    def __init__(
        self, robot: str, connect: Callable[[], Any], lock_name: str | None, *, is_watched: bool
    ) -> None:
        """Without `is_watched`, nothing could show that the device is back, so it is never given up."""
        self._connect, self._lock_name, self.is_watched = connect, lock_name, is_watched
        self._locks = DeviceLocks(robot)
        self._claiming, self._opening = threading.Lock(), threading.Lock()
        # Set once this process is the device's driver.
        self.claimed = threading.Event()
        self.is_open = False
        self.link: Any = None
        # Rises with each opening, so that a late error of an old link does not drop a new one.
        self.generation = 0
        # Why the device is offline.
        self.problem: str | None = None
        # The device may have gone on moving while out of reach, so it is stopped before anything else.
        self.is_stop_owed = False
        # The owed stop has reached the device and failed there, so a state that shows rest settles it too.
        self.has_stop_failed = False

    def claim(self) -> None:
        """Never tried in the background, which would grab the device while a fleet restarts its driver."""
        with self._claiming:
            if self._lock_name is not None:
                self._locks.take(self._lock_name)
            self.claimed.set()

    def open(self) -> None:
        with self._opening:
            if self.is_open:
                return
            try:
                # The address may lead to another port since it was last plugged in.
                if self.claimed.is_set():
                    self.claim()
                self.link = self._connect()
            except Exception as error:
                self._note(error)
                raise self.offline() from None
            self.is_open, self.generation = True, self.generation + 1

    def lose(self, generation: int, error: BaseException) -> None:
        with self._opening:
            if self.is_watched and self.is_open and generation == self.generation:
                self.is_stop_owed, self.has_stop_failed = True, False
                self._note(error)
                self.close()

    def close(self) -> None:
        self.is_open = False
        with suppress(Exception):
            self.link.close()

    def note_online(self) -> None:
        if self.problem is not None:
            self.problem = None
            log("the device is online")

    def offline(self) -> Failure:
        if self.is_open and self.has_stop_failed:
            return Failure.not_sent(
                "the last stop failed, and is repeated until it works; see the robot's log"
            )
        problem = self.problem or "it is being stopped after a lost link"
        return Failure.not_sent(f"the device is offline ({problem}); check it. It reconnects by itself")

    def _note(self, error: BaseException) -> None:
        problem = str(error) or type(error).__name__
        if self.problem is None:
            log(f"the device is offline: {problem}")
        self.problem = problem
