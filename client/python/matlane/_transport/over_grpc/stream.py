"""A Stream that is a call of Execute."""

import contextlib
import queue
import threading
from collections.abc import Callable, Iterator

from ..._errors import Error
from ..deadline import Deadline
from ..stream import Stream
from .channel import Channel

_IDLE_SECONDS = 1.0


class ExecuteStream(Stream):
    """It ends when it has been idle for a while, or when it breaks."""

    def __init__(self, channel: Channel, request_limit: int) -> None:
        super().__init__(channel.address, request_limit)
        self._channel = channel
        self._messages: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()

    def _start(self) -> None:
        threading.Thread(target=self._read, name="matlane-stream", daemon=True).start()

    def _send(self, request: bytes) -> None:
        self._messages.put(request)

    def _finish(self, only_if_idle: bool) -> None:
        if not (only_if_idle and self._waiting):
            self._messages.put(None)
            self._end()

    # The rest runs on other threads.

    def _tell_loop(self, function: Callable[..., None], argument: object) -> None:
        if not self._post(function, argument):
            self._messages.put(None)

    def _requests(self) -> Iterator[bytes]:
        while True:
            try:
                message = self._messages.get(timeout=_IDLE_SECONDS)
            except queue.Empty:
                self._tell_loop(self._finish, True)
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
                    self._tell_loop(self._deliver, reply.outcomes)
        finally:
            self._tell_loop(self._finish, False)
