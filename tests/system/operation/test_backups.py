"""`backup` and `restore`, and what the audit keeps and shows."""

import csv
import io
import json
import shutil

import pytest

from harness import simulator, wait_until


@pytest.fixture
def saved(lab):
    """A fleet with a key and a changed map, which was backed up while it ran."""
    lab.start_with({"arm": lab.arm.robot(), "site": {"command": "site-mcp", "args": ["--db", "site.db"]}})
    lab.token = lab.add_key("ana")
    lab.run("call", "site", "create_entity", "entity_type=room", "name=Shed")
    assert "secrets" in lab.attempt("backup", "lab.backup").stderr
    return lab


def test_a_live_fleet_is_restored_whole_on_an_empty_computer(saved):
    assert (saved.folder / "lab.backup").stat().st_mode & 0o777 == 0o600
    assert "running" in saved.attempt("restore", "lab.backup").stderr
    assert saved.attempt("backup", "lab.backup").returncode == 2
    saved.down()
    shutil.rmtree(saved.folder / ".fleet")
    for file in saved.folder.glob("site.db*"):
        file.unlink()
    saved.run("restore", "lab.backup")
    saved.start()
    assert "Shed" in saved.run("call", "site", "get_entity", "entity_id=shed")
    assert not saved.call("arm", "move", saved.token)["isError"]
    assert saved.endings("create_entity")


def test_it_overwrites_nothing_unasked_names_revoked_keys_and_lifts_no_estop(saved):
    saved.run("key", "revoke", "ana")
    saved.add_key("late")
    saved.run("estop")
    saved.down()
    refused = saved.attempt("restore", "lab.backup")
    assert (refused.returncode, "the key ana" in refused.stderr) == (1, True)
    assert "the key late is newer" in refused.stderr
    assert "ana" not in saved.run("key", "list")
    saved.run("restore", "lab.backup", "--force")
    assert "ana" in saved.run("key", "list")
    saved.start()
    assert saved.robot("arm")["estop"]
    assert saved.endings("key revoke")


def test_a_damaged_archive_changes_nothing(saved):
    saved.run("key", "revoke", "ana")
    saved.down()
    whole = (saved.folder / "lab.backup").read_bytes()
    for damaged in (b"", whole[:-1], whole[: len(whole) // 2], whole[:-8] + bytes(8), b"robots: {}"):
        (saved.folder / "damaged").write_bytes(damaged)
        done = saved.attempt("restore", "damaged", "--force")
        assert (done.returncode, "damaged" in done.stderr) == (1, True), done.stderr
    assert "ana" not in saved.run("key", "list")


@pytest.mark.parametrize("role", ["viewer", "operator"])
def test_no_flood_of_refusals_reads_or_stops_displaces_an_action(lab, role):
    pilot, flood = lab.add_key("pilot"), lab.add_key("flood", role, "--tools", "get_caller")
    lab.start_with({"arm": lab.arm.robot()}, limits={"max_audit": "1MiB"})
    lab.call("arm", "move", pilot, tag="kept")
    calls = [{"robot": "arm", "tool": tool} for tool in ("lift", "get_caller", "halt", "get_caller")] * 64
    for _ in range(40):
        lab.call("fleet", "fleet_call", flood, calls=calls)
    assert (lab.folder / ".fleet/audit/calls.7.jsonl").exists()
    assert [it["outcome"] for it in lab.audit() if it["tool"] == "move"] == ["begun", "ok"]
    assert (lab.folder / ".fleet/audit/actions.jsonl").exists()
    assert sum(it.stat().st_size for it in (lab.folder / ".fleet/audit").iterdir()) < 1.1 * 2**20


def test_the_summary_counts_and_the_csv_keeps_text_as_text(lab):
    ana = lab.add_key("ana")
    lab.start_with({"arm": lab.arm.robot(require_approval=["lift"], allowed_tools=["lift", "move"])})
    for tool in ("move", "halt", "=1+1"):
        lab.call("arm", tool, ana, tag='a,"b"')
    lift = lab.spawn("call", "arm", "lift", "tag=a\N{ZERO WIDTH SPACE}b")
    waiting = wait_until(lambda: lab.status()["approvals"], "it waits")
    assert "a\\u{200b}b" in lab.run("approvals")
    lab.run("approve", waiting[0]["id"])
    lift.wait()
    assert lab.endings("lift")[0]["approver"] == "cli"

    rows = list(csv.DictReader(io.StringIO(lab.run("audit", "--csv", "--caller", "ana"))))
    assert [it["tool"] for it in rows] == ["move", "halt", "'=1+1"]
    assert json.loads(rows[0]["arguments"]) == {"tag": 'a,"b"'}
    [row] = json.loads(lab.run("audit", "--summary", "--json", "--caller", "ana"))["summary"]
    assert [row[key] for key in ("robot", "calls", "actions", "stops", "ok", "refused")] == [
        "arm",
        3,
        2,
        1,
        2,
        1,
    ]


def test_no_flood_that_the_robot_itself_refuses_displaces_an_action(lab):
    lab.start_with({"tello": simulator("tello")}, limits={"max_audit": "1MiB"})
    lab.call("tello", "tello_set_speed", speed=50)
    for _ in range(600):
        lab.call("tello", "tello_move", direction="x" * 900)
    assert (lab.folder / ".fleet/audit/actions.jsonl").exists()
    assert [it["outcome"] for it in lab.audit() if it["tool"] == "tello_set_speed"] == ["begun", "ok"]
