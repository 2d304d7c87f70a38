"""One server at one address, and whether it answers."""

from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from .._errors import DeadlineExceeded, Unavailable
from . import wire
from .deadline import Deadline
from .interface import Transport
from .message import Message, Reply
from .over_lane.pool import LanePool
from .over_lane.stream import LaneStream
from .stream import Stream

P = ParamSpec("P")
T = TypeVar("T")


class Replica:
    def __init__(self, address: str, transport: Transport) -> None:
        self.address = address
        self.transport = transport
        self.lanes = LanePool(address, transport)
        # Whether its last word was an answer. Calls prefer replicas that are up.
        self.up = False
        # A call has timed out here. It is passed over until it answers a probe.
        self.doubted = False

    @property
    def request_limit(self) -> int:
        return self.transport.request_limit

    def get_info(self, deadline: Deadline) -> Any:
        info = self._watch(self.transport.get_info, deadline)
        self.lanes.note_host(info.lane_host)
        self.up, self.doubted = True, False
        return info

    def call(self, rpc: str, request: bytes, deadline: Deadline) -> Any:
        return self._watch(self.transport.call, rpc, request, deadline)

    def run(self, message: Message, deadline: Deadline) -> Reply:
        return self._watch(self.transport.run, message, deadline)

    def run_on_lane(self, message: Message, deadline: Deadline) -> Reply | None:
        """For operands of any size. None if the call is for `run`."""
        return self._watch(self.lanes.run, message, deadline)

    def open_stream(self) -> Stream:
        """For the running event loop. It does not block."""
        if self.lanes.has_idle() or self.lanes.may_open():
            return LaneStream(self.lanes, self.request_limit)
        return self.transport.open_stream()

    def upload(
        self, x: wire.Inline, deadline: Deadline, call_bytes: int | None = None, share: bool = False
    ) -> Any:
        return self._watch(self.transport.upload, x, deadline, call_bytes, share)

    def download(self, tensor: dict[str, str], release: bool, deadline: Deadline) -> wire.Inline:
        return self._watch(self.transport.download, tensor, release, deadline)

    def lost(self, tokens: list[str], deadline: Deadline) -> set[str]:
        request = wire.serialize("RenewLeasesRequest", {"handles": tokens})
        return set(self.call("RenewLeases", request, deadline).lost)

    def close(self) -> None:
        # A call whose lane ends turns to the transport, and learns there that the client is closed.
        self.transport.close()
        self.lanes.close()

    def _watch(self, rpc: Callable[P, T], *arguments: P.args, **keywords: P.kwargs) -> T:
        try:
            return rpc(*arguments, **keywords)
        except Unavailable:
            self.up = False
            raise
        except DeadlineExceeded:
            self.doubted = True
            raise
