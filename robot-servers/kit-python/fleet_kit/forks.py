"""Keeps a forked child, such as one of `multiprocessing`, from holding what makes this process the robot."""

import os
import signal

SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)

_private: list[int] = []


def keep_private(descriptor: int) -> int:
    """A child that kept the lock, a pipe or the lifeline would hide this process's end from the next."""
    _private.append(descriptor)
    return descriptor


def _after_fork() -> None:
    if _private:
        signal.set_wakeup_fd(-1)
        for number in SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        nothing = os.open(os.devnull, os.O_RDWR)
        while _private:
            os.dup2(nothing, _private.pop(), inheritable=False)


os.register_at_fork(after_in_child=_after_fork)
