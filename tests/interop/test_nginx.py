"""A real nginx in front of the fleet, with its default buffering."""

from contextlib import contextmanager

import pytest

from access.oauth import browser_with
from access.web import rpc
from harness import configured, running, simulator
from nginx import running_nginx
from peers import CHILDREN, sdk_clients
from puppeteer import text_of

PUBLIC_HOST = "proxy_set_header Host robots.example;"
FORWARDED_FOR = "proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;"


@contextmanager
def nginx_before(fleet, *directives: str):
    location = "\n".join(["location / {", f"proxy_pass {fleet.status()['url']};", *directives, "}"])
    with running_nginx(fleet.folder / "nginx", location) as port:
        yield f"http://127.0.0.1:{port}"


@sdk_clients
@pytest.mark.parametrize("version", ["1.0", "1.1"])
def test_progress_arrives_while_the_call_is_open(tmp_path, connect, version):
    robots = {"child": {"command": CHILDREN["npm-sdk"]()}}
    with configured(tmp_path, {"robots": robots, "public_url": "https://robots.example"}) as fleet:
        key = fleet.add_key("ann")
        fleet.up()
        with nginx_before(fleet, PUBLIC_HOST, FORWARDED_FOR, f"proxy_http_version {version};") as front:
            assert rpc(f"{front}/child/mcp", None).status == 401
            user = connect(f"{front}/child/mcp", token=key)
            hold = user.begin("hold", total=10)
            assert user.hear("progress", 2) == [[1, 10], [2, 10]]
            user.call("release")
            assert text_of(hold.wait()) == "done"
            user.close()


@pytest.mark.parametrize("client", ["py-mcp2", "npm-sdk"])
def test_oauth_works_at_the_public_url(tmp_path, connect):
    config = {"robots": {"rover": simulator("fakerover")}, "oauth": {"enabled": True}}
    with configured(tmp_path, config) as fleet:
        key = fleet.add_key("ann")
        fleet.up()
        with nginx_before(fleet, FORWARDED_FOR) as front:
            fleet.configure(config | {"public_url": front})
            fleet.run("reload")
            user = connect(f"{front}/rover/mcp", browser=browser_with(key))
            assert user.call("fakerover_is_online")["structuredContent"] == {"online": True}
            user.close()


@pytest.mark.parametrize("directive", [PUBLIC_HOST, FORWARDED_FOR], ids=["host", "forwarded-for"])
def test_a_fleet_without_a_credential_refuses_what_is_forwarded(tmp_path, directive):
    with (
        running(tmp_path, {"rover": simulator("fakerover")}) as fleet,
        nginx_before(fleet, directive) as front,
    ):
        assert rpc(fleet.url("rover"), None).status == 200
        assert rpc(f"{front}/rover/mcp", None).status == 403
