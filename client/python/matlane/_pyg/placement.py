"""Where an accelerated module computes."""

import threading
import weakref
from collections.abc import Callable
from typing import Any

from .._calls.cache import LruCache
from .._client import Client
from .._default_server import client_for

_MOST_PROGRAMS = 256


class UncoveredError(Exception):
    """PyG's own code must do this call. The message says why."""


class Server:
    """A server as `accelerate` was given it, and its programs. Copies of a model share it."""

    def __init__(self, given: Client | str | None, key: str) -> None:
        self._given = given
        # Stands for it in a custom operator, which can take no object.
        self.key = key
        self.programs: LruCache[Any] = LruCache(_MOST_PROGRAMS)

    def client(self) -> Client:
        return client_for(self._given)

    def __reduce__(self) -> tuple[Callable[..., "Server"], tuple[Any, ...]]:
        return server_for, (self._given,)


servers: weakref.WeakValueDictionary[str, Server] = weakref.WeakValueDictionary()
_adding = threading.Lock()


def server_for(given: Client | str | None) -> Server:
    key = f"client {id(given)}" if isinstance(given, Client) else repr(given)
    with _adding:
        return servers.setdefault(key, Server(given, key))


class Placement:
    """One module's."""

    def __init__(self, server: Server) -> None:
        self.server = server
        # Why PyG's own code did the last call, if it did.
        self.reason: str | None = None

    def attempt(self, on_server: Callable[..., Any], *arguments: Any) -> Any:
        """Gives None if the call is not covered."""
        try:
            result = on_server(*arguments)
        except UncoveredError as error:
            self.reason = error.args[0]
            return None
        # A compiled checkpoint allows no write, so the usual case has none.
        if self.reason is not None:
            self.reason = None
        return result
