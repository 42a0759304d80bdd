import pytest

from missions.lab import MissionLab


@pytest.fixture
def idle_lab(tmp_path):
    """It is not up yet."""
    lab = MissionLab(tmp_path)
    yield lab
    print(lab.run("logs", check=False))
    lab.kill()


@pytest.fixture
def lab(idle_lab):
    idle_lab.start()
    return idle_lab
