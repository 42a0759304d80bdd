"""Runs the user's functions: a plain one on the calling thread, and all async ones on one event loop."""

import asyncio
import inspect
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from contextvars import copy_context
from functools import cached_property, partial
from typing import Any

from . import logs
from .calls import Call, current, in_thread
from .device import LINK_ERRORS, Device
from .failure import Cancelled, Failure

# An event loop that has not answered by now counts as blocked. Lowering it makes a busy computer run an
# async stop on two loops more often.
BLOCKED_AFTER = 0.025


class Runner:
    def __init__(self, device: Device, *, cancels_by_anyio: bool) -> None:
        """An adopted server's tools expect anyio's way of cancelling, which waits for anyio's threads."""
        self._device, self._cancels_by_anyio = device, cancels_by_anyio
        self.loop = new_loop()

    def run(self, function: Callable[[], Any], call: Call) -> Any:
        """Returns when the function has. Whatever it raises becomes a `Failure`, with that as its cause."""
        generation = self._device.generation
        try:
            return copy_context().run(self._run, function, call, self.loop)
        except Failure:
            raise
        except (Cancelled, asyncio.CancelledError):
            raise Failure.unknown("cancelled while running") from None
        except LINK_ERRORS as error:
            self._device.lose(generation, error)
            raise Failure.unknown(f"{describe(error)}; check the device") from error
        except BaseException as error:
            # The state function has no tool's name, and fails several times a second.
            if call.tool:
                logs.write("".join(traceback.format_exception(error)))
            raise Failure.unknown(f"{describe(error)}; see the robot's log") from error

    def run_at_once(self, function: Callable[[], Any], call: Call) -> Any:
        """For a stop. If it is async and its loop is blocked, it also runs on a spare loop meanwhile."""

        def begin() -> Any:
            result = function()
            if inspect.isawaitable(result):
                is_free = threading.Event()
                self.loop.call_soon_threadsafe(is_free.set)
                if not is_free.wait(BLOCKED_AFTER):
                    logs.log("an async function blocks the event loop, so a spare one sends the stop")
                    early = Call()
                    in_thread(self._run, function, early, self._spare_loop)
                    self.loop.call_soon_threadsafe(partial(early.interrupt, Failure("the loop is free")))
            return result

        return self.run(begin, call)

    @cached_property
    def _spare_loop(self) -> asyncio.AbstractEventLoop:
        return new_loop()

    def _run(self, function: Callable[[], Any], call: Call, loop: asyncio.AbstractEventLoop) -> Any:
        current.set(call)
        if not inspect.iscoroutinefunction(function):
            _begin(call)
            awaitable = function()
            if not inspect.isawaitable(awaitable):
                return awaitable
            function = partial(_identity, awaitable)
        result, error = asyncio.run_coroutine_threadsafe(self._await(function, call), loop).result()
        if error:
            raise error
        return result

    async def _await(self, function: Callable[[], Any], call: Call) -> tuple[Any, BaseException | None]:
        """Returns an error instead of raising it, since a task's `SystemExit` would end the loop."""
        loop, scope = asyncio.get_running_loop(), None
        if self._cancels_by_anyio:
            from anyio import CancelScope

            scope = CancelScope()
        target: Any = scope or asyncio.current_task()
        try:
            _begin(call)
            call.cancellation.add_done_callback(lambda _: loop.call_soon_threadsafe(target.cancel))
            with scope or nullcontext():
                return await function(), None
            return None, Cancelled()
        except BaseException as error:
            return None, error


def _begin(call: Call) -> None:
    if call.is_interrupted:
        raise Cancelled
    if not call.has_begun:
        call.admit()
        call.has_begun = True


def _identity(value: Any) -> Any:
    return value


class _Executor(ThreadPoolExecutor):
    """Serves `asyncio.to_thread`. Such a thread outlives a cancelled task, so its call keeps track of it."""

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Future[Any]:
        worker = in_thread(partial(function, *arguments, **keywords))
        if call := current.get():
            call.add_worker(worker)
        return worker


def new_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    loop.set_default_executor(_Executor())
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".rstrip(": ")
