"""Runs `fleet verify`."""

import json
import subprocess
from pathlib import Path

from harness import EXECUTABLES, base_environment
from peers import PYTHON_KIT

GUARANTEES = [
    "two actions at once",
    "a stop during an action",
    "cancel",
    "a late deadline",
    "e-stop",
    "a lost lifeline",
    "end of input",
    "SIGTERM",
    "SIGINT",
    "SIGHUP",
    "a second driver",
]
ALL_HELD = dict.fromkeys(["an action", *GUARANTEES], "held")
WITH_THE_KIT = {"PYTHONPATH": str(PYTHON_KIT)}


def verify(folder: Path, *arguments, answers="", environment=WITH_THE_KIT) -> subprocess.CompletedProcess:
    return subprocess.run(
        [EXECUTABLES / "fleet", "verify", *arguments],
        cwd=folder,
        env=base_environment() | environment,
        input=answers,
        capture_output=True,
        text=True,
        timeout=600,
    )


def results(run: subprocess.CompletedProcess) -> dict[str, str]:
    """Of a run with `--json`."""
    print(run.stdout, run.stderr)
    report = json.loads(run.stdout)
    assert report["ok"] == (run.returncode == 0)
    return {row["name"]: row["result"] for row in report["guarantees"]}
