"""Recordings open in an independent reader, however they ended."""

import json
import os
import resource
import signal
from contextlib import suppress

import pytest
from mcap.exceptions import McapError
from mcap.reader import make_reader

from harness import PATIENCE, simulator, wait_until
from missions.lab import step
from missions.recording import read, tags

PHOTO = 100_000


def await_recorded(file, condition):
    def holds():
        # A reader may meet the recorder in the middle of a write.
        with suppress(McapError, OSError):
            return condition(read(file))

    wait_until(holds, "it is recorded")


def record(lab, *arguments):
    recorder = lab.spawn("record", "out.mcap", *arguments)
    await_recorded(lab.folder / "out.mcap", lambda topics: topics["/arm/status"])
    return recorder, lab.folder / "out.mcap"


def test_a_flight_has_its_path_and_each_photo_its_pose(idle_lab):
    lab = idle_lab
    lab.start_with({"tello": simulator("tello")})
    photo, forward = (
        step("tello", "tello_get_photo"),
        step("tello", "tello_move", direction="forward", distance=50),
    )
    file = lab.save(step("tello", "tello_takeoff"), photo, forward, photo, last=[step("tello", "tello_land")])
    report = lab.mission("run", file, "--id", "m")[1]
    topics = read(report["recording"])
    assert [it.schema for it in topics["/tello/photo"]] == ["foxglove.CompressedImage"] * 2
    assert [it.value.pose.position.x for it in topics["/tello/photo/pose"]] == pytest.approx([0, 0.5])
    assert topics["/tello/path"][-1].value.poses[-1].position.x == pytest.approx(0.5)
    heard = [it for it in topics["/tello/state"] if it.value["online"]]
    assert heard and all(it.publish_time == it.value["at_ms"] * 10**6 for it in heard)
    assert [it.value["step"] for it in topics["/tello/calls"] if it.value["outcome"] == "ok"] == [
        1,
        2,
        3,
        4,
        5,
    ]
    assert topics["/fleet/recorder"][-1].value == {"dropped": 0}
    with open(report["recording"], "rb") as stream:
        assert make_reader(stream).get_summary().statistics.message_count == sum(map(len, topics.values()))

    shown = lab.call("fleet", "fleet_get_mission", lab.add_key("root", "admin"), id="m", photo=4)
    assert [it["type"] for it in shown["content"]] == ["image"]
    lab.run("call", "tello", "tello_get_photo", "--output", "one.jpg")
    assert (lab.folder / "one.jpg").read_bytes().startswith(b"\xff\xd8")
    lab.down()
    lab.run("mission", "show", "m", "--photos", "photos")
    saved = [it.read_bytes() for it in sorted((lab.folder / "photos").iterdir())]
    assert saved == [it.value.data for it in topics["/tello/photo"]]


def test_stops_crashes_and_logs_are_recorded_and_outlive_a_kill(lab):
    recorder, file = record(lab)
    lab.call("arm", "move", tag="first")
    lab.run("estop", "arm")
    lab.process("cart").kill()
    await_recorded(
        file,
        lambda it: (
            len(it["/cart/log"]) > 1
            and it["/cart/status"][-1].value["restarts"]
            and len(it["/arm/status"]) > 1
        ),
    )
    recorder.kill()
    recorder.wait()
    topics = read(file)
    assert "first" in tags(file, "arm")
    assert topics["/arm/status"][0].value != topics["/arm/status"][-1].value
    assert any("SIGKILL" in it.value.message for it in topics["/cart/log"])


def test_it_goes_on_after_the_proxy_is_replaced(lab):
    recorder, file = record(lab)
    lab.kill_proxy()
    await_recorded(file, lambda topics: len(topics["/arm/status"]) > 1)
    lab.call("arm", "move", tag="later")
    await_recorded(file, lambda _: "later" in tags(file, "arm"))
    recorder.send_signal(signal.SIGINT)
    assert recorder.wait(PATIENCE) == 0


@pytest.mark.parametrize("bound", ["--max-size", "a full disk"])
def test_a_recording_that_has_no_room_ends_whole(lab, bound):
    room = 3 * PHOTO
    # With this signal ignored, a write past the size limit fails as one to a full disk does.
    lab.wrapper = ["sh", "-c", 'trap "" XFSZ; exec "$@"', "sh"]
    recorder, file = record(lab, *(["--max-size", "290KiB"] if bound == "--max-size" else []))
    if bound == "a full disk":
        resource.prlimit(recorder.pid, resource.RLIMIT_FSIZE, (room, room))
    lab.call("arm", "move", tag="first")
    await_recorded(file, lambda _: tags(file, "arm"))
    while recorder.poll() is None:
        lab.run("call", "arm", "get_photo", json.dumps({"bytes": PHOTO}), "--output", os.devnull, check=False)
    assert recorder.returncode == 1
    assert file.stat().st_size <= room
    assert tags(file, "arm")[0] == "first"


def test_the_recordings_of_missions_keep_within_their_limit(idle_lab):
    lab = idle_lab
    lab.start_with({"arm": lab.arm.robot()}, limits={"max_recordings": "1MiB"})
    file = lab.save(step("arm", "get_photo", bytes=4 * PHOTO))
    reports = [lab.mission("run", file)[1] for _ in range(6)]
    assert sum(it.stat().st_size for it in (lab.folder / ".fleet/missions").glob("*.mcap")) <= 1 << 20
    assert len(read(reports[-1]["recording"])["/arm/photo"]) == 1
    assert lab.mission("show", reports[0]["id"])[1]["recording"] is None


def test_a_frozen_recorder_slows_no_call_and_counts_what_it_missed(lab):
    recorder, file = record(lab)
    recorder.send_signal(signal.SIGSTOP)
    count = 24
    for _ in range(count):
        assert not lab.call("arm", "get_photo", bytes=3 << 20)["isError"]
    recorder.send_signal(signal.SIGCONT)
    await_recorded(file, lambda topics: any(it.value["dropped"] for it in topics["/fleet/recorder"]))
    recorder.terminate()
    recorder.wait(PATIENCE)
    assert 0 < len(read(file)["/arm/photo"]) < count


def test_secrets_are_in_neither_journal_nor_recording(lab):
    token = lab.add_key("ana")
    file = lab.save(step("arm", "move", tag={"password": "hunter2"}), step("arm", "lift", tag=token))
    report = lab.mission("run", file, "--id", "m")[1]
    assert len(tags(report["recording"], "arm")) == 2
    kept = repr(read(report["recording"])) + (lab.folder / ".fleet/missions/m.jsonl").read_text()
    assert "hunter2" not in kept
    assert token not in kept


def test_a_key_records_only_what_it_may_see(lab):
    ana, bo = lab.add_key("ana", "operator", "--robots", "arm"), lab.add_key("bo")
    lab.environment["FLEET_KEY"] = ana
    _, file = record(lab)
    del lab.environment["FLEET_KEY"]
    lab.call("cart", "move", bo)
    lab.call("arm", "move", bo, tag="bo's")
    lab.call("arm", "move", ana, tag="ana's")
    await_recorded(file, lambda _: "ana's" in tags(file, "arm"))
    assert not [topic for topic in read(file) if "cart" in topic or topic.endswith("/log")]
    assert "bo's" not in repr(read(file))


def test_the_last_call_before_the_end_and_no_approved_secret_is_recorded(idle_lab):
    lab = idle_lab
    lab.start_with({"arm": lab.arm.robot(require_approval=["move"])})
    recorder, file = record(lab)
    lab.submit(lab.save(step("arm", "move", tag={"password": "hunter2"})), None)
    approval = wait_until(lambda: lab.mission("show", "m")[1]["approval"], "it waits")
    lab.run("approvals")
    lab.run("approve", approval)
    lab.ended()
    lab.call("arm", "lift", tag="last")
    recorder.terminate()
    recorder.wait(PATIENCE)
    assert tags(file, "arm")[-1] == "last"
    assert "hunter2" not in repr(read(file))
