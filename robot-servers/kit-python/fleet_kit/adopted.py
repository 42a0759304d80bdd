"""Puts the tools of an existing server under the guard. Their calls still pass through that server."""

from collections.abc import Callable, Collection
from concurrent.futures import Future
from functools import partial, wraps
from typing import Any

from . import sdk
from .calls import Call
from .failure import Failure, UsageError
from .guard import Guard
from .runner import Runner
from .tool import Json, Kind, Tool


def find_tools(server: Any, stop: str, stop_arguments: Json, reads: Collection[str]) -> list[Tool]:
    found = sdk.tools_of(server)
    names = [tool.name for tool in found]
    for name in {stop, *reads} - set(names):
        raise UsageError(f"the server has no tool named {name!r}; it has {', '.join(names) or 'none'}")
    tools = []
    for own in found:
        if not hasattr(own, "fn"):
            raise UsageError(
                f"{own.name} is not a function of this server, so it cannot be guarded; remove it"
            )
        is_read = own.name != stop and (own.name in reads or sdk.is_read_only(own))
        kind: Kind = "read" if is_read else "stop" if own.name == stop and not stop_arguments else "action"
        arguments = stop_arguments if own.name == stop else None
        tools.append(
            Tool(own.name, kind, own.fn, own.description or "", arguments, adopted_schema=own.parameters)
        )
    return tools


def guard_functions(server: Any, tools: dict[str, Tool], guard: Guard, runner: Runner) -> None:
    """Raises a `UsageError` if the server would still run a function of its own unguarded."""
    for own in sdk.tools_of(server):
        if tool := tools.get(own.name):
            sdk.replace_function(server, own, _guarded(tool, guard, runner))
    for own in sdk.tools_of(server):
        if own.name in tools and own.fn is tools[own.name].function:
            raise UsageError(
                f"{own.name} cannot be guarded, as its server hands out only copies of it; remove it"
            )


def _guarded(tool: Tool, guard: Guard, runner: Runner) -> Callable[..., Any]:
    """Takes a plain function off the server's event loop, and lets an action learn that it was cancelled."""
    # In anyio's own threads, a function can still reach its context with `anyio.from_thread`.
    from anyio.to_thread import run_sync

    def run(function: Callable[[], Any], call: Call) -> Any:
        worker: Future[None] = Future()
        call.add_worker(worker)
        try:
            return runner.run(function, call)
        finally:
            worker.set_result(None)

    @wraps(tool.function)
    async def guarded(*arguments: Any, **keywords: Any) -> Any:
        call = guard.running if tool.kind == "action" else Call(tool.name)
        if call is None:
            raise Failure.not_sent(f"{tool.name} is an action, and was not called as one")
        try:
            return await run_sync(
                run, partial(tool.function, *arguments, **keywords), call, abandon_on_cancel=True
            )
        except Failure as failure:
            # The server decides how much of any other exception its clients may see.
            if isinstance(failure.__cause__, Exception):
                raise failure.__cause__ from None
            call.failure = failure
            raise
        finally:
            # Ends a read that its server has given up.
            if tool.is_read:
                call.interrupt(Failure("the read has ended"))

    return guarded
