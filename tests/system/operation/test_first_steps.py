"""What a new user meets: the manual's links, the help, and the wording of the first commands."""

import json
import re
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect

from console.page import card, open_by_link
from harness import EXECUTABLES, PATIENCE, Fleet, configured, running, simulator
from peers import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
ROBOTS = {"tello": simulator("tello", "--sim-speed", "2"), "tumbller": simulator("tumbller")}


@pytest.fixture
def fleet(tmp_path):
    with running(tmp_path, ROBOTS) as fleet:
        yield fleet


@pytest.fixture
def idle(tmp_path):
    """A fleet that is not up."""
    with configured(tmp_path, {"robots": ROBOTS}) as fleet:
        yield fleet


def prose_of(file: Path) -> str:
    return re.sub(r"(?ms)^```.*?^```", "", file.read_text())


def anchors_of(file: Path) -> set[str]:
    """As GitHub makes them."""
    headings = re.findall(r"(?m)^#+ (.*)", prose_of(file))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def section_of_help(fleet: Fleet, heading: str, *verb: str) -> list[str]:
    return fleet.run(*verb, "-h").partition(f"\n{heading}:\n")[2].partition("\n\n")[0].splitlines()


def verbs_of(fleet: Fleet, *verb: str) -> list[str]:
    verbs = re.findall(r"(?m)^  (\S+)", "\n".join(section_of_help(fleet, "Commands", *verb)))
    return [verb for verb in verbs if verb != "help"]


def test_every_relative_link_of_the_manual_resolves():
    links = [(file, link) for file in PAGES for link in re.findall(r"\]\(([^)\s]+)\)", prose_of(file))]
    assert links

    def resolves(file: Path, link: str) -> bool:
        path, _, anchor = link.partition("#")
        target = file.parent / path if path else file
        return target.exists() and (not anchor or anchor in anchors_of(target))

    assert [(file.name, link) for file, link in links if "://" not in link and not resolves(file, link)] == []


def test_every_verb_is_in_the_table_of_commands(idle):
    table = (ROOT / "docs/commands.md").read_text().partition("| Command |")[2].partition("\n\n")[0]
    first_cells = " ".join(row.split(" | ")[0] for row in table.splitlines()[2:])
    documented = {usage.split()[0] for usage in re.findall(r"`([^`]+)`", first_cells)}
    assert documented == set(verbs_of(idle))


def test_help_explains_every_argument(idle):
    verbs = [[verb] for verb in verbs_of(idle)]
    verbs += [[*verb, under] for verb in verbs for under in verbs_of(idle, *verb)]
    arguments = [(verb, line) for verb in verbs for line in section_of_help(idle, "Arguments", *verb)]
    assert arguments
    assert [(verb, line) for verb, line in arguments if re.fullmatch(r"  [<\[]\S+\s*", line)] == []


def test_call_acts_as_the_key_in_fleet_key(fleet):
    fleet.environment["FLEET_KEY"] = fleet.add_key("watcher", "viewer")
    done = fleet.attempt("call", "tumbller", "tumbller_move", "direction=left")
    assert done.returncode != 0
    assert "viewer" in done.stdout + done.stderr


def test_progress_is_rounded(fleet):
    progress = fleet.attempt("call", "tumbller", "tumbller_move", "direction=left", "wait=true").stderr
    assert "progress" in progress
    assert not re.search(r"\.\d{3}", progress)


def test_from_another_folder_the_hint_names_the_running_file(fleet):
    elsewhere = Fleet(fleet.folder / "elsewhere", {})
    elsewhere.folder.mkdir()
    elsewhere.environment = fleet.environment
    hint = elsewhere.attempt("down").stderr
    assert str(fleet.folder / "fleet.yaml") in hint
    assert "fleet init" not in hint


def test_the_age_of_telemetry_is_readable_in_an_estop(page, fleet):
    fleet.run("estop")
    open_by_link(page, fleet)
    age = card(page, "tello").locator(".age")
    expect(age).to_contain_text("Heard")
    expect(card(page, "tello").get_by_role("button", name="Resume tello")).to_be_visible()
    for width in (360, 900, 1300):
        page.set_viewport_size({"width": width, "height": 900})
        assert age.evaluate("age => age.scrollWidth <= age.clientWidth"), f"covered at {width} px"


def test_an_unknown_tool_is_reported_once(fleet):
    done = fleet.attempt("call", "tello", "takeoff")
    assert (done.returncode, done.stdout) == (2, "")
    assert 'did you mean "tello_takeoff"?' in done.stderr


def test_a_missing_choice_is_called_missing(fleet):
    assert "direction is missing" in fleet.attempt("call", "tumbller", "tumbller_move").stdout


def test_status_says_once_who_is_in_estop(fleet):
    fleet.run("estop")
    [remark] = [line for line in fleet.run("status").splitlines() if "in e-stop" in line]
    assert "tello, tumbller" in remark


def test_chat_reports_an_estop_as_a_table(fleet):
    shown = subprocess.check_output(
        [EXECUTABLES / "fleet", "chat", "fleet"],
        input="/estop\n",
        cwd=fleet.folder,
        env=fleet.environment,
        text=True,
        timeout=PATIENCE,
    )
    assert re.search(r"tello +stopped", shown)


def test_a_key_with_a_robots_name_draws_a_warning(idle):
    assert "topics" in idle.attempt("key", "add", "tello", "--role", "viewer").stderr


def test_key_list_says_that_a_fleet_with_no_key_left_is_closed(idle):
    assert "closed" not in idle.run("key", "list")
    idle.add_key("watcher", "viewer")
    idle.run("key", "revoke", "watcher")
    assert "closed" in idle.run("key", "list")


@pytest.mark.parametrize("command", ["init -f new.yaml", "new-robot arm"])
def test_json_is_json(idle, command):
    assert json.loads(idle.run(*command.split(), "--json"))


def test_an_empty_audit_says_so(idle):
    done = idle.attempt("audit", "--caller", "nobody")
    assert (done.returncode, done.stdout) == (0, "")
    assert "nothing" in done.stderr


def test_an_empty_workspace_says_so(idle):
    assert "no servers" in idle.run("catalog", "scan")
    assert "100 %" not in idle.run("catalog", "build")
