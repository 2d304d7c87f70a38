"""One attempt at moving a tensor in chunks."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from . import _wire as wire
from ._errors import DataLoss
from ._replica import CHUNK_BYTES, Deadline, Replica

# More than a chunk's framing takes.
_FRAMING_BYTES = 32


def upload(at: Replica, x: wire.Inline, deadline: Deadline, call_bytes: int | None = None) -> Any:
    """Returns the ResidentTensor.

    With `call_bytes`, the size of all a call's operands, `x` is one of them and goes unchecked.
    """
    head = {"unchecked": call_bytes is not None, "call_bytes": call_bytes}
    first = wire.serialize("UploadRequest", head) + b"".join(
        wire.nest("UploadRequest", "outline", wire.encode(x, with_data=False))
    )
    size = min(CHUNK_BYTES, at.request_limit - _FRAMING_BYTES, x.size)

    def messages() -> Iterator[bytes]:
        yield first
        for chunk in wire.chunks(x, size):
            yield b"".join(wire.nest("UploadRequest", "data", [chunk]))

    largest = max(len(first), size + _FRAMING_BYTES)
    with at.translating():
        return at.start("Upload", messages(), largest, deadline)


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
