import pytest
from servers import Server


@pytest.fixture(scope="session")
def address():
    server = Server()
    yield server.address
    server.kill()


@pytest.fixture
def serve():
    """Starts servers that last for one test."""
    servers = []

    def start(*flags, **options):
        servers.append(Server(*flags, **options))
        return servers[-1]

    yield start
    for server in servers:
        server.kill()
