import pytest

from missions.lab import MissionLab


@pytest.fixture
def lab(tmp_path):
    """It is not up yet."""
    lab = MissionLab(tmp_path)
    yield lab
    print(lab.run("logs", check=False))
    lab.kill()
