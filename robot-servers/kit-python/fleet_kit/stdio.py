"""Takes stdin and stdout for the protocol, so that no `print`, library or child process can disturb it."""

import io
import json
import os
import queue
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from . import logs
from .forks import keep_private

MAX_LINE = 16 << 20


class Stdio:
    def __init__(self) -> None:
        self._input = open(keep_private(os.dup(0)), "rb")  # noqa: SIM115
        self._output = open(keep_private(os.dup(1)), "wb")  # noqa: SIM115
        self._to_client: queue.SimpleQueue[bytes | threading.Event] = queue.SimpleQueue()
        self._to_sdk = _Feed()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        # What was printed earlier and is still in the buffer now goes to the log.
        sys.stdout.flush()
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(line_buffering=True)

    def streams_for_sdk(self, on_line: Callable[[bytes], None]) -> tuple[io.IOBase, io.IOBase]:
        return io.BufferedReader(self._to_sdk), io.BufferedWriter(_Tap(on_line))

    def lines(self) -> Iterator[bytes]:
        """The client's lines. One that the end of input cuts off is dropped, since it must not run."""
        is_whole = True
        with suppress(OSError):
            while line := self._input.readline(MAX_LINE):
                if is_whole and line.endswith(b"\n"):
                    yield line
                elif is_whole and len(line) == MAX_LINE:
                    logs.log(f"skipped a message of over {MAX_LINE >> 20} MiB")
                is_whole = line.endswith(b"\n")

    def to_sdk(self, line: bytes) -> None:
        """An empty line ends the SDK's input."""
        self._to_sdk.chunks.put(line)

    def send(self, message: dict[str, Any]) -> None:
        """Never blocks, since a client that does not read must not delay a stop."""
        text = json.dumps({"jsonrpc": "2.0"} | message, separators=(",", ":"), ensure_ascii=False)
        self._to_client.put(text.encode(errors="replace") + b"\n")

    def write_messages(self) -> None:
        while True:
            entry = self._to_client.get()
            if isinstance(entry, threading.Event):
                entry.set()
            else:
                with suppress(OSError):
                    self._output.write(entry)
                    self._output.flush()

    def flush(self, timeout: float) -> None:
        done = threading.Event()
        self._to_client.put(done)
        done.wait(timeout)


class _Feed(io.RawIOBase):
    def __init__(self) -> None:
        self.chunks: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._rest = io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if count := self._rest.readinto(buffer):
            return count
        self._rest = io.BytesIO(self.chunks.get())
        return self._rest.readinto(buffer)


class _Tap(io.RawIOBase):
    def __init__(self, on_line: Callable[[bytes], None]) -> None:
        self._on_line, self._rest = on_line, b""

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        *lines, self._rest = (self._rest + bytes(data)).split(b"\n")
        for line in lines:
            self._on_line(line)
        return len(data)
