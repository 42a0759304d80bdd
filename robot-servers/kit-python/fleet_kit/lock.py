"""One device, one driver: the lock that all of a user's robot processes share, in any language."""

import fcntl
import os
import re
from contextlib import suppress
from pathlib import Path

from .failure import Failure
from .forks import keep_private
from .logs import log


class DeviceLocks:
    """The locks of this process. The kernel releases them when it ends."""

    def __init__(self, robot: str) -> None:
        self._robot = robot
        self._taken: set[str] = set()

    def take(self, device: str) -> None:
        """Raises a `Failure` if another process holds the lock."""
        # A link in /dev/serial/by-id and the port that it names are one device.
        device = os.path.realpath(device) if device.startswith("/") else device
        if device in self._taken:
            return
        try:
            file = os.open(_path(device), os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            # An undrivable robot is worse than an unguarded one.
            log(f"cannot guard {device} against a second driver: {error}")
        else:
            self._lock(file, device)
        self._taken.add(device)

    def _lock(self, file: int, device: str) -> None:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            holder = os.read(file, 10).decode(errors="replace")
            os.close(file)
            raise Failure.not_sent(
                f"another process (pid {holder}) already drives {device}; end it, or if it belongs to a "
                f"fleet, share it through `fleet connect {self._robot}`. Give another device an --address"
            ) from None
        keep_private(file)
        # A full disk must not keep the robot from starting.
        with suppress(OSError):
            os.ftruncate(file, 0)
            os.write(file, str(os.getpid()).encode())


def _path(device: str) -> Path:
    """Always under /tmp, since a desktop client starts its servers with almost no environment variables."""
    folder = Path(f"/tmp/fleet-devices-{os.geteuid()}")
    folder.mkdir(0o700, exist_ok=True)
    if folder.lstat().st_uid != os.geteuid():
        raise OSError(f"{folder} is another user's")
    return folder / f"{re.sub('[^A-Za-z0-9.]', '_', device)[:200]}.lock"
