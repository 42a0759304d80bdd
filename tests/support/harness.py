"""A fleet of the real executables, on a free port and in a folder of its own."""

import json
import os
import signal
import subprocess
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import yaml

from peers import ROOT

EXECUTABLES = Path(os.environ.get("FLEET_BIN", ROOT / "target" / "debug")).resolve()
# Only a failing test waits this long.
PATIENCE = 30
# Every child inherits XDG_* variables, so this one finds a fleet's processes even when orphaned.
MARK = "XDG_FLEET_TEST"


def wait_until(condition, what: str):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.02)
    return value


def base_environment() -> dict[str, str]:
    """Leaves out the developer's tokens, device addresses and HTTP proxies."""
    kept = {name: os.environ[name] for name in ("PATH", "HOME", "LANG", "TMPDIR") if name in os.environ}
    return kept | {"FASTMCP_CHECK_FOR_UPDATES": "off"}


class Fleet:
    def __init__(self, folder: Path, environment: dict[str, str]):
        self.folder = folder
        self.environment = base_environment() | environment
        self.environment |= {"XDG_STATE_HOME": str(folder / "state"), MARK: uuid.uuid4().hex}
        # A command that runs `fleet` on another test host.
        self.wrapper: list[str] = []
        self.executables = EXECUTABLES

    def configure(self, config: dict):
        (self.folder / "fleet.yaml").write_text(yaml.safe_dump(config))

    def attempt(self, *arguments: str) -> subprocess.CompletedProcess:
        return subprocess.run(
            [*self.wrapper, self.executables / "fleet", *arguments],
            cwd=self.folder,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=3 * PATIENCE,
        )

    def spawn(self, *arguments: str) -> subprocess.Popen:
        command, nowhere = [*self.wrapper, self.executables / "fleet", *arguments], subprocess.DEVNULL
        return subprocess.Popen(command, cwd=self.folder, env=self.environment, stdin=nowhere, stdout=nowhere)

    def run(self, *arguments: str, check=True) -> str:
        done = self.attempt(*arguments)
        assert done.returncode == 0 or not check, f"fleet {arguments}: {done.stdout}{done.stderr}"
        return done.stdout

    def up(self, *arguments: str, port=0):
        self.run("up", "--detach", "--port", str(port), *arguments)
        assert {robot["state"] for robot in self.status()["robots"]} == {"ready"}

    def add_key(self, name: str, role="operator", *scope: str) -> str:
        return self.run("key", "add", name, "--role", role, *scope).strip()

    def callers_of(self, tool: str) -> list[tuple[str, str]]:
        """The caller and role of each successful call, once the audit log has one."""

        def recorded():
            lines = map(json.loads, self.run("audit", "--json").splitlines())
            return [(it["caller"], it["role"]) for it in lines if (it["tool"], it["outcome"]) == (tool, "ok")]

        return wait_until(recorded, f"{tool} is recorded")

    def kill_proxy(self):
        proxy = self.status()["proxy"]["pid"]
        os.kill(proxy, signal.SIGKILL)
        wait_until(lambda: self.status()["proxy"]["pid"] not in (proxy, None), "the proxy is replaced")

    def status(self) -> dict:
        return json.loads(self.run("status", "--json"))

    def robot(self, name: str) -> dict:
        return next(robot for robot in self.status()["robots"] if robot["name"] == name)

    def url(self, name: str) -> str:
        return f"{self.status()['url']}/{name}/mcp"

    def log(self, name: str) -> str:
        return self.run("logs", name, "-n", "10000")

    @contextmanager
    def logging(self, name: str, text: str):
        """Waits, on the way out, until the robot has logged `text` once more than before."""
        before = self.log(name).count(text)
        yield
        wait_until(lambda: self.log(name).count(text) > before, f"{name} logs {text!r}")

    def processes(self) -> set[psutil.Process]:
        mark = self.environment[MARK]
        everything = psutil.process_iter(["environ"])
        return {process for process in everything if (process.info["environ"] or {}).get(MARK) == mark}

    def kill(self):
        # Again and again, since a supervisor may start a process between the search and its own end.
        while processes := self.processes():
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.kill()

    def down(self):
        self.run("down")
        wait_until(lambda: not self.processes(), "no process is left")


@contextmanager
def configured(folder: Path, config: dict, **environment: str):
    """Yields a fleet that is not up yet. pytest shows its logs if a test fails."""
    folder.mkdir(exist_ok=True)
    fleet = Fleet(folder, environment)
    fleet.configure(config)
    try:
        yield fleet
    finally:
        fleet.run("down", check=False)
        print(fleet.run("logs", check=False))
        fleet.kill()


@contextmanager
def running(folder: Path, robots: dict, **environment: str):
    """Yields the fleet once every robot is ready."""
    with configured(folder, {"robots": robots}, **environment) as fleet:
        fleet.up()
        yield fleet


def simulator(kind: str, *arguments: str) -> dict:
    return {"command": f"{kind}-mcp", "args": ["--simulate", *arguments]}
