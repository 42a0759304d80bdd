"""Snapshots of what users depend on: help texts, tool schemas, and the shapes of JSON output.

`UPDATE_SNAPSHOTS=1` rewrites the files in snapshots/, unless that takes away what they promise.
The schema of fleet.yaml is pinned as docs/fleet.schema.json, by tests/e2e/shipped.rs.
"""

import difflib
import json
import os
import re
import subprocess
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml

from access.web import call, fetch, rpc
from catalog.workspace import workspace_in
from chain.files import data_uri, registration
from harness import EXECUTABLES, PATIENCE, Fleet, base_environment, configured, simulator, wait_until
from hosts.lab import Lab
from snapshots import losses
from stored import STORED
from topics.gateway import Key, gateway_of
from topics.peer import GATEWAY

SERVERS = {
    "tello": simulator("tello", "--allow-motor-cut"),
    "tumbller": simulator("tumbller", "--sim-camera"),
    "fakerover": simulator("fakerover"),
    "site": {"command": "site-mcp", "args": ["--db", "site.db"]},
    "ros2": simulator("ros2"),
}
SCHEMA = ("inputSchema", "annotations", "_meta")
# Null until a device is first heard, which may be before a command or after it.
READINGS = (".battery", ".device_age_seconds")
TYPES = {bool: "boolean", int: "number", float: "number", str: "string", type(None): "null"}


def compare(name: str, text: str):
    file = Path(__file__).parent / "snapshots" / name
    before = file.read_text(encoding="utf-8") if file.exists() else ""
    assert losses(name, before, text) == [], "users may depend on these"
    if os.environ.get("UPDATE_SNAPSHOTS") == "1":
        file.write_text(text, encoding="utf-8")
    elif text != before:
        diff = difflib.unified_diff(before.splitlines(), text.splitlines(), name, "now", lineterm="")
        advice = "If docs/compatibility.md allows this change, run the test again with UPDATE_SNAPSHOTS=1."
        pytest.fail("\n".join([f"snapshots/{name} differs:", *diff, advice]), pytrace=False)


def help_of(program: str, *verbs: str) -> str:
    """With that of each verb below it."""
    command = [EXECUTABLES / program, *verbs, "--help"]
    text = subprocess.check_output(command, env=base_environment(), encoding="utf-8", timeout=PATIENCE)
    listed = text.partition("\nCommands:\n")[2].partition("\n\n")[0]
    below = [verb for verb in re.findall(r"^  (\S+)", listed, re.MULTILINE) if verb != "help"]
    lines = [line.rstrip() for line in text.splitlines() if line.strip()]
    own = "\n".join([f"$ {' '.join([program, *verbs])} --help", *lines, ""])
    return "\n".join([own, *(help_of(program, *verbs, verb) for verb in below)])


def test_the_help_of_fleet():
    compare("help-fleet.txt", help_of("fleet"))


def test_the_help_of_the_servers():
    compare("help-servers.txt", "\n".join(help_of(server["command"]) for server in SERVERS.values()))


@pytest.fixture(scope="module")
def tools(tmp_path_factory) -> dict[str, list[dict]]:
    """What an admin is offered by each server."""
    with configured(tmp_path_factory.mktemp("tools"), {"robots": SERVERS}) as fleet:
        admin = Key("root", fleet.add_key("root", "admin"))
        fleet.up()
        answers = {name: rpc(fleet.url(name), admin.token).json() for name in [*SERVERS, "fleet"]}
        with gateway_of(fleet) as gateway:
            answers["gateway"] = gateway.join(admin).ask(GATEWAY, "tools/list")["payload"]
    return {name: answer["result"]["tools"] for name, answer in answers.items()}


@pytest.mark.parametrize(
    ("group", "servers"),
    [
        ("robots", ["tello", "tumbller", "fakerover", "ros2"]),
        ("site", ["site"]),
        ("fleet", ["fleet", "gateway"]),
    ],
)
def test_tool_schemas(tools, group, servers):
    listed = {server: {tool.pop("name"): tool for tool in tools[server]} for server in servers}
    compare(f"tools-{group}.yaml", yaml.safe_dump(listed, default_flow_style=None, width=110))


def types_in(value, path: str, found: dict[str, set[str]]):
    if isinstance(value, dict) and value:
        for key, member in value.items():
            types_in(member, f"{path}.{key}", found)
    elif isinstance(value, list):
        found.setdefault(f"{path}[]", set())
        for item in value:
            types_in(item, f"{path}[]", found)
    else:
        found[path].add(TYPES.get(type(value), "object"))
        if path.endswith(READINGS):
            found[path] |= {"null", "number"}


class Shapes:
    """The keys of each output, with every type that they were seen to have."""

    def __init__(self):
        self.outputs = defaultdict(lambda: defaultdict(set))

    def note(self, title: str, value, free: tuple[str, ...] = ()):
        """What lies under a key in `free` varies with the robot or the call, and is left out."""

        def own(it):
            if isinstance(it, dict):
                return {key: type(v)() if key in free else own(v) for key, v in it.items()}
            return list(map(own, it)) if isinstance(it, list) else it

        types_in(own(value), "", self.outputs[title])

    def of(self, user, verb: str, *arguments: str, free: tuple[str, ...] = (), **options):
        """Runs a command with --json, and gives its last line."""
        printed = user.run(*verb.split(), *arguments, "--json", **options)
        lines = [json.loads(line) for line in printed.splitlines()]
        for line in lines:
            self.note(f"fleet {verb} --json", line, free)
        return lines[-1]

    def __str__(self):
        text = ""
        for title, found in sorted(self.outputs.items()):
            text += f"{title}\n"
            for path, types in sorted(found.items()):
                if types or not any(other != path and other.startswith(path) for other in found):
                    text += f"  {path}: {' | '.join(sorted(types)) or 'empty here'}\n"
        return text


def chat(fleet, *typed: str) -> list[dict]:
    command, lines = [EXECUTABLES / "fleet", "chat", "fleet", "--json"], "\n".join([*typed, ""]).encode()
    said = subprocess.check_output(
        command, cwd=fleet.folder, env=fleet.environment, input=lines, timeout=PATIENCE
    )
    return list(map(json.loads, said.splitlines()))


def test_the_shapes_of_a_running_fleet(tmp_path):
    rover = simulator("fakerover") | {"require_approval": ["fakerover_get_temperature_humidity"]}
    service = {"command": "fakerover-mcp", "args": ["sim", "--port", "0"]}
    config = {"robots": {"rover": rover, "spare": simulator("fakerover")}, "services": {"sim": service}}
    shapes = Shapes()
    with configured(tmp_path, config) as fleet, ThreadPoolExecutor() as pool:
        shapes.of(fleet, "check")
        limits = ["--robots", "rover", "--tools", "*", "--topics", "*", "--rate", "50/s"]
        token = shapes.of(fleet, "key add", "ada", "--role", "operator", *limits)["token"]
        shapes.of(fleet, "key add", "vic", "--role", "viewer")
        shapes.of(fleet, "key list")
        shapes.of(fleet, "key revoke", "vic")
        url = shapes.of(fleet, "up", "--detach", "--port", "0")["url"]
        shapes.of(fleet, "tools", free=SCHEMA)
        shapes.of(fleet, "tools --format openai", "rover", free=("parameters", "names"))
        shapes.of(fleet, "call", "rover", "fakerover_is_online", free=("structuredContent", "_meta"))
        shapes.of(fleet, "console", "--print")
        for verb in ("approve", "deny"):
            asked = pool.submit(call, fleet.url("rover"), token, *rover["require_approval"])
            [waiting] = wait_until(lambda: shapes.of(fleet, "approvals")["approvals"], "a call waits")
            shapes.of(fleet, verb, waiting["id"])
            asked.result()
        with gateway_of(fleet) as gateway:
            ada = gateway.join(Key("ada", token), "fleet")
            ada.chat("hello")
            ada.settle()
            lines = chat(fleet, "/who", "/tools rover", "/call rover fakerover_is_online")
        for line in lines:
            shapes.note("fleet chat --json", line, free=(*SCHEMA, "structuredContent"))
        call(fleet.url("fleet"), token, "fleet_claim_robot", robot="rover")
        shapes.note("GET /", fetch(f"{url}/", token=token).json())
        shapes.note("GET /fleet", fetch(f"{url}/fleet", token=token).json())
        shapes.of(fleet, "estop", "rover")
        wait_until(lambda: fetch(f"{url}/fleet", token=token).json()["robots"][0]["estop_report"], "it rests")
        shapes.note("GET /fleet", fetch(f"{url}/fleet", token=token).json())
        shapes.of(fleet, "resume")
        for verb in ("restart", "stop"):
            shapes.of(fleet, verb, "spare")
        shapes.of(fleet, "status")
        shapes.of(fleet, "status", "--check", check=False)
        shapes.of(fleet, "start", "spare")
        robots = {"rover": rover | {"args": ["--simulate", "--sim-seed", "1"]}, "new": simulator("fakerover")}
        fleet.configure(config | {"robots": robots})
        shapes.of(fleet, "reload")
        shapes.of(fleet, "down")
        shapes.of(fleet, "logs")
        shapes.of(fleet, "audit", free=("arguments",))
        for line in (tmp_path / ".fleet/audit/calls.jsonl").read_text().splitlines():
            shapes.note("a line of .fleet/audit/calls.jsonl", json.loads(line), free=("arguments",))
    compare("json-fleet.txt", str(shapes))


def test_the_shapes_of_missions_and_of_running_a_lab(tmp_path):
    shapes, mission = Shapes(), STORED / "2/mission.yaml"
    free = ("arguments", "result", "state", "warnings", "notes")
    with configured(tmp_path, {"robots": {"drone": simulator("tello", "--sim-speed", "20")}}) as fleet:
        (tmp_path / "limits.yaml").write_text("tello_move: {distance: {maximum: 50}}")
        bounds = ["--expires", "2h", "--hours", "Tue 14:00-16:00", "--max-claim", "10m", "--resources", "*"]
        shapes.of(fleet, "key add", "ada", "--role", "operator", *bounds, "--limits", "limits.yaml")
        shapes.of(fleet, "key edit", "ada", "--robots", "drone:viewer")
        shapes.of(fleet, "key list")
        fleet.up()
        for verb in ("check", "rehearse", "run"):
            ran = shapes.of(fleet, f"mission {verb}", str(mission), free=free)
        shapes.of(fleet, "mission show", ran["id"], "--photos", "photos", free=free)
        shapes.of(fleet, "mission list", free=free)
        (tmp_path / "wrong.yaml").write_text("steps: [{robot: drone, tool: tello_swim}]")
        shapes.of(fleet, "mission check", "wrong.yaml", check=False)
        (tmp_path / "long.yaml").write_text("steps: [{robot: drone, tool: tello_get_status}, {wait: 10m}]")
        with fleet.spawn("mission", "run", "long.yaml", "--id", "long"):
            wait_until(lambda: fleet.attempt("mission", "show", "long").stdout, "it runs")
            shapes.of(fleet, "mission cancel", "long", free=free)
        shapes.of(fleet, "audit --summary")
        shapes.of(fleet, "backup", "lab.backup")
        fleet.down()
        shapes.of(fleet, "restore", "lab.backup", "--force")
        fleet.configure({"robots": {"arm": {"command": "no-such-program"}}})
        shapes.of(fleet, "doctor", check=False)
    compare("json-lab.txt", str(shapes))


def test_the_shapes_of_the_host_commands(tmp_path):
    shapes = Shapes()
    with Lab(tmp_path, "30s") as lab:
        host = lab.computer("pi", {"robots": {"rover": simulator("fakerover")}})
        shapes.of(host, "join", shapes.of(lab.hub, "host add", "pi")["token"])
        lab.token("spare")
        lab.hub.start()
        host.start()
        lab.await_ready("rover")
        shapes.of(lab.hub, "host list")
        shapes.of(host, "leave")
        shapes.of(lab.hub, "host revoke", "pi")
    compare("json-hosts.txt", str(shapes))


def test_the_shape_of_a_verification(tmp_path):
    shapes = Shapes()
    done = Fleet(tmp_path, {}).attempt("verify", "--json", "--", EXECUTABLES / "fakerover-mcp", "--simulate")
    shapes.note("fleet verify --json", json.loads(done.stdout))
    compare("json-verify.txt", str(shapes))


def test_the_shapes_of_the_chain_commands(user, chain):
    shapes = Shapes()
    user.configure(user.config)
    shapes.of(user, "wallet show", "--balance")
    shapes.of(user, "register", "rover", "--dry-run")
    shapes.of(user, "register", "rover")
    chain.set_key(chain.owner, 0, "robot_type", "outdated")
    shapes.of(user, "register", "rover")
    terms = {"min_bid_price": "50", "accepted_currencies": "usd", "task_categories": "env_sensing"}
    chain.mint_robot(data_uri(registration("Bidder")), **terms)
    chain.mint_robot(data_uri(b"unreadable"))
    shapes.of(user, "discover")
    del user.environment["SIGNER_PVT_KEY"]
    shapes.of(user, "wallet new")
    compare("json-chain.txt", str(shapes))


def test_the_shapes_of_the_catalog_commands(tmp_path):
    shapes = Shapes()
    with workspace_in(tmp_path) as workspace:
        workspace.forbid_installers()
        workspace.write("packages/empty-mcp/README", "")
        workspace.declare(
            {"name": "arm", "command": "overruled"},
            {"name": "arm", "command": "arm-mcp", "args": ["-v"], "env": {"A": "1"}, "allowed_tools": ["a"]},
            {"name": "far", "url": "http://127.0.0.1:1/mcp", "headers": {"A": "1"}, "moves": False},
            {"name": "failing", "package": "cargo:gripper-mcp@0.3.1"},
        )
        for verb in ("scan", "build"):
            shapes.of(workspace.fleet, f"catalog {verb}", free=("env", "headers"))
    compare("json-catalog.txt", str(shapes))
