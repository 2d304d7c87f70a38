"""A Stream on a lane, which the event loop itself reads and writes. Tensors travel inline."""

import asyncio
import threading

from ..._errors import Error
from ..._schema import message as message_type
from ..deadline import Deadline
from ..stream import Stream
from . import connection
from .connection import frame
from .lane import Lane
from .pool import LanePool

_parse_reply = message_type("ExecuteReply").FromString


class LaneStream(Stream):
    """It gives its lane back to the pool, and ends, as soon as all its calls are answered."""

    def __init__(self, pool: LanePool, request_limit: int) -> None:
        super().__init__(pool.address, request_limit)
        self._pool = pool
        self._lane: Lane | None = None
        self._unwritten = bytearray()
        self._silent_ticks = 0
        self._timer: asyncio.TimerHandle | None = None

    def _start(self) -> None:
        if lane := self._pool.take_idle():
            self._attach(lane)
        else:
            threading.Thread(target=self._open, name="matlane-lane", daemon=True).start()

    def _send(self, request: bytes) -> None:
        waiting_for_room = bool(self._unwritten)
        self._unwritten += frame(connection.MESSAGE, request)
        if self._lane and not waiting_for_room:
            self._write_some(self._lane)

    def _open(self) -> None:
        """Runs on a thread of its own."""
        lane, refused = None, False
        try:
            lane = self._pool.open(Deadline(None))
            refused = lane is None
        except Error:
            pass
        finally:
            if lane is None:
                self._post(self._end, refused)
            elif not self._post(self._attach, lane):
                self._pool.give_back(lane)

    def _attach(self, lane: Lane) -> None:
        self._lane = lane
        self.loop.add_reader(lane.connection.descriptor, self._read, lane)
        self._timer = self.loop.call_later(connection.TICK_SECONDS, self._tick, lane)
        if self._unwritten:
            self._write_some(lane)

    def _write_some(self, lane: Lane, had_to_wait: bool = False) -> None:
        try:
            del self._unwritten[: lane.connection.send(self._unwritten)]
        except OSError:
            self._abandon(lane)
            return
        if self._unwritten and not had_to_wait:
            self.loop.add_writer(lane.connection.descriptor, self._write_some, lane, True)
        elif had_to_wait and not self._unwritten:
            self.loop.remove_writer(lane.connection.descriptor)
            self._give_back_if_idle(lane)

    def _read(self, lane: Lane) -> None:
        self._silent_ticks = 0
        try:
            contents = lane.connection.receive()
        except OSError:
            self._abandon(lane)
            return
        for content in contents:
            self._deliver(_parse_reply(content).outcomes)
        self._give_back_if_idle(lane)

    def _give_back_if_idle(self, lane: Lane) -> None:
        # A frame that cancels an answered call may still be half written.
        if not (self._waiting or self._unwritten):
            self._detach(lane)
            self._pool.give_back(lane)

    def _tick(self, lane: Lane) -> None:
        self._silent_ticks += 1
        if self._silent_ticks < connection.SILENT_TICKS:
            self._timer = self.loop.call_later(connection.TICK_SECONDS, self._tick, lane)
        else:
            self._pool.close_idle()
            self._abandon(lane)

    def _abandon(self, lane: Lane) -> None:
        self.loop.remove_writer(lane.connection.descriptor)
        self._detach(lane)
        lane.close()
        self._pool.back_off()

    def _detach(self, lane: Lane) -> None:
        self._lane = None
        self.loop.remove_reader(lane.connection.descriptor)
        if self._timer:
            self._timer.cancel()
        self._end()
