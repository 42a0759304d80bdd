"""The formats that the second release added: hosts, narrowed keys, missions and backups.

The samples in stored/ are NEVER regenerated; see stored/README.md. If a test here fails, fix the product.
"""

import io
import json
import shutil
import tarfile

import pytest

from access.web import rpc
from harness import simulator, wait_until
from hosts.lab import Lab, delivery, text
from stored import LATER, STORED, assert_refused, covers, edit

SAMPLES = STORED / "2"
TOKENS = json.loads((SAMPLES / "tokens.json").read_text())
ROBOTS = {"drone": simulator("tello"), "site": {"command": "site-mcp", "args": ["--db", "site.db"]}}


@pytest.fixture
def lab(tmp_path):
    with Lab(tmp_path, "30s") as lab:
        lab.hub.configure(lab.hub.config | {"robots": ROBOTS})
        lab.host = lab.computer("pi", {"robots": {"rover": simulator("fakerover")}})
        yield lab


@pytest.fixture
def hub(lab):
    """The hub that wrote the samples. It is not up yet."""
    shutil.copytree(SAMPLES / "state", lab.hub.folder / ".fleet")
    return lab.hub


def with_its_record(lab):
    (lab.host.folder / ".fleet").mkdir()
    shutil.copy(SAMPLES / "hub.json", lab.host.folder / ".fleet")


def with_its_token(lab):
    lab.host.run("join", TOKENS["host"])


@pytest.mark.parametrize("join", [with_its_record, with_its_token])
def test_a_host_returns_and_gets_the_estop_that_it_missed(lab, hub, join):
    hub.start()
    assert (hub.robot("rover")["host"], hub.robot("rover")["estop"]) == ("pi", True)
    join(lab)
    # The sample's port may be anyone's by now.
    edit(lab.host.folder / ".fleet/hub.json", lambda it: it.update(servers=[f"127.0.0.1:{lab.nats_port}"]))
    lab.host.start()
    lab.await_ready("rover")
    wait_until(lambda: lab.host.robot("rover")["estop"], "the host has the e-stop")
    assert delivery(lab.host.call("rover", "fakerover_move", direction="left")) == "not_sent"


def test_narrowed_keys_keep_their_bounds(hub):
    hub.start()
    pupil = TOKENS["pupil"]
    assert "50" in text(hub.call("drone", "tello_move", pupil, direction="up", distance=51))
    assert delivery(hub.call("site", "create_entity", pupil, entity_type="room", name="A")) == "not_sent"
    assert hub.call("fleet", "fleet_claim_robot", pupil, robot="drone", seconds=601)["isError"]
    assert rpc(hub.url("drone"), pupil, "resources/list").json()["result"]["resources"] == []
    keys = {it["name"]: it for it in json.loads(hub.run("key", "list", "--json"))["keys"]}
    assert keys["pupil"]["expires"] == "2099-07-01T00:00:00Z"
    assert keys["night"]["hours"] == "Tue 02:00-03:00 Europe/Helsinki"


def assert_has_the_mission(hub):
    shown = json.loads(hub.run("mission", "show", "hop", "--photos", "photos", "--json"))
    assert covers(
        shown, json.loads((SAMPLES / "mission.json").read_text().replace("@FOLDER@", str(hub.folder)))
    )
    [photo] = (hub.folder / "photos").iterdir()
    assert photo.read_bytes().startswith(b"\xff\xd8")


def test_a_mission_is_shown_with_its_photo_and_its_file_still_passes(hub):
    assert_has_the_mission(hub)
    hub.start()
    hub.run("mission", "check", str(SAMPLES / "mission.yaml"))


def test_the_backup_is_restored_whole(lab):
    lab.hub.run("restore", str(SAMPLES / "backup.tar.gz"))
    assert_has_the_mission(lab.hub)
    lab.hub.start()
    assert "Shed" in text(lab.hub.call("site", "get_entity", TOKENS["pupil"], entity_id="shed"))
    assert lab.hub.robot("rover")["estop"]
    assert lab.hub.endings("tello_takeoff")


def test_later_records_of_hosts_are_refused(lab, hub, postdate):
    with_its_record(lab)
    for computer, name in ((hub, "hosts.json"), (lab.host, "hub.json")):
        file = computer.folder / ".fleet" / name
        before = postdate(file)
        assert_refused(computer.attempt("up", "--detach", "--port", "0"), file, before)


def test_a_later_journal_is_refused(hub):
    file = hub.folder / ".fleet/missions/hop.jsonl"
    file.write_text(file.read_text().replace('"version":1', f'"version":{LATER}', 1))
    before = file.read_bytes()
    assert_refused(hub.attempt("mission", "show", "hop"), file, before)


def test_a_later_backup_is_refused(lab):
    file, manifest = (
        lab.hub.folder / "later",
        json.dumps({"format": "fleet-backup", "version": LATER}).encode(),
    )
    with tarfile.open(file, "w:gz") as archive:
        entry = tarfile.TarInfo("backup.json")
        entry.size = len(manifest)
        archive.addfile(entry, io.BytesIO(manifest))
    assert_refused(lab.hub.attempt("restore", "later"), file, file.read_bytes())


def test_a_recording_with_a_damaged_length_is_named(hub):
    file = hub.folder / ".fleet/missions/hop.mcap"
    whole = file.read_bytes()
    file.write_bytes(whole[:9] + (2**62).to_bytes(8, "little") + whole[17:])
    done = hub.attempt("mission", "show", "hop", "--photos", "photos")
    assert (done.returncode, "hop.mcap" in done.stderr) == (1, True), done.stderr
