"""A robot's process from its first answer to its last: serve, come to rest, exit.

The main thread only waits for a reason to end, so no code of the user's can keep it from a signal.
"""

import asyncio
import atexit
import json
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NoReturn

from . import adopted, lifeline, logs, sdk
from .calls import in_thread, is_done
from .device import Device
from .failure import Failure
from .forks import SIGNALS, keep_private
from .guard import Guard, Limits, Stop
from .logs import log
from .manifest import Manifest
from .replacement import REPLACED, UNCLEAN, replace, stop_timeout
from .runner import Runner, new_loop
from .server import Server
from .state import State, StateWatcher
from .stdio import Stdio

# How long each step of the clean-up may delay the exit of a robot that is at rest.
DRAIN_TIMEOUT = 1
OWED_STOP_INTERVAL = 0.5
# A thread that computes yields this often, in seconds. A stop crosses several threads.
SWITCH_INTERVAL = 0.001


class Process:
    def __init__(
        self,
        manifest: Manifest,
        stdio: Stdio,
        device: Device,
        stops: tuple[Stop, Stop],
        read_state: Callable[[], Any] | None,
        rest_timeout: float,
    ) -> None:
        """`stops` are the one for an e-stop and the exit, and the one for a cancelled action."""
        self._manifest, self._stdio, self._device, self._rest_timeout = manifest, stdio, device, rest_timeout
        self._stop, halt = stops
        self._runner = Runner(device, cancels_by_anyio=manifest.is_adopted)
        self._state = StateWatcher(device, self._runner, read_state)
        self._guard = Guard(
            device, self._runner, self._state, halt, Limits(stop_timeout(), rest_timeout, replace)
        )
        self._server = Server(manifest, stdio, self._guard, self._runner, device)
        self._wakeups, self._wake = map(keep_private, os.pipe())
        self._next_owed_stop = 0.0
        self._reason: str | None = None
        self._has_failed = os.environ.get(UNCLEAN) == REPLACED

    def run(self, adopted_server: Any | None) -> NoReturn:
        sys.setswitchinterval(SWITCH_INTERVAL)
        self._catch_signals()
        if adopted_server is not None:
            adopted.guard_functions(adopted_server, self._manifest.tools, self._guard, self._runner)
        self._take_device()
        line = lifeline.connect(self._guard, self._stop, lambda: self._close("the lifeline is lost"))
        if line:
            self._guard.read_orders = line.read_orders
            self._start(line.listen)
        self._start(self._stdio.write_messages)
        self._start(self._read_input)
        self._start(self._state.watch, self._send_owed_stop)
        self._start(self._state.notify_changes, self._server.notify_state)
        serving = self._start(self._serve, adopted_server)

        self._wait_for_the_end()
        rest = in_thread(self._rest)
        if line:
            line.ask_for_time(rest)
        failure = lifeline.failure_of(rest)
        standard = {key: value for key, value in self._state.latest.items() if key in State.__annotations__}
        log(f"last state: {json.dumps(standard)}")
        if line:
            line.report_rest(failure)
        ending = "at rest" if self._device.claimed.is_set() else "the device is left to its driver"
        self._clean_up(serving if adopted_server is not None else None)
        log(f"error: rest not confirmed: {failure}" if failure else ending)
        logs.flush()
        # An orderly exit would wait for threads that may never return.
        os._exit(1 if failure or self._has_failed else 0)

    def _catch_signals(self) -> None:
        """Whichever thread a signal reaches, its number arrives on the pipe. A second one changes nothing."""
        os.set_blocking(self._wake, False)
        signal.set_wakeup_fd(self._wake, warn_on_full_buffer=False)
        for number in SIGNALS:
            signal.signal(number, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)

    def _wait_for_the_end(self) -> None:
        while not self._reason:
            if (number := os.read(self._wakeups, 1)[0]) in SIGNALS:
                self._close(signal.Signals(number).name)
        log(f"shutting down: {self._reason}")

    def _close(self, reason: str) -> None:
        self._guard.close()
        if not self._reason:
            self._reason = reason
            os.write(self._wake, b"\0")

    def _start(self, work: Callable[..., None], *arguments: Any) -> Future[None]:
        """Runs one of the kit's own threads. If it fails, the process comes to rest and ends."""

        def run() -> None:
            try:
                work(*arguments)
            except BaseException:
                logs.write(traceback.format_exc())
                self._has_failed = True
                self._close("an error")

        return in_thread(run)

    def _take_device(self) -> None:
        try:
            self._device.claim()
        except Failure as refusal:
            # It may be a process that the last one left behind, so nothing shows that the device is at rest.
            self._has_failed |= UNCLEAN in os.environ
            return log(refusal)
        if UNCLEAN in os.environ:
            log("the last process may have left the device moving, so it is stopped")
            self._guard.may_be_moving = True
            self._guard.stop(self._stop)

    def _send_owed_stop(self) -> None:
        if not self._guard.open_stops and time.monotonic() >= self._next_owed_stop:
            self._next_owed_stop = time.monotonic() + OWED_STOP_INTERVAL
            self._guard.stop(self._stop)

    def _read_input(self) -> None:
        for line in self._stdio.lines():
            self._server.from_client(line)
        self._close("end of input")

    def _serve(self, adopted_server: Any | None) -> None:
        """An adopted server shares the loop of its tools, which may hold what its lifespan has opened."""
        name = self._manifest.profile["name"]
        server = (
            sdk.new_server(name, f"Control and monitor: {name}") if adopted_server is None else adopted_server
        )

        async def state() -> str:
            return json.dumps(await asyncio.to_thread(self._state.read))

        about = {"name": "state", "description": "The robot's live state", "mime_type": "application/json"}
        server.resource(self._manifest.state_uri, **about)(state)
        loop = new_loop() if adopted_server is None else self._runner.loop
        sdk.redirect_stdio(*self._stdio.streams_for_sdk(self._server.from_sdk))
        asyncio.run_coroutine_threadsafe(sdk.serve_stdio(server), loop).result()
        self._close("the MCP connection ended")

    def _rest(self) -> None:
        """A device that another process drives is left alone, and one that never moved need not answer."""
        guard = self._guard
        if not self._device.claimed.is_set() or not (self._device.is_open or guard.may_be_moving):
            return
        if guard.stop(self._stop).exception() and (guard.may_be_moving or self._state.read().get("moving")):
            if self._manifest.is_adopted:
                self._server.wait_for_sdk(self._rest_timeout)
            guard.stop(self._stop).result()

    def _clean_up(self, serving: Future[None] | None) -> None:
        """Ends an adopted server's lifespan, closes the device, and runs what `atexit` holds."""
        if serving:
            self._stdio.to_sdk(b"")
            is_done(serving, DRAIN_TIMEOUT)
        self._stdio.flush(DRAIN_TIMEOUT)
        is_done(in_thread(self._device.close), DRAIN_TIMEOUT)
        is_done(in_thread(atexit._run_exitfuncs), DRAIN_TIMEOUT)
