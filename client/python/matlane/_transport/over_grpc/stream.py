"""Small calls of the asyncio client, many to a message on one Execute stream."""

import asyncio
import contextlib
import itertools
import queue
import threading
from collections.abc import Iterator
from typing import Any

from ..._errors import Error, Unavailable, from_outcome
from ..._schema import CALL_FIELDS
from .. import wire
from ..deadline import Deadline
from ..interface import Message, Reply
from . import codec
from .channel import Channel

# The server sets this much aside for as long as a stream is open.
_MESSAGE_BYTES = 1 << 20
_IDLE_SECONDS = 1.0
# More than a call's id, timeout and framing take.
_FRAMING_BYTES = 64


class ExecuteStream:
    """Belongs to one event loop. It ends when it has been idle for a while, or when it breaks."""

    def __init__(self, channel: Channel, request_limit: int) -> None:
        self.open = True
        self.loop = asyncio.get_running_loop()
        self._channel = channel
        self._limit = min(_MESSAGE_BYTES, request_limit)
        self._started = False
        self._ids = itertools.count()
        self._waiting: dict[int, asyncio.Future[Any]] = {}
        # Fields of ExecuteRequest, gathered over one turn of the loop.
        self._unsent: wire.Pieces = []
        self._unsent_bytes = 0
        self._messages: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()

    def fits(self, message: Message) -> bool:
        return message.size + _FRAMING_BYTES <= self._limit

    async def run(self, message: Message, deadline: Deadline) -> Reply:
        number, timeout = next(self._ids), deadline.remaining()
        # The server sets memory aside for the RPC, so that begins only once a call has fitted.
        if not self._started:
            self._started = True
            threading.Thread(target=self._read, name="matlane-stream", daemon=True).start()
        work = codec.encode(message)
        if message.rpc == "RunProgram":
            work = wire.nest("ExecuteCall", "program", work)
        else:
            work = wire.nest("OperatorCall", CALL_FIELDS[message.rpc], work)
            work = wire.nest("ExecuteCall", "call", work)
        head = wire.serialize("ExecuteCall", {"id": number, "timeout_seconds": timeout})
        self._write(wire.nest("ExecuteRequest", "calls", [head, *work]))
        outcome = self._waiting[number] = self.loop.create_future()
        try:
            async with asyncio.timeout(timeout):
                answer = await outcome
        except (asyncio.CancelledError, TimeoutError) as interruption:
            self._write([wire.serialize("ExecuteRequest", {"cancel": [number]})])
            if isinstance(interruption, TimeoutError):
                raise deadline.exceeded() from None
            raise
        if answer is None:
            raise Unavailable(f"the stream to {self._channel.address} ended")
        if answer.code:
            raise from_outcome(answer)
        return codec.decode(answer.reply, message)

    def _write(self, pieces: wire.Pieces) -> None:
        size = sum(map(len, pieces))
        if self._unsent_bytes + size > self._limit:
            self._flush()
        if not self._unsent:
            self.loop.call_soon(self._flush)
        # Joined now, since the caller's arrays may change before the flush.
        self._unsent.append(b"".join(pieces))
        self._unsent_bytes += size

    def _flush(self) -> None:
        if self._unsent:
            self._messages.put(b"".join(self._unsent))
            self._unsent, self._unsent_bytes = [], 0

    def _deliver(self, outcomes: Any) -> None:
        for outcome in outcomes:
            waiter = self._waiting.pop(outcome.id)
            if not waiter.done():
                waiter.set_result(outcome)

    def _end(self, only_if_idle: bool) -> None:
        if only_if_idle and self._waiting:
            return
        self.open = False
        self._messages.put(None)
        for waiter in self._waiting.values():
            if not waiter.done():
                waiter.set_result(None)

    # The rest runs on other threads.

    def _post(self, function: Any, argument: object) -> None:
        try:
            self.loop.call_soon_threadsafe(function, argument)
        except RuntimeError:
            # The loop is closed.
            self._messages.put(None)

    def _requests(self) -> Iterator[bytes]:
        while True:
            try:
                message = self._messages.get(timeout=_IDLE_SECONDS)
            except queue.Empty:
                self._post(self._end, True)
                continue
            if message is None:
                return
            yield message

    def _read(self) -> None:
        # Whatever broke the stream, its calls are replayed one by one and so learn their own fate.
        try:
            with contextlib.suppress(Error), self._channel.translating():
                replies = self._channel.start(
                    "Execute", self._requests(), self._limit, Deadline(None)
                )
                for reply in replies:
                    self._post(self._deliver, reply.outcomes)
        finally:
            self._post(self._end, False)
