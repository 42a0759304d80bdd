"""Fixtures for the real clients. One process for each serves the whole run."""

import pytest

from peers import CLIENTS
from puppeteer import Connection, Puppet


@pytest.fixture(scope="session")
def puppets():
    started = {}
    yield started
    for puppet in started.values():
        puppet.end()


@pytest.fixture(params=CLIENTS)
def client(request) -> str:
    return request.param


@pytest.fixture
def connect(puppets, client):
    """Connects the client under test to a URL, until the test ends."""
    if client not in puppets or puppets[client].process.poll() is not None:
        puppets[client] = Puppet(CLIENTS[client]())
    connections = []

    def connect(url: str, level: str | None = None) -> Connection:
        connections.append(Connection(puppets[client], url, level))
        return connections[-1]

    yield connect
    for connection in connections:
        connection.close()
