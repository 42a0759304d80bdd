"""Existing FastMCP servers and plugins, with the lines that docs/python.md adds to them."""

import json
import uuid

import pytest

from harness import running, wait_until
from kits.alone import Alone, failure_of
from kits.verify import ALL_HELD, WITH_THE_KIT, results, verify
from manual import example
from peers import installed
from puppeteer import text_of

SERVERS = {
    "mcp1": ("mcp1", "from mcp.server.fastmcp import Context, FastMCP"),
    "mcp2": ("mcp2", "from mcp.server.mcpserver import Context, MCPServer as FastMCP"),
    "fastmcp": ("mcp2", "from fastmcp import Context, FastMCP"),
}
WINCH = """
import enum, threading
import anyio
from contextlib import asynccontextmanager

motor, released = {"speed": 0}, threading.Semaphore(0)

def send(speed):
    print(f"device: {speed}")
    motor["speed"] = speed

@asynccontextmanager
async def lifespan(_):
    yield {}
    print("the lifespan has ended")

server = FastMCP("Lab Winch", lifespan=lifespan)

class Drum(enum.Enum):
    MAIN = "main"

@server.tool()
def wind(speed: int, drum: Drum = Drum.MAIN) -> str:
    send(speed)
    released.acquire()
    send(speed + 1)
    return "wound"

@server.tool()
async def wind_in_a_thread(speed: int) -> str:
    return await anyio.to_thread.run_sync(wind, speed)

@server.tool()
async def report(ctx: Context) -> int:
    await ctx.report_progress(1, 2)
    return 7

@server.tool()
def halt() -> str:
    send(0)
    return "halted"

@server.tool()
def get_status() -> str:
    released.release()
    return "released"

@server.resource("winch://manual")
def manual() -> str:
    return "Keep clear."
"""
# A plugin has this shape: its metadata, a client for its device, and its tools.
PLUGIN = {
    "core/plugin.py": """
from dataclasses import dataclass

@dataclass
class RobotMetadata:
    name: str
    description: str
    robot_type: str
    url_prefix: str = ""
    fleet_provider: str = ""
    bidding_terms: object = None
""",
    "robots/fakerover/__init__.py": """
from core.plugin import RobotMetadata

class FakeRoverPlugin:
    def metadata(self):
        return RobotMetadata("Rover 1", "A rover.", "differential_drive", "fakerover", "the lab")

    def register_tools(self, mcp):
        from .client import Client
        from .tools import register
        register(mcp, Client())
""",
    "robots/fakerover/client.py": """
import asyncio, os

class Client:
    async def drive(self, direction):
        print(f"device: {direction}")
        await asyncio.sleep(600 if direction == "forward" else 0)
        return {"status": "error" if os.path.exists("jammed") else "ok"}
""",
    "robots/fakerover/tools.py": """
from typing import Literal

def register(mcp, client):
    @mcp.tool
    async def fakerover_move(direction: Literal["forward", "left", "stop"]) -> dict:
        return await client.drive(direction)

    @mcp.tool
    async def fakerover_is_online() -> dict:
        return {"online": True}
""",
}
ADOPT = example("python.md", "python", "Robot.adopt")


def command(folder, environment: str, program: str) -> list[str]:
    (folder / "main.py").write_text(program)
    return [
        str(installed(environment) / "bin/python"),
        str(folder / "main.py"),
        "--address",
        uuid.uuid4().hex,
    ]


@pytest.mark.parametrize(
    ("kind", "action"), [*((it, "wind") for it in SERVERS), ("mcp2", "wind_in_a_thread")]
)
def test_an_adopted_server_stops_during_blocking_code_and_keeps_the_rest(tmp_path, kind, action):
    environment, imports = SERVERS[kind]
    with Alone(command(tmp_path, environment, imports + WINCH + ADOPT)) as robot:
        assert robot.greeting["capabilities"]["experimental"]["fleet/robot"]["name"] == "Lab Winch"
        tools = {tool["name"]: tool for tool in robot.ask("tools/list")["tools"]}
        assert [name for name in tools if tools[name]["annotations"]["readOnlyHint"]] == ["get_status"]
        assert tools["halt"]["_meta"]["fleet/stop"] == {}
        assert robot.ask("resources/read", uri="winch://manual")["contents"][0]["text"] == "Keep clear."
        assert robot.ok("report", _meta={"progressToken": 1})["structuredContent"] == {"result": 7}
        assert "notifications/progress" in [message.get("method") for message in robot.messages()]
        assert failure_of(robot.call("wind", speed="fast"))[0] == "not_sent"

        winding = robot.begin(action, speed=3)
        robot.await_commands("3")
        stop = robot.begin("halt")
        robot.await_commands("3", "0")
        assert failure_of(robot.result(winding))[0] == "unknown" and not robot.answer_to(stop)
        robot.notify("notifications/cancelled", requestId=winding)
        robot.ok("get_status")
        assert text_of(robot.result(stop)) == "halted"
        robot.await_commands("3", "0", "4", "0")
        assert robot.exit_status() == 0 and "the lifespan has ended" in robot.log


def test_the_manuals_plain_server_passes_once_it_is_adopted(tmp_path):
    plain = example("adding-a-robot.md", "python", "winch")
    program = plain.replace("server.run()\n", ADOPT.replace("])", "], simulated=True)"))
    motion = ["--action", "wind", '{"speed": 1}']
    assert results(verify(tmp_path, "--json", *motion, "--", *command(tmp_path, "mcp1", program))) == ALL_HELD


def test_a_plugin_runs_in_a_fleet(tmp_path):
    for path, text in PLUGIN.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
    rover = {
        "command": command(tmp_path, "mcp2", example("python.md", "python", "from_plugin")),
        "env": WITH_THE_KIT,
    }
    with running(tmp_path, {"rover": rover}) as fleet:
        assert fleet.status()["warnings"] == []
        assert json.loads(fleet.run("call", "rover", "fakerover_move", "direction=left")) == {"status": "ok"}
        with fleet.logging("rover", "device: forward"):
            driving = fleet.spawn("call", "rover", "fakerover_move", "direction=forward")
        with fleet.logging("rover", "device: stop"):
            assert json.loads(fleet.run("estop", "--json"))["robots"][0]["confirmed_by"] == "robot"
        assert wait_until(driving.poll, "the move has failed") == 3
        assert "true" in fleet.run("call", "rover", "fakerover_is_online")

        (tmp_path / "jammed").touch()
        assert json.loads(fleet.run("estop", "--json", check=False))["robots"][0]["result"] == "unconfirmed"


def test_a_stop_that_the_server_lacks_is_explained(tmp_path):
    robot = Alone(command(tmp_path, "mcp1", SERVERS["mcp1"][1] + WINCH + ADOPT.replace('"halt"', '"brake"')))
    assert robot.exit_status() == 2
    assert robot.log == [
        "error: the server has no tool named 'brake'; it has wind, wind_in_a_thread, report, halt, get_status"
    ]
