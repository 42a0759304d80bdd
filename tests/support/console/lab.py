"""A site with a base that drives to its places, and a rover whose moves need approval."""

import re

from harness import simulator

LAB = {
    "base": simulator("ros2", "--sim-nav-speed", "300"),
    "rover": simulator("tumbller") | {"require_approval": ["tumbller_move"]},
    "site": {"command": "site-mcp", "args": ["--db", "site.db", "--example"]},
}


def held(fleet) -> list[str]:
    return [robot["name"] for robot in fleet.status()["robots"] if robot["estop"]]


def waiting(fleet) -> list[str]:
    """The ids of the requests for approval."""
    return re.findall(r'"id": ?"(.*?)"', fleet.run("approvals", "--json"))
