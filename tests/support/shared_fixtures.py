"""Fixtures for the real clients, one process of each for the whole run, for the chain and for topics."""

import signal
from contextlib import ExitStack

import pytest

from chain.anvil import running_chain
from chain.kubo import running_kubo
from chain.loopback import Server
from chain.relay import Relay
from chain.user import user_of
from peers import CLIENTS
from puppeteer import Connection, Puppet
from topics.gateway import gateway_of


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
    """Connects the client under test until the test ends. The arguments are those of `Connection`."""
    if client not in puppets or puppets[client].process.poll() is not None:
        puppets[client] = Puppet(CLIENTS[client]())
    connections = []

    def connect(server: str | dict, **options) -> Connection:
        connections.append(Connection(puppets[client], server, **options))
        return connections[-1]

    yield connect
    for connection in connections:
        connection.close()


@pytest.fixture
def chain():
    with running_chain() as chain:
        yield chain


@pytest.fixture(scope="session")
def kubo():
    with running_kubo() as kubo:
        yield kubo


@pytest.fixture
def user(chain, tmp_path):
    with user_of(chain, tmp_path) as user:
        yield user


@pytest.fixture
def relay(chain, user):
    """Stands between the user and the chain."""
    with Relay(chain.url) as relay:
        user.config["chain"]["rpc_url"] = relay.url
        yield relay


@pytest.fixture
def serve():
    """Starts HTTP servers, until the test ends."""
    with ExitStack() as servers:
        yield lambda answer: servers.enter_context(Server(answer))


@pytest.fixture
def gateway(fleet):
    """Of the module's own `fleet`."""
    with gateway_of(fleet) as gateway:
        yield gateway


@pytest.fixture(scope="session", autouse=True)
def signals_reach_children():
    """Under `nohup` or in the background, children would inherit that these are ignored. Not so a handler."""
    for kind in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(kind) == signal.SIG_IGN:
            signal.signal(kind, lambda *_: None)
