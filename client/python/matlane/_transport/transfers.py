"""One attempt at moving a tensor in chunks."""

import contextlib
import queue
import secrets
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._errors import DataLoss, ResourceExhausted
from . import wire
from .replica import CHUNK_BYTES, Deadline, Replica

# More than a chunk's framing takes.
_FRAMING_BYTES = 32
# A stream moves 1 MiB in a round trip, which up to this one is about 500 MB/s.
_NEAR_SECONDS = 0.002
_LEAST_PART_BYTES = 2 * CHUNK_BYTES
# Fewer would not pay for the round trip that comes first.
_FEWEST_PARTS = 4


def upload(at: Replica, x: wire.Inline, deadline: Deadline, call_bytes: int | None = None) -> Any:
    """Returns the ResidentTensor.

    With `call_bytes`, the size of all a call's operands, `x` is one of them and goes unchecked.
    """
    head = {"unchecked": call_bytes is not None, "call_bytes": call_bytes}
    count = min(at.max_upload_parts, x.nbytes // _LEAST_PART_BYTES)
    if count >= _FEWEST_PARTS and not _is_near(at, deadline):
        # Each part reserves a chunk, so one call may fit where they do not.
        with contextlib.suppress(ResourceExhausted):
            return _upload_in_parts(at, x, head, count, deadline)
    with at.translating():
        return at.start("Upload", *_messages(at, x, head, 0, x.nbytes), deadline)


def _is_near(at: Replica, deadline: Deadline) -> bool:
    if not at.near:
        start = time.monotonic()
        at.lost([], deadline)
        at.near = time.monotonic() - start < _NEAR_SECONDS
    return at.near


def _upload_in_parts(
    at: Replica, x: wire.Inline, head: dict[str, Any], count: int, deadline: Deadline
) -> Any:
    share, upload_id = -(-x.nbytes // count), secrets.randbits(64)
    ended: queue.SimpleQueue[Any] = queue.SimpleQueue()
    with at.translating(), contextlib.ExitStack() as calls:
        for index in range(count):
            first = {**head, "part": {"upload_id": upload_id, "index": index, "count": count}}
            messages = _messages(at, x, first, index * share, (index + 1) * share)
            call = at.start("Upload", *messages, deadline, wait=False)
            calls.callback(call.cancel)
            call.add_done_callback(ended.put)
        # All give the same answer, but cancelling one would release the tensor.
        return [ended.get().result() for _ in range(count)].pop()


def _messages(
    at: Replica, x: wire.Inline, head: dict[str, Any], start: int, end: int
) -> tuple[Iterator[bytes], int]:
    """One call's messages for the bytes from `start` to `end`, and the most that one takes."""
    first = wire.serialize("UploadRequest", head) + b"".join(
        wire.nest("UploadRequest", "outline", wire.encode(x, with_data=False))
    )
    size = min(CHUNK_BYTES, at.request_limit - _FRAMING_BYTES, x.size)

    def messages() -> Iterator[bytes]:
        yield first
        for chunk in wire.chunks(x, size, start, end):
            yield b"".join(wire.nest("UploadRequest", "data", [chunk]))

    return messages(), max(len(first), size + _FRAMING_BYTES)


def download(at: Replica, tensor: dict[str, str], release: bool, deadline: Deadline) -> wire.Inline:
    request = wire.serialize("DownloadRequest", {"tensor": tensor, "release": release})
    with at.translating():
        replies = at.start("Download", request, len(request), deadline)
        try:
            result = wire.decode(next(replies).outline, {}, with_data=False)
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
