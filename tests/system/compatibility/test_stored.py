"""What an earlier release stored opens whole, and what a later one stored is refused and left alone.

The samples in stored/ are NEVER regenerated; see stored/README.md. If a test here fails, fix the product.
"""

import json
import os
import shlex
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from access.oauth import App, granted
from access.web import call, fetch, tool_names
from catalog.broker import Broker
from catalog.workspace import OUTPUT, TALLY, calls_in, tally, workspace_in
from chain.files import data_uri, raw_cid, registration
from harness import PATIENCE, configured, simulator, wait_until
from puppeteer import text_of
from site_maps.served import GIF, alone, attempt, run
from stored import LATER, STORED, assert_refused, covers, edit
from topics.gateway import Key, gateway_of
from topics.peer import texts

SAMPLES = STORED / "1"
TOKENS = json.loads((SAMPLES / "tokens.json").read_text())
RECORD = "config/mcp-servers/gripper/installed.json"


def lines_of(text: str) -> list[dict]:
    return list(map(json.loads, text.splitlines()))


@pytest.fixture
def fleet(tmp_path):
    """The fleet that wrote the samples. It is not up yet."""
    shutil.copytree(SAMPLES / "state", tmp_path / ".fleet")
    arm = tally(env={"LEDGER": str(tmp_path / "ledger")})
    robots = {"rover": simulator("fakerover"), "spare": simulator("fakerover"), "arm": arm}
    config = {"robots": robots, "oauth": {"enabled": True}}
    with configured(tmp_path, config) as fleet:
        fleet.state, fleet.config = tmp_path / ".fleet", config
        yield fleet


@pytest.fixture
def workspace(tmp_path):
    with workspace_in(tmp_path) as workspace:
        for sample in (SAMPLES / "workspace").rglob("*.*"):
            text = sample.read_text().replace("@FOLDER@", str(tmp_path))
            workspace.write(sample.relative_to(SAMPLES / "workspace"), text)
        [server] = workspace.written()["servers"]
        script = f"#!/bin/sh\nexec {shlex.join([sys.executable, str(TALLY)])}\n"
        workspace.write(server["command"], script).chmod(0o755)
        workspace.installer_runs = workspace.forbid_installers()
        yield workspace


def test_keys_admit_within_their_limits(fleet):
    fleet.up()
    url, ada, vic = fleet.status()["url"], TOKENS["ada"], TOKENS["vic"]
    assert list(fetch(f"{url}/", token=ada).json()["robots"]) == ["rover"]
    assert tool_names(f"{url}/rover/mcp", ada) == {"fakerover_move", "fakerover_is_online"}
    assert not call(f"{url}/rover/mcp", ada, "fakerover_move", direction="left").get("isError")
    with gateway_of(fleet) as gateway:
        assert gateway.refusal(ada, "kitchen") == 403
    assert "note" not in tool_names(f"{url}/arm/mcp", vic)
    once_an_hour = [call(f"{url}/rover/mcp", vic, "fakerover_is_online") for _ in range(2)]
    assert [bool(result.get("isError")) for result in once_an_hour] == [False, True]
    assert "fleet_resume" in tool_names(f"{url}/fleet/mcp", TOKENS["root"])
    assert [fetch(f"{url}/fleet", token=token).status for token in (None, TOKENS["gone"])] == [401, 401]


def test_the_estop_holds(fleet):
    fleet.up()
    assert [robot["name"] for robot in fleet.status()["robots"] if robot["estop"]] == ["spare"]
    refused = call(fleet.url("spare"), TOKENS["root"], "fakerover_move", direction="left")
    assert refused["_meta"]["fleet/delivery"] == "not_sent"


def test_a_session_and_a_sign_in_go_on(fleet):
    tomorrow = int(time.time() + 86_400) * 1000
    edit(fleet.state / "grants.json", lambda stored: stored["grants"][0].update(expiry=tomorrow))
    fleet.up()
    headers = {"Content-Type": "application/json", "Mcp-Session-Id": TOKENS["session"]}
    ping = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "ping"})
    assert fetch(fleet.url("rover"), ping, headers, TOKENS["root"]).status == 200
    app = App(fleet.status()["url"], TOKENS["client_id"])
    assert app.consent_page().status == 200
    token = granted(app.refresh(TOKENS))["access_token"]
    assert tool_names(fleet.url("rover"), token) == {"fakerover_move", "fakerover_is_online"}


def test_the_audit_and_the_log_are_read_and_added_to(fleet):
    trails = [line for file in (SAMPLES / "state/audit").iterdir() for line in lines_of(file.read_text())]
    log = [line.split(" ", 1)[1] for line in (SAMPLES / "state/logs/rover.log").read_text().splitlines()]
    fleet.up()
    fleet.down()
    audit = lines_of(fleet.run("audit", "--json"))
    assert all(any(covers(line, old) for line in audit) for old in trails)
    shown = [f"{it['source']}: {it['text']}" for it in lines_of(fleet.run("logs", "rover", "--json"))]
    assert set(shown) >= set(log)
    assert len(audit) > len(trails) and len(shown) > len(log)


def test_spaces_and_history_are_there(fleet):
    fleet.up()
    with gateway_of(fleet) as gateway:
        ada, other = (gateway.join(Key(name, TOKENS[name]), "lab.bay") for name in ("ada", "bridge"))
        space = {"name": "The bay", "parent": "lab", "state": {"door": "open"}, "robots": ["rover"]}
        assert covers(ada.use("space_get"), space)
        assert [peer.use("space_get_permissions")["role"] for peer in (ada, other)] == ["space", "observer"]
        events = {event["type"] for event in ada.use("space_get_events")["events"]}
        assert events >= {"created", "state_changed", "robot_placed", "role_changed"}
        assert texts(gateway.history(ada, "lab.bay")) == ["between us", "good morning"]
        assert texts(gateway.history(other, "lab.bay")) == ["good morning"]


def with_mqtt(fleet, broker: Broker):
    service = {"command": "fleet", "args": ["mqtt", broker.url], "env": {"FLEET_KEY": TOKENS["bridge"]}}
    fleet.configure(fleet.config | {"services": {"mqtt": service}})


def test_an_mqtt_request_is_answered_and_not_run_again(fleet, tmp_path):
    with Broker(tmp_path / "broker") as broker:
        with_mqtt(fleet, broker)
        fleet.up()
        runtime = broker.join()
        runtime.await_tool("mcp__arm__note")
        assert text_of(runtime.call("mcp__arm__note", "once", "c1")["result"]) == "once"
        runtime.call("mcp__arm__note", "new")
    assert calls_in(tmp_path / "ledger") == ["note new"]


def test_what_a_killed_fleet_left_is_ended(fleet):
    stored = json.loads((SAMPLES / "run.json").read_text())
    with ExitStack() as started:
        environments = [os.environ, os.environ | {"FLEET_RUN": stored["mark"]}]
        robot, stray = (
            started.enter_context(subprocess.Popen(["cat"], stdin=subprocess.PIPE, env=it, process_group=0))
            for it in environments
        )
        # The sample's pids may be anyone's by now, but no process has started at tick 0.
        stored["groups"] = [group | {"started": 0} for group in stored["groups"]]
        ticks = int(Path(f"/proc/{robot.pid}/stat").read_text().split()[21])
        stored["groups"][-1] |= {"pid": robot.pid, "started": ticks}
        stored["boot"] = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        (fleet.state / "run.json").write_text(json.dumps(stored))
        fleet.up()
        assert [process.wait(PATIENCE) for process in (robot, stray)] == [-signal.SIGTERM] * 2


@pytest.fixture
def owner(user):
    """A user with the samples' wallet, identities and cache."""
    del user.environment["SIGNER_PVT_KEY"]
    shutil.copytree(SAMPLES / "state", user.folder / ".fleet")
    shutil.copytree(SAMPLES / "cache", user.folder / "cache")
    return user


def test_the_wallet_signs_for_the_same_identity(owner, chain):
    assert owner.ask("wallet", "show")["address"].lower() == chain.owner.address.lower()
    chain.mint_others(2)
    # Its name and its endpoint are not the rover's, so only the record ties the two together.
    chain.mint_robot(data_uri(registration("Another")), chain.owner)
    assert owner.ask("register", "rover")["agent_id"] == "31337:2"
    assert (chain.count(), chain.key(2, "robot_type")) == (3, "differential_drive")


def test_a_cached_file_needs_no_gateway(owner, chain):
    [cached] = (SAMPLES / "cache/fleet/ipfs").iterdir()
    chain.mint_robot(f"ipfs://{raw_cid(cached.read_bytes())}")
    assert [robot["name"] for robot in owner.ask("discover")["robots"]] == ["Cached"]


@pytest.mark.parametrize("sample", ["site.db", "site.json"])
def test_the_site_map_is_whole(tmp_path, sample):
    database = tmp_path / "site.db"
    if sample == "site.db":
        shutil.copy(SAMPLES / sample, database)
    else:
        run(database, "import", SAMPLES / sample)
    exported = json.loads((SAMPLES / "site.json").read_text())
    del exported["version"]
    assert covers(json.loads(run(database, "export")), exported)
    # Importing again adds poses and graphs to the same items, and so makes new versions of them.
    assert "0 added" in run(database, "import", SAMPLES / "tower_nav.yaml")
    for item in exported["entities"] + exported["relationships"]:
        item.pop("version", None)
        del item["updated_at"]
    assert covers(json.loads(run(database, "export")), exported), "it has forgotten what was imported"
    with alone(database) as site:
        assert site.route("lobby", "201") == ["lobby", "Lift A", "ward door", "ward", "201"]
        assert site.search("lamp")[0] == "Lamp"
        site.update("Lamp", content={"watts": 5})
        versions = site("get_entity_history", entity_id="Lamp")["versions"]
        assert [version["content"]["watts"] for version in versions] == [5, 9, 40]
        assert site.result("get_entity", entity_id="Image of Lamp")["content"][-1]["data"] == GIF
        assert site.entity("Safe")["allowed_callers"] == ["local", "ada"]


def test_the_catalog_is_served_and_not_installed_again(workspace):
    fleet = workspace.fleet
    fleet.environment["GRIP"] = "firm"
    fleet.up()
    assert tool_names(fleet.url("gripper"), None) == {"getenv"}
    assert text_of(call(fleet.url("gripper"), None, "getenv", text="GRIP")) == "firm"
    assert workspace.build()["gripper"]["status"] == "already_installed"
    assert not workspace.installer_runs.exists()


def postdate_database(file: Path) -> bytes:
    with closing(sqlite3.connect(file)) as database:
        database.execute(f"PRAGMA user_version = {LATER}")
    return file.read_bytes()


@pytest.mark.parametrize("name", ["estop.json", "signer.json", "grants.json", "run.json"])
def test_later_state_keeps_the_fleet_down(fleet, postdate, name):
    shutil.copy(SAMPLES / "run.json", fleet.state)
    before = postdate(fleet.state / name)
    done = fleet.attempt("up", "--detach", "--port", "0")
    fleet.attempt("down")
    assert_refused(done, fleet.state / name, before)


def test_later_keys_admit_nobody(fleet, postdate):
    file = fleet.state / "keys.json"
    before = postdate(file)
    assert_refused(fleet.attempt("key", "add", "new", "--role", "viewer"), file, before)
    fleet.up()
    status = fleet.status()
    assert any("keys.json" in it and "later version" in it for it in status["warnings"])
    assert {fetch(f"{status['url']}/fleet", token=it).status for it in (None, TOKENS["root"])} == {401}


def test_a_later_wallet_or_record_of_identities_is_refused(owner, chain, postdate):
    owner.configure(owner.config)
    for name, command in [("identities.json", ["register", "rover"]), ("wallet.json", ["wallet", "new"])]:
        file = owner.folder / ".fleet" / name
        before = postdate(file)
        assert_refused(owner.attempt(*command), file, before)
    assert chain.sent_by(chain.owner) == 0


def test_later_databases_are_left_alone(fleet, tmp_path):
    before = {file: postdate_database(file) for file in fleet.state.glob("*.sqlite")}
    with Broker(tmp_path / "broker") as broker:
        with_mqtt(fleet, broker)
        fleet.run("up", "--detach", "--port", "0", check=False)
        wait_until(lambda: "later version" in fleet.log("mqtt"), "the MQTT service refuses")
        with gateway_of(fleet) as gateway:
            assert gateway.refusal(TOKENS["root"], "lab.bay") == 503
        wait_until(lambda: "later version" in str(fleet.status()["warnings"]), "the status says why")
        fleet.down()
    assert {file: file.read_bytes() for file in before} == before


def test_a_later_audit_line_is_skipped_and_kept(fleet):
    file, line = fleet.state / "audit/admin.jsonl", json.dumps({"v": LATER, "caller": "future"}) + "\n"
    file.write_text(before := file.read_text() + line)
    fleet.add_key("new")
    done = fleet.attempt("audit", "--json")
    assert "later version" in done.stderr and "future" not in done.stdout
    assert file.read_text().startswith(before)


def test_a_later_site_map_is_refused(tmp_path):
    database = Path(shutil.copy(SAMPLES / "site.db", tmp_path))
    before = postdate_database(database)
    assert_refused(attempt(database), database, before)


def test_a_later_export_is_refused(tmp_path, postdate):
    file = Path(shutil.copy(SAMPLES / "site.json", tmp_path))
    before = postdate(file)
    assert_refused(attempt(tmp_path / "site.db", "import", file), file, before)


@pytest.mark.parametrize(
    ("name", "command"),
    [(OUTPUT, "check"), (OUTPUT, "catalog build"), (RECORD, "catalog build")],
    ids=["served", "built", "installed"],
)
def test_a_later_catalog_is_refused(workspace, postdate, name, command):
    file = workspace.root / name
    before = postdate(file)
    assert_refused(workspace.fleet.attempt(*command.split()), file, before)
    assert not workspace.installer_runs.exists()
