"""One plain line on stderr for each event. A thread writes, so a stalled reader cannot hold up a stop."""

import os
import queue
import threading
from contextlib import suppress
from functools import cache

# How many lines are queued while stderr is blocked. Later ones are dropped.
BACKLOG = 1024
MAX_LINE_CHARS = 1000
# How long a blocked stderr may delay the exit.
FLUSH_TIMEOUT = 0.2

_entries: "queue.Queue[bytes | threading.Event]" = queue.Queue(BACKLOG)


def log(event: object) -> None:
    """Logs an event. It never blocks, and the text cannot forge a line or drive a terminal."""
    write("".join(c if c.isprintable() else " " for c in str(event)[:MAX_LINE_CHARS]) + "\n")


def write(text: str) -> None:
    _enqueue(text.encode(errors="replace"))


def flush() -> None:
    done = threading.Event()
    _enqueue(done)
    done.wait(FLUSH_TIMEOUT)


def _enqueue(entry: bytes | threading.Event) -> None:
    _start_writer()
    with suppress(queue.Full):
        _entries.put_nowait(entry)


@cache
def _start_writer() -> None:
    threading.Thread(target=_write_entries, daemon=True).start()


def _write_entries() -> None:
    while True:
        entry = _entries.get()
        if isinstance(entry, threading.Event):
            entry.set()
        else:
            with suppress(OSError):
                os.write(2, entry)
