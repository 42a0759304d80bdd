"""Reading the samples of the stored formats, and passing them off as a later release's."""

import json
import subprocess
from pathlib import Path

import pytest

from peers import ROOT

STORED = ROOT / "tests/system/compatibility/stored"
LATER = 1000


def edit(file: Path, change):
    stored = json.loads(file.read_text())
    change(stored)
    file.write_text(json.dumps(stored))


def covers(new, old) -> bool:
    """Whether `new` says all that `old` does. An object may have gained keys."""
    if isinstance(old, dict) and isinstance(new, dict):
        return all(key in new and covers(new[key], value) for key, value in old.items())
    if isinstance(old, list) and isinstance(new, list):
        return len(new) == len(old) and all(map(covers, new, old))
    return new == old


def assert_refused(done: subprocess.CompletedProcess, file: Path, before: bytes):
    if done.returncode == 0:
        pytest.fail(f"{file.name} was not refused")
    assert "later version" in done.stderr and file.name in done.stderr, done.stderr
    assert file.read_bytes() == before
