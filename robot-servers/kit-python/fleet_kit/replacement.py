"""Replaces a process whose own code keeps it from stopping."""

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

from . import logs
from .forks import SIGNALS

UNCLEAN = "FLEET_UNCLEAN"
# The value of `UNCLEAN` in a process that has replaced itself.
REPLACED = "replaced"
FIRST_FOLDER = os.getcwd()


def stop_timeout() -> float:
    told = os.environ.get("FLEET_STOP_TIMEOUT_MS", "")
    return int(told) / 1000 if told.isdecimal() else 20


def replace(why: str) -> None:
    """Starts this program again in the same process, which is the only way to end a thread.

    The new one has no input, so it stops the device and exits with status 1. That needs no supervisor.
    """
    logs.log(f"error: {why}; replacing the process, to stop the device")
    logs.flush()
    try:
        _kill_descendants(os.getpid())
        if os.environ.get(UNCLEAN) != REPLACED:
            # Signals wait until the new program can come to rest on them.
            signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
            os.chdir(FIRST_FOLDER)
            script = getattr(sys.modules["__main__"], "__file__", sys.argv[0])
            arguments = [script if it == sys.argv[0] else it for it in sys.orig_argv[1:]]
            os.execve(sys.executable, [sys.executable, *arguments], os.environ | {UNCLEAN: REPLACED})
    finally:
        os._exit(1)


def _kill_descendants(parent: int) -> None:
    """An action may be waiting for a child that drives the device. Only Linux lists them."""
    with suppress(OSError):
        for children in Path(f"/proc/{parent}/task").glob("*/children"):
            with suppress(OSError):
                for child in map(int, children.read_text().split()):
                    _kill_descendants(child)
                    os.kill(child, signal.SIGKILL)
