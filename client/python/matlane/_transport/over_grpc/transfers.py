"""One attempt at moving a tensor in chunks."""

import contextlib
import queue
import secrets
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..._errors import DataLoss, ResourceExhausted
from .. import wire
from ..deadline import Deadline
from .channel import CHUNK_BYTES, Channel

# More than a chunk's framing takes.
_FRAMING_BYTES = 32
# A stream moves 1 MiB in a round trip, which up to this one is about 500 MB/s.
_NEAR_SECONDS = 0.002
_LEAST_PART_BYTES = 2 * CHUNK_BYTES
# Fewer would not pay for the round trip that comes first.
_FEWEST_PARTS = 4


class Uploader:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        # The server's limits, once they are known.
        self.request_limit = 1 << 20
        self.max_parts = 0
        # A round trip has been so quick that one stream can fill the link.
        self._near = False

    def upload(
        self, x: wire.Inline, deadline: Deadline, call_bytes: int | None, share: bool
    ) -> Any:
        head = {
            "unchecked": call_bytes is not None,
            "call_bytes": call_bytes,
            "share": share,
        }
        count = min(self.max_parts, x.nbytes // _LEAST_PART_BYTES)
        if count >= _FEWEST_PARTS and not self._is_near(deadline):
            # Each part reserves a chunk, so one call may fit where they do not.
            with contextlib.suppress(ResourceExhausted):
                return self._upload_in_parts(x, head, count, deadline)
        with self._channel.translating():
            return self._channel.start("Upload", *self._messages(x, head, 0, x.nbytes), deadline)

    def _is_near(self, deadline: Deadline) -> bool:
        if not self._near:
            start = time.monotonic()
            self._channel.call("RenewLeases", b"", deadline)
            self._near = time.monotonic() - start < _NEAR_SECONDS
        return self._near

    def _upload_in_parts(
        self, x: wire.Inline, head: dict[str, Any], count: int, deadline: Deadline
    ) -> Any:
        share, upload_id = -(-x.nbytes // count), secrets.randbits(64)
        ended: queue.SimpleQueue[Any] = queue.SimpleQueue()
        with self._channel.translating(), contextlib.ExitStack() as calls:
            for index in range(count):
                first = {**head, "part": {"upload_id": upload_id, "index": index, "count": count}}
                messages = self._messages(x, first, index * share, (index + 1) * share)
                call = self._channel.start("Upload", *messages, deadline, wait=False)
                calls.callback(call.cancel)
                call.add_done_callback(ended.put)
            # All give the same answer, but cancelling one would release the tensor.
            return [ended.get().result() for _ in range(count)].pop()

    def _messages(
        self, x: wire.Inline, head: dict[str, Any], start: int, end: int
    ) -> tuple[Iterator[bytes], int]:
        """One call's messages for the bytes from `start` to `end`, and the most that one takes."""
        first = wire.serialize("UploadRequest", head) + b"".join(
            wire.nest("UploadRequest", "outline", wire.encode(x, with_data=False))
        )
        size = min(CHUNK_BYTES, self.request_limit - _FRAMING_BYTES, x.size)

        def messages() -> Iterator[bytes]:
            yield first
            for chunk in wire.chunks(x, size, start, end):
                yield b"".join(wire.nest("UploadRequest", "data", [chunk]))

        return messages(), max(len(first), size + _FRAMING_BYTES)


def download(
    channel: Channel, tensor: dict[str, str], release: bool, deadline: Deadline
) -> wire.Inline:
    request = wire.serialize("DownloadRequest", {"tensor": tensor, "release": release})
    with channel.translating():
        replies = channel.start("Download", request, len(request), deadline)
        try:
            result = wire.decode(next(replies).outline, with_data=False)
            _fill(result, (reply.data for reply in replies))
            return result
        finally:
            replies.cancel()


def _fill(x: wire.Inline, chunks: Iterator[bytes]) -> None:
    chunk = memoryview(b"")
    for raw in x.parts.values():
        room = raw.data.reshape(-1).view(np.uint8).data
        while room:
            if not chunk:
                if (data := next(chunks, None)) is None:
                    raise DataLoss("a download ended before all its bytes had come")
                chunk = memoryview(data)
            count = min(len(room), len(chunk))
            room[:count] = chunk[:count]
            room, chunk = room[count:], chunk[count:]
    if chunk or any(chunks):
        raise DataLoss("a download brought more bytes than its outline has")
