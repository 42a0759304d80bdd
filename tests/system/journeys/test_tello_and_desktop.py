"""Someone with a Tello and Claude Desktop follows docs/tello.md.

The drone is its simulator in another process, and the app is an SDK's client on stdio.
"""

import json
import socket

import pytest

from access.web import free_port
from manual import Reader, blocks
from puppeteer import Connection, text_of

REAL_DRONE = "--host, 192.168.10.1"


def free_udp_ports() -> list[str]:
    with socket.socket(type=socket.SOCK_DGRAM) as first, socket.socket(type=socket.SOCK_DGRAM) as second:
        for it in (first, second):
            it.bind(("127.0.0.1", 0))
        return [str(it.getsockname()[1]) for it in (first, second)]


@pytest.fixture
def owner(tmp_path):
    """Their drone is switched on."""
    with Reader(tmp_path / "my home", {":8000": f":{free_port()}"}) as owner:
        state, video = free_udp_ports()
        ports = ["--state-port", state, "--video-port", video]
        address = owner.launch("tello-mcp", "sim", "--port", "0", "--sim-speed", "2", *ports)
        owner.swaps[REAL_DRONE] = ", ".join(["--host", f'"{address}"', *ports])
        yield owner


@pytest.mark.parametrize("client", ["npm-sdk", "py-mcp2"])
def test_a_model_flies_the_drone_and_its_owner_stops_it(owner, connect):
    *setting_up, printing_settings = blocks("tello.md", "With Claude Desktop")
    owner.follow(*setting_up)
    settings, _ = json.JSONDecoder().raw_decode(owner.follow(printing_settings))
    server = owner.as_an_app_starts(settings["mcpServers"]["fleet"])
    model = connect(server)

    def is_flying() -> bool:
        return model.call("tello_get_status")["structuredContent"]["is_flying"]

    def refusal(tool: str, **arguments) -> str:
        result = model.begin(tool, **arguments).wait()
        assert result["isError"], result
        return text_of(result)

    # "Take off, turn around, take a photo, and land."
    model.call("tello_takeoff")
    model.call("tello_rotate", direction="clockwise", degrees=180)
    assert model.call("tello_get_photo")["content"][0]["mimeType"] == "image/jpeg"
    model.call("tello_land")
    assert not is_flying()

    # The limits of fleet.yaml hold.
    model.call("tello_takeoff")
    assert "ceiling is 150 cm" in refusal("tello_move", direction="up", distance=100)
    assert "radius is 100 cm" in refusal("tello_move", direction="forward", distance=200)

    # The drone hovers on when the app is closed.
    closed_app = Connection(model.puppet, server)
    closed_app.call("tello_rotate", direction="clockwise", degrees=10)
    closed_app.close()
    assert is_flying()

    # The e-stop works from any folder, and only the owner can end it.
    assert owner.type("(cd / && fleet estop)")[0] == 0
    assert not is_flying()
    assert "fleet resume" in refusal("tello_takeoff")
    assert "admin" in refusal("fleet_resume")
    assert owner.type("(cd / && fleet resume)")[0] == 0
    model.call("tello_set_speed", speed=50)

    # The app outlasts the fleet, and is told why nothing happens.
    owner.run("down")
    assert "not sent" in refusal("tello_takeoff")
