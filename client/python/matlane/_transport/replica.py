"""One server at one address, and whether it answers."""

from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from .._errors import DeadlineExceeded, Unavailable
from . import wire
from .deadline import Deadline
from .interface import Message, Reply, Transport

P = ParamSpec("P")
T = TypeVar("T")


class Replica:
    def __init__(self, address: str, transport: Transport) -> None:
        self.address = address
        self.transport = transport
        # Whether its last word was an answer. Calls prefer replicas that are up.
        self.up = False
        # A call has timed out here. It is passed over until it answers a probe.
        self.doubted = False

    @property
    def request_limit(self) -> int:
        return self.transport.request_limit

    def get_info(self, deadline: Deadline) -> Any:
        info = self._watch(self.transport.get_info, deadline)
        self.up, self.doubted = True, False
        return info

    def call(self, rpc: str, request: bytes, deadline: Deadline) -> Any:
        return self._watch(self.transport.call, rpc, request, deadline)

    def run(self, message: Message, deadline: Deadline) -> Reply:
        return self._watch(self.transport.run, message, deadline)

    def upload(self, x: wire.Inline, deadline: Deadline, call_bytes: int | None = None) -> Any:
        return self._watch(self.transport.upload, x, deadline, call_bytes)

    def download(self, tensor: dict[str, str], release: bool, deadline: Deadline) -> wire.Inline:
        return self._watch(self.transport.download, tensor, release, deadline)

    def lost(self, tokens: list[str], deadline: Deadline) -> set[str]:
        request = wire.serialize("RenewLeasesRequest", {"handles": tokens})
        return set(self.call("RenewLeases", request, deadline).lost)

    def _watch(self, rpc: Callable[P, T], *arguments: P.args, **keywords: P.kwargs) -> T:
        try:
            return rpc(*arguments, **keywords)
        except Unavailable:
            self.up = False
            raise
        except DeadlineExceeded:
            self.doubted = True
            raise
