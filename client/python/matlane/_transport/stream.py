"""Small calls of the asyncio client, side by side and many to a message."""

import abc
import asyncio
import itertools
from collections.abc import Callable
from typing import Any

from .._errors import Unavailable, from_outcome
from . import codec, wire
from .deadline import Deadline
from .message import Message, Reply

# The server sets this much aside for as long as an Execute stream is open.
_MESSAGE_BYTES = 1 << 20
# More than a call's id, timeout and framing take.
_FRAMING_BYTES = 64


class Stream(abc.ABC):
    """Belongs to the running event loop. It may end at any time, and then stays ended.

    A subclass carries the ExecuteRequests, and hands each reply's outcomes to `_deliver`.
    """

    def __init__(self, address: str, request_limit: int) -> None:
        self.open = True
        # It ended because it could not be had. The server's next stream may be of another kind.
        self.refused = False
        self.loop = asyncio.get_running_loop()
        self._address = address
        self._limit = min(_MESSAGE_BYTES, request_limit)
        self._ids = itertools.count()
        self._waiting: dict[int, asyncio.Future[Any]] = {}
        # Fields of ExecuteRequest, gathered over one turn of the loop.
        self._unsent: list[bytes] = []
        self._unsent_bytes = 0

    @abc.abstractmethod
    def _start(self) -> None:
        """Called at the first call, since a stream costs the server memory. It does not block."""

    @abc.abstractmethod
    def _send(self, request: bytes) -> None:
        """It does not block."""

    def fits(self, message: Message) -> bool:
        return message.size + _FRAMING_BYTES <= self._limit

    async def run(self, message: Message, deadline: Deadline) -> Reply:
        """Cancelling it cancels the call. Unavailable means that the call is unanswered."""
        timeout = deadline.remaining()
        work = codec.encode(message)
        if (number := next(self._ids)) == 0:
            self._start()
        fields = wire.serialize("ExecuteCall", {"id": number, "timeout_seconds": timeout})
        outcome = self._waiting[number] = self.loop.create_future()
        self._write(codec.as_execute_request(message.rpc, fields, work))
        try:
            answer = await (outcome if timeout is None else asyncio.wait_for(outcome, timeout))
        except (asyncio.CancelledError, TimeoutError) as interruption:
            self._write(wire.serialize("ExecuteRequest", {"cancel": [number]}))
            if isinstance(interruption, TimeoutError):
                raise deadline.exceeded() from None
            raise
        if answer is None:
            raise Unavailable(f"the stream to {self._address} ended")
        if answer.code:
            raise from_outcome(answer)
        return codec.decode(answer.reply, message)

    def _write(self, fields: bytes) -> None:
        if self._unsent_bytes + len(fields) > self._limit:
            self._flush()
        if not self._unsent:
            self.loop.call_soon(self._flush)
        self._unsent.append(fields)
        self._unsent_bytes += len(fields)

    def _flush(self) -> None:
        unsent, self._unsent, self._unsent_bytes = self._unsent, [], 0
        if unsent and self.open:
            self._send(b"".join(unsent))

    def _deliver(self, outcomes: Any) -> None:
        for outcome in outcomes:
            waiter = self._waiting.pop(outcome.id)
            if not waiter.done():
                waiter.set_result(outcome)

    def _end(self, refused: bool = False) -> None:
        self.open, self.refused = False, refused
        for waiter in self._waiting.values():
            if not waiter.done():
                waiter.set_result(None)

    def _post(self, function: Callable[..., None], *arguments: object) -> bool:
        """Has the loop make a call, from another thread. False if the loop is closed."""
        try:
            self.loop.call_soon_threadsafe(function, *arguments)
        except RuntimeError:
            return False
        return True
