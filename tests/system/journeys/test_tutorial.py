"""The tutorial and the README's first screen, command by command. Only the port is changed."""

import json
import re

import pytest

from access.web import free_port, tool_names
from manual import Reader, blocks
from peers import ROOT


@pytest.fixture
def reader(tmp_path):
    with Reader(tmp_path, {":8000": f":{free_port()}"}) as reader:
        yield reader


def test_the_tutorial_runs_as_printed(reader, connect):
    *steps, ending = blocks("tutorial.md")
    reader.follow(*steps)

    # The client of step 6 has the tools that the tutorial names, although the fleet has a key by now.
    settings = json.loads((reader.folder / ".mcp.json").read_text())
    model = connect(reader.as_an_app_starts(settings["mcpServers"]["fleet"]))
    tools = {tool["name"] for tool in model.request("tools/list")["tools"]}
    assert {"fleet_go_to", "base_get_photo", "fleet_estop"} <= tools
    assert "fleet_resume" not in tools
    assert model.call("base_get_photo")["content"][0]["type"] == "image"

    reader.follow(ending)


def test_the_readmes_calls_give_the_answers_that_it_shows(reader):
    _, handing_over, calls, *_ = blocks("../README.md")
    # `scripts/run` starts the same fleet.
    reader.save("fleet.yaml", (ROOT / "fleet.yaml").read_text())
    reader.run("up", "--detach")
    reader.await_devices()

    url = reader.swapped(re.search(r"http://\S+", handing_over.text)[0])
    assert {"fleet_go_to", "base_get_photo", "tello_takeoff", "tello_move"} <= tool_names(url, None)
    reader.follow(calls)
    assert (reader.folder / "kitchen.jpg").read_bytes().startswith(b"\xff\xd8")


def test_the_readmes_table_has_every_page():
    table = (ROOT / "README.md").read_text().partition("\n## Manual\n")[2]
    pages = {page.name for page in (ROOT / "docs").glob("*.md")}
    assert set(re.findall(r"\(docs/([\w-]+\.md)\)", table)) == pages
