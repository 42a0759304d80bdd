"""All that differs between `mcp` 1, `mcp` 2 and the `fastmcp` package.

They are imported late, since that takes seconds on a small computer, and a stop must not wait for it.
"""

import asyncio
import importlib
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from typing import Any

from .failure import UsageError


def new_server(name: str, instructions: str) -> Any:
    try:
        server = importlib.import_module("mcp.server.mcpserver").MCPServer
    except ModuleNotFoundError:
        server = importlib.import_module("mcp.server.fastmcp").FastMCP
    return server(name, instructions=instructions, log_level="WARNING")


def new_fastmcp_server(name: str, instructions: str) -> Any:
    try:
        return importlib.import_module("fastmcp").FastMCP(name, instructions=instructions)
    except ModuleNotFoundError:
        raise UsageError("a plugin needs the package fastmcp; install it with pip") from None


def tools_of(server: Any) -> list[Any]:
    """The server's own objects, each with a `name`, a `description`, `parameters` and `annotations`."""
    if not hasattr(server, "run_stdio_async"):
        raise UsageError(f"a {type(server).__name__} cannot be adopted; pass a FastMCP or an MCPServer")
    if not _is_fastmcp(server):
        return list(server._tool_manager.list_tools())
    # Middleware would hand out copies.
    listing = server.get_tools() if hasattr(server, "get_tools") else server.list_tools(run_middleware=False)
    # The calling thread may have a running loop.
    with ThreadPoolExecutor() as thread:
        tools = thread.submit(asyncio.run, listing).result()
    return list(tools.values() if isinstance(tools, dict) else tools)


def is_read_only(tool: Any) -> bool:
    hints = getattr(tool, "annotations", None)
    return hints is not None and hints.model_dump(by_alias=True).get("readOnlyHint") is True


def replace_function(server: Any, tool: Any, function: Any) -> None:
    """`function` is async, whatever the old one was."""
    if hasattr(server, "get_tools"):
        # In fastmcp 2 the user holds this object, and calls its `fn` from other tools.
        server.remove_tool(tool.name)
        server.add_tool(tool.model_copy(update={"fn": function}))
        return
    tool.fn = function
    if hasattr(tool, "is_async"):
        tool.is_async = True


def redirect_stdio(input: object, output: object) -> None:
    """Gives these to the SDK's transport alone. `sys.stdout` is the user's, who may swap it at any time."""
    streams = {"stdin": SimpleNamespace(buffer=input), "stdout": SimpleNamespace(buffer=output)}
    vars(importlib.import_module("mcp.server.stdio"))["sys"] = SimpleNamespace(**vars(sys) | streams)


async def serve_stdio(server: Any) -> None:
    # fastmcp's banner looks for updates on the internet.
    await server.run_stdio_async(**({"show_banner": False} if _is_fastmcp(server) else {}))


def _is_fastmcp(server: Any) -> bool:
    return any(kind.__module__.startswith("fastmcp.") for kind in type(server).__mro__)
