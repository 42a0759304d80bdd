import pytest


@pytest.fixture
def client() -> str:
    """The SDK that stands in for an app."""
    return "npm-sdk"
