"""What a way of reaching one server must provide. `over_grpc` is such a way.

A Transport moves messages and tensors, and raises only this package's errors. It repeats nothing:
replays, replicas, leases and prepared programs are the session's.
"""

import asyncio
import dataclasses
from typing import Any, NamedTuple, Protocol

from .deadline import Deadline
from .wire import Inline

# More than a field's tag and length take.
_FIELD_BYTES = 8


def operand_size(x: Inline | bytes) -> int:
    """An upper bound on what it adds to a message."""
    return _FIELD_BYTES + (x.size if isinstance(x, Inline) else len(x))


@dataclasses.dataclass(repr=False, slots=True)
class Message:
    """The request of an operator or a program, with its tensors still in the caller's memory."""

    rpc: str
    # Serialised fields. They come before the operands.
    fields: list[bytes]
    # By field name. One that is on the server is a serialised Operand.
    operands: list[tuple[str, Inline | bytes]]

    @property
    def size(self) -> int:
        """An upper bound on what it takes when it is serialised with its tensors."""
        return sum(map(len, self.fields)) + sum([operand_size(x) for _, x in self.operands])


class Reply(NamedTuple):
    # An Inline, or a ResidentTensor for a result that stayed on the server.
    results: list[Any]
    # A CallStats message.
    stats: Any
    prepared_program: bytes


class Stream(Protocol):
    """Carries one event loop's calls side by side. It may end at any time, and then stays ended."""

    open: bool
    loop: asyncio.AbstractEventLoop

    def fits(self, message: Message) -> bool: ...

    async def run(self, message: Message, deadline: Deadline) -> Reply:
        """Cancelling it cancels the call. Unavailable means that the call is unanswered."""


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
        """The reply to an RPC that moves no tensor: Describe, Release or RenewLeases."""

    def run(self, message: Message, deadline: Deadline) -> Reply: ...

    def open_stream(self) -> Stream:
        """For the running event loop. It does not block."""

    def upload(self, x: Inline, deadline: Deadline, call_bytes: int | None) -> Any:
        """Returns the ResidentTensor.

        With `call_bytes`, the size of all a call's operands, `x` is one of them and goes unchecked.
        """

    def download(self, tensor: dict[str, str], release: bool, deadline: Deadline) -> Inline:
        """`tensor` has the fields of ResidentTensor that identify it."""

    def hold_leases(self) -> Hold:
        """Tells the server that this client is connected, until the Hold is done."""

    def close(self) -> None:
        """Calls under way, and later ones, raise FailedPrecondition."""
