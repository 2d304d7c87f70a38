"""The process beside a shard's server: it starts that server, and loads the shard into it."""

import contextlib
import dataclasses
import json
import logging
import tempfile
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from numpy.typing import NDArray

from .._client import Client, connect
from .._errors import Error, InvalidArgument
from .._private_server import PrivateServer
from .._spelling import closest
from .._transport.handle import Handle
from . import blocks
from .credentials import SERVER_NAME, new_credentials

_OWN_FLAGS = (
    "listen",
    "health_listen",
    "tls_cert",
    "tls_key",
    "tls_client_ca",
    "token_file",
    "private",
    "owned",
)
# Calls wait this long for room, and for a server that does not answer before it is replaced.
_RETRY_SECONDS = 2.0
_CONNECT_SECONDS = 10.0


@dataclasses.dataclass(frozen=True, repr=False)
class Endpoint:
    """How to reach a server."""

    address: str
    token: str
    certificate: bytes

    def connect(self) -> Client:
        return connect(
            self.address,
            timeout=_CONNECT_SECONDS,
            tls_ca=self.certificate,
            tls_server_name=SERVER_NAME,
            token=self.token,
            retry_for=_RETRY_SECONDS,
            use_environment=False,
        )


@dataclasses.dataclass(frozen=True, repr=False)
class Loaded:
    """A shard on its server."""

    endpoint: Endpoint
    handle_token: str
    # The whole matrix's column for each of the shard's.
    columns: NDArray[Any]
    has_nonzero: bool
    digest: bytes


def check_flags(flags: Mapping[str, object]) -> None:
    for name in flags:
        if closest(name, ["shards"]):
            raise InvalidArgument(f"there is no flag {name!r}; did you mean 'shards'?")
        if name.replace("-", "_") in _OWN_FLAGS:
            raise InvalidArgument(f"{name} cannot be set: each server gets its own access settings")


class Host:
    """Its server ends with it, or with its process. One thread at a time may use it."""

    def __init__(self, resolve: Callable[[blocks.Source], blocks.Source] = lambda x: x) -> None:
        """`resolve` fetches a source that is only referred to."""
        self._resolve = resolve
        self._resources = contextlib.ExitStack()
        self._running: tuple[Client, Handle, Loaded] | None = None

    def serve(
        self, pieces: Sequence[blocks.Piece], interface: str, flags: Mapping[str, object]
    ) -> Loaded:
        """Starts a server on that IP address and loads the shard, unless that is still so."""
        if self._running:
            client, handle, loaded = self._running
            try:
                client.borrow(handle.token)
                return loaded
            except Error as error:
                logging.getLogger("matlane").warning("Replacing a shard's server: %s", error)
        self.close()
        try:
            endpoint = self._start(interface, flags)
            client = self._resources.enter_context(endpoint.connect())
            rows = blocks.assemble(pieces, self._resolve)
            handle = client.put(rows.matrix)
        except BaseException:
            self.close()
            raise
        has_nonzero = bool(rows.matrix.data.any())
        loaded = Loaded(endpoint, handle.token, rows.columns, has_nonzero, rows.digest())
        self._running = client, handle, loaded
        return loaded

    def close(self) -> None:
        self._running = None
        self._resources.close()

    def _start(self, interface: str, flags: Mapping[str, object]) -> Endpoint:
        token, certificate, key = new_credentials()
        teams = json.dumps({"teams": [{"name": "shard", "tokens": [token]}]}).encode()
        with contextlib.ExitStack() as files:
            # The files have no names, so no secret outlives the server, however that ends.
            descriptors = {}
            for flag, secret in ("token_file", teams), ("tls_cert", certificate), ("tls_key", key):
                file = files.enter_context(tempfile.TemporaryFile(buffering=0))
                file.write(secret)
                descriptors[flag] = file.fileno()
            all_flags = {
                "metrics_listen": "off",
                **{name: value for name, value in flags.items() if value is not None},
                **{flag: f"/proc/self/fd/{number}" for flag, number in descriptors.items()},
                "listen": f"[{interface}]:0" if ":" in interface else f"{interface}:0",
            }
            server = PrivateServer(all_flags, private=False, descriptors=[*descriptors.values()])
        self._resources.callback(server.close)
        return Endpoint(server.address, token, certificate)
