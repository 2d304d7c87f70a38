"""The lanes to one server: one for each thread, and each event loop, that is in a call."""

import collections
import contextlib
import threading
import time
import weakref

from ..._errors import (
    Cancelled,
    DeadlineExceeded,
    Error,
    FailedPrecondition,
    Unavailable,
)
from ..deadline import Deadline
from ..interface import Transport
from ..message import Message, Reply
from .connection import own_host
from .lane import Lane, Silence

# After a lane could not be had, or broke, none is asked for during a pause that doubles.
_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 10.0
# A lane that has been spare for this long goes, since the server has only so many.
_SPARE_SECONDS = 2.0


class LanePool:
    """Threads may share it."""

    def __init__(self, address: str, transport: Transport) -> None:
        self.address = address
        self._transport = transport
        self._same_host = False
        self._closed = False
        self._lock = threading.RLock()
        self._all: weakref.WeakSet[Lane] = weakref.WeakSet()
        # The last is the one that was used last. A lane belongs to whoever pops it.
        self._idle: collections.deque[Lane] = collections.deque()
        self._pause = 0.0
        self._resume = -_LONGEST_PAUSE_SECONDS

    def note_host(self, lane_host: str) -> None:
        """From the server's GetInfoReply."""
        self._same_host = lane_host == own_host()

    def run(self, message: Message, deadline: Deadline) -> Reply | None:
        """As Transport.run, for operands of any size. None if the call is for the Transport."""
        if (lane := self.take_idle() or self.open(deadline)) is None:
            return None
        try:
            answer = lane.run(message, self._transport.request_limit, deadline)
        except BaseException as failure:
            # This also cancels the call.
            lane.close()
            if isinstance(failure, Silence):
                self.close_idle()
                raise Unavailable(f"{self.address} has stopped answering") from None
            if isinstance(failure, Error) or not isinstance(failure, OSError):
                raise
            self.back_off()
            return None
        self.give_back(lane)
        if not isinstance(answer, Error):
            return answer
        # This client cancels nothing that it waits for, so a stopping server did.
        if isinstance(answer, Unavailable | Cancelled):
            raise Unavailable(f"{self.address} is unavailable: {answer}")
        try:
            raise answer
        finally:
            # With its traceback it would form a cycle, which holds the operands.
            del answer

    def has_idle(self) -> bool:
        return bool(self._idle)

    def take_idle(self) -> Lane | None:
        while self._idle:
            try:
                lane = self._idle.pop()
            except IndexError:
                break
            if not lane.connection.ended():
                return lane
            lane.close()
        return None

    def may_open(self) -> bool:
        return self._same_host and not self._closed and time.monotonic() >= self._resume

    def open(self, deadline: Deadline) -> Lane | None:
        """Raises what any call would, if the server does not answer."""
        if not self.may_open():
            return None
        try:
            lane = Lane(self._transport.call("OpenLane", b"", deadline), deadline)
        except (Unavailable, DeadlineExceeded):
            raise
        except (Error, OSError):
            self.back_off()
            return None
        with self._lock:
            self._all.add(lane)
            if not self._closed:
                return lane
        lane.close()
        raise FailedPrecondition("the client is closed")

    def give_back(self, lane: Lane) -> None:
        """For a lane that has no unanswered call."""
        now = lane.idle_since = time.monotonic()
        self._idle.append(lane)
        if self._closed:
            self.close_idle()
        elif len(self._idle) > 1:
            with contextlib.suppress(IndexError):
                while now - self._idle[0].idle_since > _SPARE_SECONDS:
                    self._idle.popleft().close()

    def back_off(self) -> None:
        with self._lock:
            # Threads that fail together count once.
            if (waited := time.monotonic() - self._resume) >= 0:
                longer = 2 * self._pause if waited < _LONGEST_PAUSE_SECONDS else 0
                self._pause = min(max(longer, _FIRST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS)
                self._resume = time.monotonic() + self._pause

    def close_idle(self) -> None:
        while lane := self.take_idle():
            lane.close()

    def close(self) -> None:
        """Calls under way are left to the Transport."""
        with self._lock:
            self._closed = True
            lanes = list(self._all)
        for lane in lanes:
            lane.connection.interrupt()
        self.close_idle()
