"""`fleet verify` passes the included robots, and finds each fault of a driver and no other."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import EXECUTABLES
from kits.verify import ALL_HELD, GUARANTEES, results, verify
from peers import HERE

FAULTY = [sys.executable, "-I", "-S", HERE / "kits" / "faulty_driver.py"]
# Each fault, and the guarantee that it breaks.
FAULTS = {name: name for name in GUARANTEES} | dict.fromkeys(
    ["no latch", "stale action", "no resume"], "e-stop"
)
FAULTS |= {"strict stop": "a stop during an action", "finishes first": "SIGHUP"}
INCLUDED = {
    "tello": ["--simulate", "--sim-speed", "2"],
    "tumbller": ["--simulate"],
    "fakerover": ["--simulate"],
    "ros2": ["--simulate"],
}
pytestmark = pytest.mark.alone


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Side by side, since each run mostly waits for motions."""
    commands = {fault: [*FAULTY, fault] for fault in ["none", *FAULTS]}
    commands |= {name: [EXECUTABLES / f"{name}-mcp", *flags] for name, flags in INCLUDED.items()}
    folder = tmp_path_factory.mktemp("verify")
    with ThreadPoolExecutor(9) as pool:
        yield {name: pool.submit(verify, folder, "--json", "--", *it) for name, it in commands.items()}


@pytest.mark.parametrize("name", ["none", *INCLUDED])
def test_a_sound_driver_passes(runs, name):
    assert results(runs[name].result()) == ALL_HELD
    assert runs[name].result().returncode == 0


@pytest.mark.parametrize("fault", FAULTS)
def test_a_driver_that_breaks_one_guarantee_fails_only_that_one(runs, fault):
    assert results(runs[fault].result()) == ALL_HELD | {FAULTS[fault]: "broken"}
    assert runs[fault].result().returncode == 1


def test_a_server_that_moves_nothing_has_only_to_exit(tmp_path):
    run = verify(tmp_path, "--json", "--", EXECUTABLES / "site-mcp")
    assert results(run) == dict.fromkeys(["end of input", "SIGTERM", "SIGINT", "SIGHUP"], "held")


def test_a_real_robot_needs_real_and_a_yes_before_each_motion(tmp_path):
    real = [*FAULTY, "none", "--real"]
    refused = verify(tmp_path, "--", *real)
    assert (refused.returncode, refused.stdout) == (2, "")
    assert "not simulated" in refused.stderr

    for answers, tried in [("", 0), ("Y\r\nn\n", 1)]:
        run = verify(tmp_path, "--json", "--real", "--", *real, answers=answers)
        assert (run.returncode, len(results(run))) == (1, tried)
        assert run.stderr.count("the real robot will do go {}") == tried + 1


def test_what_cannot_be_verified_is_explained(tmp_path):
    rover = ["--", EXECUTABLES / "fakerover-mcp", "--simulate"]
    cases = [
        (["--", "no-such-driver"], 2, "cannot start"),
        (["--", "true"], 2, "did not describe itself"),
        (["--action", "fakerover_move", "forward", *rover], 2, "must be a JSON object"),
        (["--action", "fly", "{}", *rover], 2, "which are: fakerover_move"),
        (["--action", "fakerover_move", "{}", *rover], 1, "direction is missing"),
        (["--action", "fakerover_move", '{"direction": "left"}', *rover], 1, "--action"),
        (["--", *FAULTY, "no state"], 1, 'must have "moving"'),
    ]
    for arguments, status, words in cases:
        run = verify(tmp_path, *arguments)
        assert (run.returncode, words in run.stderr) == (status, True), run.stderr
