"""A client with a server of its own."""

from ._client import Client
from ._private_server import PrivateServer
from ._transport.session import Session
from ._transport.settings import Options

# The server is known to be listening, so only a very busy machine takes long.
_CONNECT_SECONDS = 60.0


def serve(**flags: object) -> Client:
    """Starts a private server, and returns its client.

    flags: the server's, such as memory_limit="2GiB", threads=4, device="cpu" or preload=folder.
        None leaves a flag at its default. MATLANE_* variables are ignored.

    Only this user can reach the server, and it opens no port. It ends on the client's `close()`,
    once the client and its handles are gone, or with this process, however that ends.
    """
    session = _PrivateSession(PrivateServer(flags))
    try:
        session.connect()
    except BaseException:
        session.close()
        raise
    return Client(session)


class _PrivateSession(Session):
    def __init__(self, server: PrivateServer) -> None:
        self._server = server
        super().__init__(
            Options(
                address=server.address,
                timeout=_CONNECT_SECONDS,
                tls=False,
                tls_ca=None,
                tls_cert=None,
                tls_key=None,
                tls_server_name=None,
                token=None,
                token_file=None,
                allow_plaintext_token=False,
                retry_for=None,
                use_environment=False,
            )
        )

    def close(self) -> None:
        try:
            super().close()
        finally:
            self._server.close()
