"""Where the third-party programs are. A test that needs a missing one is skipped by name."""

import os
import shutil
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
CACHE = ROOT / ".cache" / "peers"
PYTHON_KIT = ROOT / "robot-servers" / "kit-python"


def installed(name: str) -> Path:
    """The folder that `tests/support/install NAME` fills."""
    if not (CACHE / name / "installed").exists():
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up(f"{name} is not installed; run tests/support/install {name}")
    return CACHE / name


def python(environment: str, script: str) -> list[str]:
    return [str(installed(environment) / "bin" / "python"), str(HERE / script)]


def node(script: str) -> list[str]:
    # Node.js looks for packages only in the folders above a script, so a copy of it runs.
    copy = installed("npm") / script
    copy.parent.mkdir(exist_ok=True)
    for source in (HERE / script).parent.glob("*.js"):
        target = copy.with_name(source.name)
        if not target.exists() or target.read_bytes() != source.read_bytes():
            shutil.copy(source, target)
    return ["node", str(copy)]


# Each maps a name to a function that gives the command, so that only a peer in use must be there.
NEW_CLIENTS = {
    "py-mcp2": lambda: [*python("mcp2", "clients/python_mcp2.py"), "auto"],
    "py-fastmcp": lambda: python("mcp2", "clients/python_fastmcp.py"),
    "npm-client-auto": lambda: [*node("clients/node_client.js"), "auto"],
}
OLD_CLIENTS = {
    "py-mcp2-legacy": lambda: [*python("mcp2", "clients/python_mcp2.py"), "legacy"],
    "py-mcp1": lambda: python("mcp1", "clients/python_mcp1.py"),
    "npm-sdk": lambda: node("clients/node_sdk.js"),
    "npm-client": lambda: node("clients/node_client.js"),
}
CLIENTS = NEW_CLIENTS | OLD_CLIENTS
# These puppets can also present a token, sign in by OAuth, and launch a server on stdio.
sdk_clients = pytest.mark.parametrize("client", ["py-mcp2", "py-mcp1", "npm-client-auto", "npm-sdk"])

NEW_CHILDREN = {
    "py-mcp2": lambda: python("mcp2", "children/python_mcp2.py"),
    "npm-server": lambda: node("children/node_server.js"),
}
OLD_CHILDREN = {
    "py-mcp1": lambda: python("mcp1", "children/python_mcp1.py"),
    "npm-sdk": lambda: node("children/node_sdk.js"),
}
# This release dies of the protocol probe. It cannot page, elicit or survive a cancellation.
EARLY_CHILDREN = {"py-mcp1-early": lambda: python("mcp1-early", "children/python_mcp1.py")}
CHILDREN = NEW_CHILDREN | OLD_CHILDREN | EARLY_CHILDREN
