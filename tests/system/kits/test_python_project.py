"""`fleet new-robot --python` as its own words tell it, and the kit as a wheel and from git."""

import json
import re
import shutil
import subprocess
import zipfile

import yaml

from harness import configured
from kits.verify import ALL_HELD, results, verify
from peers import PYTHON_KIT, installed


def test_the_printed_steps_give_a_robot_that_passes(tmp_path):
    with configured(tmp_path, {"robots": {}}) as fleet:
        steps = fleet.run("new-robot", "my-arm", "--python")
        assert "already exists" in fleet.attempt("new-robot", "my-arm", "--python").stderr
        subprocess.run(re.search(r"\(cd .*\)", steps)[0], shell=True, cwd=tmp_path, check=True)
        robots = yaml.safe_load(re.search(r"  my-arm:\n.*", steps)[0])
        fleet.configure({"robots": robots})
        fleet.up()
        call = steps.split("&& fleet ")[-1].split()
        assert json.loads(fleet.run(*call)) == {"angle": 90, "moving": False}

    command = [robots["my-arm"]["command"], *robots["my-arm"]["args"]]
    assert results(verify(tmp_path, "--json", "--", *command, environment={})) == ALL_HELD


def test_pip_builds_a_typed_wheel_from_a_git_url(tmp_path):
    shutil.copytree(
        PYTHON_KIT, tmp_path / "robot-servers/kit-python", ignore=shutil.ignore_patterns("*cache*")
    )
    author = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    for arguments in (["init", "-q"], ["add", "."], [*author, "commit", "-qm", "The kit"]):
        subprocess.run(["git", *arguments], cwd=tmp_path, check=True)
    pip = [installed("kit") / "bin/python", "-m", "pip", "--quiet"]
    url = f"git+file://{tmp_path}#subdirectory=robot-servers/kit-python"
    subprocess.run([*pip, "wheel", "--no-deps", url], cwd=tmp_path, check=True)
    [wheel] = tmp_path.glob("*.whl")
    assert "fleet_kit/py.typed" in zipfile.ZipFile(wheel).namelist()

    subprocess.run([*pip, "install", "--no-deps", "--target", "site", wheel], cwd=tmp_path, check=True)
    describe = [pip[0], PYTHON_KIT / "examples/winch.py", "--describe"]
    described = subprocess.check_output(describe, env={"PYTHONPATH": str(tmp_path / "site")})
    assert json.loads(described)["metadata"]["robot_type"] == "winch"
