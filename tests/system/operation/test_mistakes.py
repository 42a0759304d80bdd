"""What the newer commands say of a person's usual mistakes, and of a fleet whose state is elsewhere."""

import json

import pytest

from access.web import fetch
from harness import simulator
from missions.lab import step

MISTAKES = [
    ("mission cancel nope", 2, "fleet mission list"),
    ("mission cancel done", 1, "already ended: ok"),
    ("mission run mission.yaml --id a/b", 2, "letters"),
    ("mission show done --photos mission.yaml", 1, "cannot write mission.yaml"),
    ("mission list -f ../no/fleet.yaml", 2, "there is no"),
    ("record a.mcap --robots nope", 2, "nope"),
    ("record no/a.mcap", 1, "choose a folder"),
    ("record --folder mission.yaml", 2, "name a folder"),
    ("backup no/backup", 1, "choose a folder"),
    ("backup backup -f typo.yaml", 2, "there is no typo.yaml"),
    ("restore nothing", 2, "no such file"),
    ("key edit ada", 2, "nothing is to be changed"),
    ("audit --csv --json", 2, "only one"),
]


def test_each_mistake_gets_its_status_and_its_next_step(lab):
    lab.add_key("ada")
    lab.start()
    lab.run("mission", "run", lab.save(step("arm", "get_caller")), "--id", "done")
    for command, status, advice in MISTAKES:
        done = lab.attempt(*command.split())
        assert (done.returncode, advice in done.stderr) == (status, True), (command, done.stderr)


@pytest.fixture
def moved(lab, tmp_path):
    """It was started with a FLEET_STATE_DIR that later commands lack."""
    lab.environment["FLEET_STATE_DIR"] = str(tmp_path / "elsewhere")
    lab.start()
    del lab.environment["FLEET_STATE_DIR"]
    return lab


def test_a_fleet_whose_state_is_elsewhere_is_found(moved):
    assert moved.mission("run", moved.save(step("arm", "lift")), "--id", "m")[1]["outcome"] == "ok"
    assert moved.mission("show", "m")[1]["outcome"] == "ok"
    assert json.loads(moved.run("doctor", "--json", check=False))["running"]
    assert json.loads(moved.run("backup", "backup", "--json"))["files"] > 0
    assert "lift" in moved.run("tools", "--format", "openai")


def test_no_mission_starts_that_could_not_be_followed(moved, tmp_path):
    moved.environment["XDG_STATE_HOME"] = str(tmp_path / "another home")
    done = moved.attempt("mission", "run", moved.save(step("arm", "lift")))
    assert (done.returncode, "FLEET_STATE_DIR" in done.stderr, moved.arm.words()) == (2, True, [])


def test_the_doctor_finds_the_same_wrong_names_with_the_fleet_up_or_down(lab):
    names = {
        "allowed_tools": ["alpha_takeoff", "land", "tello_move"],
        "require_approval": ["alpha_takeoff", "flip"],
        "argument_limits": {"move": {"distance": {"maximum": 50}}},
    }
    lab.configure({"listen": f"127.0.0.1:{lab.port}", "robots": {"alpha": simulator("tello") | names}})

    def found():
        problems = json.loads(lab.run("doctor", "--json", check=False))["problems"]
        return sorted(it.split(",")[0] for it in problems if "does not list" in it)

    down = found()
    lab.start()
    assert len(down) == 3 and found() == down


def test_keys_and_the_audit_are_those_of_the_running_fleet(moved):
    moved.add_key("ada")
    assert fetch(f"http://127.0.0.1:{moved.port}/fleet").status == 401
    assert "key add" in moved.run("audit")
    assert not (moved.folder / ".fleet").exists()


def test_another_files_fleet_in_the_folder_takes_no_command_that_is_not_for_it(moved):
    (moved.folder / "other.yaml").write_text(json.dumps({"robots": {"rover": simulator("fakerover")}}))
    moved.run("up", "--detach", "--port", "0", "-f", "other.yaml")
    assert "arm" in moved.estop("-f", "fleet.yaml")
    moved.run("down")
    assert "rover" in moved.run("status", "-f", "other.yaml")


def test_a_stale_state_variable_hides_no_fleet_from_a_stop(lab, tmp_path):
    lab.start()
    lab.environment["FLEET_STATE_DIR"] = str(tmp_path / "stale")
    assert "arm" in lab.estop("-f", "fleet.yaml")
    assert "FLEET_STATE_DIR" in lab.attempt("down").stderr
