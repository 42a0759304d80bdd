"""What a robot tells the kit."""

import argparse
import dataclasses
import inspect
import json
import os
import re
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from functools import partial
from typing import Any, Generic, NoReturn, TypeVar, cast, overload

from . import adopted, sdk
from .device import Device
from .failure import UsageError
from .lifeline import offer_twin
from .logs import log
from .manifest import Manifest
from .process import Process
from .replacement import stop_timeout
from .stdio import Stdio
from .tool import Json, Kind, Tool, require_callable

D = TypeVar("D")
F = TypeVar("F", bound=Callable[..., Any])
PROFILE_KEYS = ("name", "description", "robot_type", "fleet_provider", "fleet_domain", "image")

TWIN = "FLEET_TWIN"


class Robot(Generic[D]):
    """A robot's definition. Give it tools with the decorators, and then call `run`.

    Each tool's name starts with `name` and `_`, or with `prefix` if that is given.

    `connect` opens the device at an address, and is called again after the
    link has failed. `simulator` runs for `--simulate`: it returns a stand-in for the device, or starts a
    simulator and returns its address. `simulated` is for a robot that never has a real device. `rest_timeout`
    is the longest that a stop may take, in seconds. `profile` may set `robot_type`, `fleet_provider`,
    `fleet_domain` and `image`.
    """

    def __init__(
        self,
        name: str,
        description: str = "",
        *,
        prefix: str | None = None,
        address: str = "",
        connect: Callable[[str], D] | None = None,
        simulator: Callable[[], object] | None = None,
        simulated: bool = False,
        rest_timeout: float = 10,
        **profile: str,
    ) -> None:
        self._key, self._connect, self._simulator = name, connect, simulator
        self._prefix = f"{name}_" if prefix is None else prefix
        self._is_simulated, self._rest_timeout = simulated, rest_timeout
        self._profile = dict.fromkeys(PROFILE_KEYS, "") | {"name": name, "description": description} | profile
        self._tools: list[Tool] = []
        self._halt: Tool | None = None
        self._read_state: Callable[[], Any] | None = None
        self._device: Device | None = None
        self._server: Any | None = None
        self._find_adopted: Callable[[], list[Tool]] = list
        # The device's address: from `--address`, or the simulator's.
        self.address = address
        # Add flags of your own to `parser`, and read them from `options` once the robot runs.
        self.parser = argparse.ArgumentParser(allow_abbrev=False)
        self.options = argparse.Namespace()

    @classmethod
    def adopt(
        cls,
        server: Any,
        *,
        stop: str,
        stop_arguments: Json | None = None,
        reads: Collection[str] = (),
        name: str | None = None,
        **settings: Any,
    ) -> "Robot[Any]":
        """Guards an existing FastMCP server or MCPServer.

        `stop` names the tool that stops, and `stop_arguments` what makes it do so. Every other tool is an
        action, unless it is in `reads` or has `readOnlyHint`. `settings` are those of `Robot`.
        """
        title = getattr(server, "name", "robot")
        key = name or re.sub(r"[^a-z0-9]+", "_", title.lower()).strip("_")[:32]
        robot: Robot[Any] = Robot(key, **settings)
        robot._profile["name"], robot._server = title, server
        robot._find_adopted = partial(adopted.find_tools, server, stop, stop_arguments or {}, reads)
        return robot

    @classmethod
    def from_plugin(cls, plugin: Any, **settings: Any) -> "Robot[Any]":
        """Guards a plugin with `metadata()` and `register_tools(mcp)`. `settings` are those of `adopt`."""
        about = plugin.metadata()
        about = dataclasses.asdict(about) if dataclasses.is_dataclass(type(about)) else vars(about)
        profile = {key: about[key] for key in PROFILE_KEYS if key != "name" and about.get(key)}
        with _exit_on_mistake(), redirect_stdout(sys.stderr):
            server = sdk.new_fastmcp_server(about["name"], f"Control and monitor: {about['name']}")
            plugin.register_tools(server)
        defaults: dict[str, Any] = {"name": about.get("url_prefix")} | profile
        return cls.adopt(server, **defaults | settings)

    @overload
    def action(self, function: F, /) -> F: ...
    @overload
    def action(
        self, /, *, check: Callable[..., object] | None = None, example: Json | None = None
    ) -> Callable[[F], F]: ...
    def action(self, function: Any = None, /, *, check: Any = None, example: Any = None) -> Any:
        """Makes a tool that moves the robot.

        `check` gets the same arguments first, and raises an exception or returns `False` to refuse them. It
        must not act, since it also answers `fleet/check`. `example` holds the arguments for `fleet verify`.
        """
        add = partial(self._add, "action", check=check, example=example)
        return add if function is None else add(function)

    @overload
    def stop(self, function: F, /) -> F: ...
    @overload
    def stop(self, /, *, on_cancel: bool = False) -> Callable[[F], F]: ...
    def stop(self, function: Any = None, /, *, on_cancel: bool = False) -> Any:
        """Makes a tool that brings the device to rest.

        It must be harmless to repeat, and to run beside an action. The first stop also serves an e-stop and
        the exit. It follows a cancelled or failed action too, unless another has
        `on_cancel`, as a drone's hover might.
        """

        def add(function: F) -> F:
            self._add("stop", function, stop_arguments={})
            self._halt = self._tools[-1] if on_cancel else self._halt
            return function

        return add if function is None else add(function)

    @overload
    def read(self, function: F, /) -> F: ...
    @overload
    def read(self, /) -> Callable[[F], F]: ...
    def read(self, function: Any = None, /) -> Any:
        """Makes a tool that changes nothing, and so may run beside an action."""
        return self.read if function is None else self._add("read", function)

    @overload
    def photo(self, function: F, /) -> F: ...
    @overload
    def photo(self, /) -> Callable[[F], F]: ...
    def photo(self, function: Any = None, /) -> Any:
        """Makes a read that returns the bytes of a JPEG or a PNG."""
        return self.photo if function is None else self._add("photo", function)

    @overload
    def state(self, function: F, /) -> F: ...
    @overload
    def state(self, /) -> Callable[[F], F]: ...
    def state(self, function: Any = None, /) -> Any:
        """Names the function that returns the robot's state as a dict. It is called five times a second."""
        if function is None:
            return self.state
        with _exit_on_mistake():
            if self._read_state:
                raise UsageError("this robot has two state functions; return all keys from one")
            require_callable(function, "the state function")
        self._read_state = function
        return function

    @property
    def device(self) -> D:
        """What `connect` returned. Do not keep it, since it is replaced after the link has failed."""
        if self._device is None or not self._device.is_open:
            raise ConnectionError("the device is not connected")
        return cast(D, self._device.link)

    @property
    def original_state(self) -> dict[str, Any]:
        """In a twin, the live robot's state, from which `simulator` should start. Otherwise it is empty."""
        return cast(dict[str, Any], json.loads(os.environ.get(TWIN, "{}")).get("state") or {})

    @contextmanager
    def simulation(self) -> Iterator[D]:
        """For a test: connects to the simulator, so that the tools' functions can be called directly."""
        self._device = self._make_device(simulate=True, lock_name=None)
        self._device.open()
        try:
            yield self.device
        finally:
            self._device.close()

    def run(self, arguments: Sequence[str] | None = None) -> NoReturn:
        """Serves MCP on stdin and stdout, and exits when the device is at rest. It needs the main thread."""
        self._parse(arguments)
        with _exit_on_mistake():
            manifest = self._manifest()
        if self.options.describe:
            print(json.dumps(manifest.description(), indent=2))
            sys.exit(0)
        if os.isatty(0):
            log("waiting for an MCP client on stdin; see --help")
        if self._simulator or self._is_simulated:
            offer_twin(["--simulate"] if arguments is None and "--simulate" not in sys.argv else [])
        stdio, lock_name = Stdio(), self.address or self._key
        if manifest.is_simulated:
            log("simulated: no real device will move")
            lock_name = os.environ.get("FLEET_SIMULATED_DEVICE", "")
        self._device = self._make_device(self.options.simulate, lock_name or None)
        stops = [tool for tool in manifest.tools.values() if tool.stop_arguments is not None]
        rest = next((tool for tool in stops if tool is not self._halt), stops[0])
        bound = (
            rest.bind_stop(rest.stop_arguments or {}),
            (self._halt or rest).bind_stop(rest.stop_arguments or {}),
        )
        process = Process(manifest, stdio, self._device, bound, self._read_state, self._rest_timeout)
        with _exit_on_mistake():
            process.run(self._server)

    def _add(self, kind: Kind, function: F, **settings: Any) -> F:
        name = getattr(function, "__name__", "").removeprefix(self._prefix)
        description = " ".join((inspect.getdoc(function) or "").split())
        self._tools.append(Tool(self._prefix + name, kind, function, description, **settings))
        return function

    def _parse(self, arguments: Sequence[str] | None) -> None:
        parser = self.parser
        parser.description = f"{self._profile['description']} Serves MCP on stdin and stdout.".replace(
            "%", "%%"
        )
        parser.add_argument("--simulate", action="store_true", help="drive a simulator instead of the device")
        parser.add_argument(
            "--describe", action="store_true", help="print the metadata and tools as JSON, and exit"
        )
        # A robot may have declared this flag itself.
        with suppress(argparse.ArgumentError):
            parser.add_argument(
                "--address", default=self.address, help="the device's address, which names its lock"
            )
        self.options = parser.parse_args(arguments)
        # A twin never drives the device, whatever its flags are.
        self.options.simulate |= TWIN in os.environ
        self.address = str(self.options.address or "")
        if self.options.simulate and not (self._simulator or self._is_simulated):
            parser.error("this robot has no simulator; give Robot a simulator=, or leave out --simulate")

    def _manifest(self) -> Manifest:
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,31}", self._key):
            raise UsageError(
                f"the name {self._key!r} must be 1 to 32 letters, digits, - and _, with a letter first"
            )
        for key in self._profile.keys() - set(PROFILE_KEYS):
            raise UsageError(f"Robot has no setting {key}; see help(fleet_kit.Robot)")
        if not 1 <= self._rest_timeout <= 250:
            raise UsageError("rest_timeout must be from 1 to 250 seconds")
        tools: dict[str, Tool] = {}
        for tool in self._find_adopted() + self._tools:
            if tool.name in tools or not re.fullmatch(r"[\w./-]*[^_]", tool.name):
                raise UsageError(
                    f"{tool.name} cannot name this tool; give each tool a def with a name of its own"
                )
            if inspect.iscoroutinefunction(tool.check):
                raise UsageError(f"the check of {tool.name} is async; make it a plain function")
            tool.validate()
            tools[tool.name] = tool
        if all(tool.stop_arguments is None for tool in tools.values()):
            raise UsageError("this robot has no stop; put @robot.stop on the function that brings it to rest")
        stops = [tool for tool in tools.values() if tool.stop_arguments is not None]
        if self._halt is not None and self._halt is not stops[0]:
            # A mission is halted with the stop that is listed last.
            tools[self._halt.name] = tools.pop(self._halt.name)
        if inspect.iscoroutinefunction(self._connect) or inspect.iscoroutinefunction(self._simulator):
            raise UsageError("connect and simulator must be plain functions, not async ones")
        return Manifest(
            self._key,
            self._profile,
            tools,
            is_simulated=self._is_simulated or self.options.simulate,
            is_adopted=self._server is not None,
            has_connection=self._connect is not None,
            # An action may hold the stop up, and the state then has its own time to show rest.
            time_to_rest=stop_timeout() + 2 * self._rest_timeout,
        )

    def _make_device(self, simulate: bool, lock_name: str | None) -> Device:
        stand_in = self._simulator() if simulate and self._simulator else None
        if isinstance(stand_in, str):
            self.address = self.options.address = stand_in
            stand_in = None
        elif stand_in is not None:
            # A twin is started with its robot's flags, and must not learn the real address from them.
            self.address = self.options.address = ""
        elif simulate and stand_in is None and not self._is_simulated:
            # Going on would drive the real device.
            with _exit_on_mistake():
                raise UsageError("the simulator must return its address, or a stand-in for the device")

        def connect() -> object:
            return self._connect(self.address) if stand_in is None and self._connect else stand_in

        return Device(self._key, connect, lock_name, is_watched=bool(self._connect or self._read_state))


@contextmanager
def _exit_on_mistake() -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
