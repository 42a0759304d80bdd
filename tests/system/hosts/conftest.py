import pytest

from hosts.lab import Lab


def lab_with(folder, lease):
    with Lab(folder, lease) as lab:
        yield lab
        for log in folder.rglob("*.log"):
            print(log, *log.read_text().splitlines()[-30:], sep="\n")


@pytest.fixture
def lab(tmp_path):
    """Its hub is not up yet. The lease is long, so that a busy test machine makes no action late."""
    yield from lab_with(tmp_path, "30s")


@pytest.fixture
def brief_lab(tmp_path):
    """For tests that wait for the end of a lease."""
    yield from lab_with(tmp_path, "3s")
