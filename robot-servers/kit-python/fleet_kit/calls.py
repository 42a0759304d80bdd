"""One call of a tool, and what the tool's code can learn of it."""

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError, wait
from contextlib import suppress
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar

from .failure import Cancelled, Failure

T = TypeVar("T")


class Call:
    def __init__(self, tool: str = "", report: Callable[[float, float, str], None] | None = None) -> None:
        self.tool, self.report = tool, report
        self.progress = -math.inf
        # What the caller is told. An interrupted action has one before its code has returned.
        self.outcome: Future[Any] = Future()
        self.cancellation: Future[None] = Future()
        self.has_begun = False
        # Raises a `Failure` if it is too late to begin. A function may have had to wait for its event loop.
        self.admit: Callable[[], None] = lambda: None
        # The `Failure` that an adopted tool raised, of which its server passes on only the text.
        self.failure: Failure | None = None
        # Threads that an async function has started for this call.
        self.workers: set[Future[Any]] = set()

    def succeed(self, result: Any) -> None:
        with suppress(InvalidStateError):
            self.outcome.set_result(result)

    def fail(self, failure: Failure) -> None:
        with suppress(InvalidStateError):
            self.outcome.set_exception(failure)

    def interrupt(self, failure: Failure) -> None:
        self.fail(failure)
        with suppress(InvalidStateError):
            self.cancellation.set_result(None)

    @property
    def is_interrupted(self) -> bool:
        return self.cancellation.done()

    def add_worker(self, worker: Future[Any]) -> None:
        self.workers.add(worker)
        worker.add_done_callback(self.workers.discard)


current: ContextVar[Call | None] = ContextVar("fleet_call", default=None)


def cancelled() -> bool:
    """Whether the running action has been cancelled or stopped. If so, it should return and send no more."""
    call = current.get()
    return call is not None and call.is_interrupted


def sleep(seconds: float) -> None:
    """Like `time.sleep`, but raises `Cancelled` as soon as the running action is cancelled or stopped."""
    call = current.get()
    if call is None:
        return time.sleep(seconds)
    if is_done(call.cancellation, seconds):
        raise Cancelled


def progress(done: float, total: float, message: str = "") -> None:
    """Reports the running tool's progress, if its caller asked. A report that does not advance is dropped."""
    call = current.get()
    if call and call.report and done > call.progress and not call.outcome.done():
        call.progress = done
        call.report(done, total, message)


def is_done(future: Future[Any], timeout: float | None) -> bool:
    """Waits for a future, whatever its result."""
    return bool(wait([future], timeout).done)


def in_thread(function: Callable[..., T], *arguments: Any) -> Future[T]:
    """Runs a function on a new thread, which never waits for a pool or holds up the exit."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=copy_context().run, args=[run], daemon=True).start()
    return future
