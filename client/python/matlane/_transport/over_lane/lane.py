"""Blocking calls on a lane, one at a time, with their large tensors in shared memory."""

import functools
import os
import select
import struct
import time
from typing import Any

from ..._errors import Error, ResourceExhausted, from_outcome
from ..._schema import message as message_type
from .. import codec, wire
from ..deadline import Deadline
from ..message import Message, Reply
from . import connection
from .connection import Connection, frame
from .memory import SharedMemory, lay_out

# Operands are quicker in their message unless they take more than this.
_LEAST_SHARED_BYTES = 32 << 10
# Waking an idle core takes longer than a small call does, so a caller looks for its answer for this
# long before it sleeps. If none comes, it does not spin for so many calls.
_SPIN_SECONDS = 150e-6
_CALLS_AFTER_VAIN_SPIN = 64
_parse_reply = message_type("ExecuteReply").FromString


@functools.lru_cache(maxsize=256)
def _shared_bytes_field(size: int) -> bytes:
    return wire.serialize("ExecuteCall", {"shared_bytes": size})


class Silence(Exception):
    """The server has frozen."""


class Lane:
    """After any exception that `run` raises, it must be closed."""

    def __init__(self, offer: Any, deadline: Deadline) -> None:
        """Takes up an OpenLaneReply, or raises OSError."""
        self.connection = Connection(offer, deadline)
        self.idle_since = time.monotonic()
        self._max_shared_bytes: int = offer.max_shared_bytes
        self._calls_before_spin = 0
        self._events = select.poll()
        self._events.register(self.connection.descriptor, select.POLLIN)

    def run(self, message: Message, limit: int, deadline: Deadline) -> Reply | Error | None:
        """The server's answer, or None if the call is for the Transport.

        `limit` is the largest message that the server takes.
        """
        link, answer = self.connection, None
        if request := self._request(message, limit, deadline):
            content = self._exchange(frame(connection.MESSAGE, request), deadline)
            answer = self._answer(_parse_reply(content).outcomes[0], message)
        if link.operands and not link.operands.release():
            link.operands = None
        if link.results and not link.results.release():
            link.results = None
        return answer

    def close(self) -> None:
        self.connection.close()

    def _request(self, message: Message, limit: int, deadline: Deadline) -> bytes | None:
        """An ExecuteRequest, with the operand memory filled for it."""
        arrays = message.arrays()
        if sum([array.data.nbytes for array in arrays]) <= _LEAST_SHARED_BYTES:
            work, size = codec.encode(message), 0
        else:
            offsets, size = lay_out(arrays)
            work = codec.encode(message, offsets)
            if len(work) > limit or not (memory := self._operand_memory(size, deadline)):
                return None
            memory.write(arrays, offsets)
        fields = _shared_bytes_field(size)
        if (timeout := deadline.remaining()) or deadline.traceparent:
            context = {"timeout_seconds": timeout, "traceparent": deadline.traceparent}
            fields += wire.serialize("ExecuteCall", context)
        request = codec.as_execute_request(message.rpc, fields, work)
        return request if len(request) <= limit else None

    def _operand_memory(self, size: int, deadline: Deadline) -> SharedMemory | None:
        if size > self._max_shared_bytes:
            return None
        link = self.connection
        if not (link.operands and link.operands.claim(size)):
            self._exchange(frame(connection.OPERAND_MEMORY, struct.pack("<q", size)), deadline)
        return link.operands

    def _answer(self, outcome: Any, message: Message) -> Reply | Error | None:
        operands, results = self.connection.operands, self.connection.results
        if outcome.code:
            error = from_outcome(outcome)
            # The memories take room that the Transport would not need.
            crowded = any(memory and memory.alive for memory in (operands, results))
            return None if crowded and isinstance(error, ResourceExhausted) else error
        if results is None:
            return codec.decode(outcome.reply, message)
        reply = codec.decode(outcome.reply, message, results.mapping)
        return reply if results.alive or not codec.has_shared_arrays(outcome.reply) else None

    def _exchange(self, request: bytes, deadline: Deadline) -> bytes:
        """Sends a frame, and gives the content of its answer."""
        link = self.connection
        if (sent := link.send(request)) < len(request):
            self._send_rest(memoryview(request)[sent:], deadline)
        contents = link.receive() if self._spin() else []
        while not contents:
            self._wait(deadline)
            contents = link.receive()
        return contents[0]

    def _spin(self) -> bool:
        """Whether there is something to read."""
        if self._calls_before_spin:
            self._calls_before_spin -= 1
            return False
        end = time.perf_counter() + _SPIN_SECONDS
        while time.perf_counter() < end:
            if self._events.poll(0):
                return True
            # One of the server's threads may be waiting for this core.
            os.sched_yield()
        self._calls_before_spin = _CALLS_AFTER_VAIN_SPIN
        return False

    def _send_rest(self, rest: memoryview, deadline: Deadline) -> None:
        link = self.connection
        self._events.modify(link.descriptor, select.POLLIN | select.POLLOUT)
        while rest:
            self._wait(deadline)
            # Only heartbeats can come before the request is whole.
            link.receive()
            rest = rest[link.send(rest) :]
        self._events.modify(link.descriptor, select.POLLIN)

    def _wait(self, deadline: Deadline) -> None:
        tick = connection.TICK_SECONDS
        for _ in range(connection.SILENT_TICKS):
            if self._events.poll(1000 * min(deadline.remaining() or tick, tick)):
                return
        deadline.remaining()
        raise Silence
