"""The caller's connection to one shard, which outlasts the restarts of its server."""

import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from .._client import Client
from .._errors import DataLoss, Error, NotFound, Unauthenticated, Unavailable
from .._transport.handle import Handle
from .blocks import Piece
from .host import Loaded

T = TypeVar("T")

# A call that ends every server that it reaches must itself come to an end.
_RESTARTS_FOR_A_CALL = 2
# The last two come from a server that has taken over the port.
_GONE = (Unavailable, NotFound, Unauthenticated)


class _Connection(NamedTuple):
    client: Client
    matrix: Handle


class Shard:
    """Threads may share it."""

    def __init__(self, pieces: Sequence[Piece], serve: Callable[[], Loaded]) -> None:
        """`serve` is its Host's, wherever that runs."""
        self.rows = sum(piece.stop - piece.start for piece in pieces)
        self._serve = serve
        self._replacing = threading.Lock()
        loaded = serve()
        self.columns, self.has_nonzero = loaded.columns, loaded.has_nonzero
        self._digest = loaded.digest
        self._connection = self._connect(loaded)

    @property
    def address(self) -> str:
        return str(self._connection.client.address)

    @property
    def matrix(self) -> Handle:
        return self._connection.matrix

    def call(self, work: Callable[[Client, Handle], T]) -> T:
        """Repeats `work`, on a new server, if this one is lost."""
        connection, restarts = self._connection, 0
        while True:
            try:
                if restarts:
                    connection = self._replace(connection)
                return work(*connection)
            except _GONE:
                if (restarts := restarts + 1) > _RESTARTS_FOR_A_CALL:
                    raise

    def close(self) -> None:
        self._connection.client.close()

    def _replace(self, lost: _Connection) -> _Connection:
        with self._replacing:
            if self._connection is lost:
                self._connection = self._connect(self._serve())
            return self._connection

    def _connect(self, loaded: Loaded) -> _Connection:
        if loaded.digest != self._digest:
            raise DataLoss("a block that was read again for a new server has changed")
        client = loaded.endpoint.connect()
        try:
            return _Connection(client, client.borrow(loaded.handle_token))
        except Error:
            client.close()
            raise
