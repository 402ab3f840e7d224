import pytest

from setpoint import Client
from tests.support.server import TOKEN, Server


@pytest.fixture(scope="session")
def plain_server(tmp_path_factory):
    """With no workers, so that it loads no model. Tests share it, so none may stop it or give it a key."""
    with Server(tmp_path_factory.mktemp("server")) as server:
        yield server


@pytest.fixture
def admin(plain_server):
    """Its client. The intents that a test leaves are deleted."""
    with Client(plain_server.url, TOKEN) as client:
        yield client
        if names := [intent.name for intent in client.status().intents]:
            client.apply("", delete=names)
        client.resume()
