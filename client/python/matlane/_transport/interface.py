"""What a way of reaching one server must provide. `over_grpc` is such a way.

A Transport moves messages and tensors, and raises only this package's errors. It repeats nothing:
replays, replicas, leases and prepared programs are the session's.
"""

from typing import Any, Protocol

from .deadline import Deadline
from .message import Message, Reply
from .stream import Stream
from .wire import Inline


class Hold(Protocol):
    """An open call of HoldLeases."""

    def done(self) -> bool: ...

    def cancel(self) -> object: ...


class Transport(Protocol):
    """Threads may share it. Unavailable means that the server gave no answer."""

    request_limit: int
    """The largest `Message.size` that `run` takes. `get_info` brings it up to date."""

    def get_info(self, deadline: Deadline) -> Any:
        """The GetInfoReply."""

    def call(self, rpc: str, request: bytes, deadline: Deadline) -> Any:
        """The reply to an RPC that moves no tensor: Describe, Release, RenewLeases or OpenLane."""

    def run(self, message: Message, deadline: Deadline) -> Reply: ...

    def open_stream(self) -> Stream:
        """For the running event loop. It does not block."""

    def upload(self, x: Inline, deadline: Deadline, call_bytes: int | None, share: bool) -> Any:
        """Returns the ResidentTensor.

        With `call_bytes`, the size of all a call's operands, `x` is one of them and goes unchecked.
        `share` is as for `put`.
        """

    def download(self, tensor: dict[str, str], release: bool, deadline: Deadline) -> Inline:
        """`tensor` has the fields of ResidentTensor that identify it."""

    def hold_leases(self) -> Hold:
        """Tells the server that this client is connected, until the Hold is done."""

    def close(self) -> None:
        """Calls under way, and later ones, raise FailedPrecondition."""
