"""The server for work whose user has named none, or only an address."""

import os
import threading

from ._client import Client, connect
from ._errors import InvalidArgument
from ._serve import serve

# By process, since a client does not survive fork(), and by address.
_clients: dict[tuple[int, str | None], Client] = {}
_connecting = threading.Lock()


def check_server(server: object) -> None:
    if not isinstance(server, Client | str | None):
        raise InvalidArgument(
            "server must be an address, or a client from matlane.connect() or matlane.serve(), "
            f"but is a {type(server).__module__}.{type(server).__name__}"
        )


def client_for(server: Client | str | None) -> Client:
    """None stands for MATLANE_SERVER, or else for a private server that the process shares."""
    if isinstance(server, Client):
        return server
    check_server(server)
    address = os.environ.get("MATLANE_SERVER") if server is None else server
    key = os.getpid(), address
    if key not in _clients:
        with _connecting:
            if key not in _clients:
                _clients[key] = serve() if address is None else connect(server)
    return _clients[key]
