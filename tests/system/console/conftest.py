import pytest

from harness import running, simulator


@pytest.fixture
def fleet(tmp_path):
    with running(tmp_path, {"drone": simulator("tello"), "rover": simulator("tumbller")}) as fleet:
        yield fleet
