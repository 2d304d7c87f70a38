import pytest
from servers import Server


@pytest.fixture(scope="session")
def address():
    server = Server()
    yield server.address
    server.kill()
