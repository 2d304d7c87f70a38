"""One server at one address, and the RPCs that a client makes of it."""

import contextlib
import dataclasses
import math
import re
import time
from collections.abc import Iterator
from typing import Any

import grpc
import numpy as np

from . import _wire as wire
from ._errors import (
    DataLoss,
    DeadlineExceeded,
    FailedPrecondition,
    InvalidArgument,
    Unavailable,
    from_rpc,
)
from ._schema import SERVICE, message

# Past this, streaming beats one message even where the server would take it.
_LARGEST_REQUEST = 32 << 20
_CHUNK_BYTES = 1 << 20
# More than a chunk's framing takes.
_FRAMING_BYTES = 32
# gRPC's timeouts overflow eventually.
_LONGEST_SECONDS = 1e7


class Deadline:
    """What all the RPCs of one call share: its time limit, and its trace."""

    def __init__(self, timeout: float | None, traceparent: str | None = None) -> None:
        if timeout is not None and math.isnan(timeout):
            raise InvalidArgument("timeout is nan, but must be a number of seconds")
        if traceparent is not None and not re.fullmatch(
            r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}", traceparent
        ):
            raise InvalidArgument(f"traceparent is {traceparent!r}, which is not in W3C's form")
        self._timeout = timeout
        self._start = time.monotonic()
        self.metadata = () if traceparent is None else (("traceparent", traceparent),)

    def remaining(self) -> float | None:
        """Seconds left, or None without a limit. Raises if there are none."""
        if self._timeout is None:
            return None
        left = self._start + min(self._timeout, _LONGEST_SECONDS) - time.monotonic()
        if left <= 0:
            raise self.exceeded()
        return left

    def exceeded(self) -> DeadlineExceeded:
        return DeadlineExceeded(f"no answer within the timeout of {self._timeout:g} s")


@dataclasses.dataclass(frozen=True, repr=False)
class Dialing:
    """How a client connects to each of its replicas."""

    timeout: float
    credentials: Any
    server_name: str | None
    token: str | None


class Replica:
    def __init__(self, target: str, host: str, dialing: Dialing) -> None:
        """`target` is one address in gRPC's form, and `host` the name its certificate needs."""
        self.address = re.sub("^ipv[46]:", "", target)
        # Whether its last word was an answer. Calls prefer replicas that are up.
        self.up = False
        self.request_limit = 1 << 20
        self._closed = False
        self._token = (
            () if dialing.token is None else (("authorization", f"Bearer {dialing.token}"),)
        )
        options: list[tuple[str, Any]] = [
            ("grpc.max_receive_message_length", -1),
            ("grpc.max_send_message_length", -1),
            # gRPC's default would cut a chunk into 64 frames.
            ("grpc.http2.max_frame_size", 4 * _CHUNK_BYTES),
            ("grpc.use_local_subchannel_pool", 1),
            ("grpc.enable_http_proxy", 0),
            ("grpc.enable_retries", 0),
            ("grpc.initial_reconnect_backoff_ms", 100),
            ("grpc.max_reconnect_backoff_ms", 1000),
            # Despite its name, this is how long an attempt to connect may take.
            ("grpc.min_reconnect_backoff_ms", int(min(max(dialing.timeout, 1), 60) * 1000)),
            # Finds a replica whose machine has vanished, also under unacknowledged writes.
            ("grpc.keepalive_time_ms", 20_000),
            ("grpc.http2.max_pings_without_data", 0),
            ("grpc.keepalive_timeout_ms", 20_000),
        ]
        if dialing.credentials is None:
            self._channel = grpc.insecure_channel(target, options)
        else:
            options.append(("grpc.ssl_target_name_override", dialing.server_name or host))
            self._channel = grpc.secure_channel(target, dialing.credentials, options)
        self._stubs: dict[str, Any] = {}

    def close(self) -> None:
        self._closed = True
        self._channel.close()

    def start(self, rpc: str, request: Any, largest: int, deadline: Deadline) -> Any:
        """Starts an RPC on serialised messages of at most `largest` bytes."""
        if rpc not in self._stubs:
            method = SERVICE.methods_by_name[rpc]
            kinds = {
                "Upload": "stream_unary",
                "Download": "unary_stream",
                "Execute": "stream_stream",
            }
            self._stubs[rpc] = getattr(self._channel, kinds.get(rpc, "unary_unary"))(
                f"/{SERVICE.full_name}/{rpc}",
                response_deserializer=message(method.output_type.name).FromString,
            )
        metadata = (("matlane-request-bytes", str(largest)), *self._token, *deadline.metadata)
        return self._stubs[rpc](request, timeout=deadline.remaining(), metadata=metadata)

    @contextlib.contextmanager
    def translating(self) -> Iterator[None]:
        """Turns gRPC's failures into this package's."""
        try:
            yield
        except (grpc.RpcError, ValueError) as failure:
            if self._closed:
                raise FailedPrecondition("the client is closed") from None
            if isinstance(failure, ValueError):
                raise
            # This client cancels nothing that it waits for, so a stopping server did.
            if failure.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED):
                self.up = False
                raise Unavailable(f"{self.address} is unavailable: {failure.details()}") from None
            raise from_rpc(failure) from None

    def call(self, rpc: str, request: bytes, deadline: Deadline) -> Any:
        with self.translating():
            return self.start(rpc, request, len(request), deadline)

    def get_info(self, deadline: Deadline) -> Any:
        info = self.call("GetInfo", b"", deadline)
        self.request_limit = min(info.max_message_bytes, _LARGEST_REQUEST)
        self.up = True
        return info

    def lost(self, tokens: list[str], deadline: Deadline) -> set[str]:
        request = wire.serialize("RenewLeasesRequest", {"handles": tokens})
        return set(self.call("RenewLeases", request, deadline).lost)

    def upload(self, x: wire.Inline, unchecked: bool, deadline: Deadline) -> Any:
        """Returns the ResidentTensor."""
        first = wire.serialize("UploadRequest", {"unchecked": unchecked}) + b"".join(
            wire.nest("UploadRequest", "outline", wire.encode(x, with_data=False))
        )
        size = min(_CHUNK_BYTES, self.request_limit - _FRAMING_BYTES, x.size)

        def messages() -> Iterator[bytes]:
            yield first
            for chunk in wire.chunks(x, size):
                yield b"".join(wire.nest("UploadRequest", "data", [chunk]))

        largest = max(len(first), size + _FRAMING_BYTES)
        with self.translating():
            return self.start("Upload", messages(), largest, deadline)

    def download(self, tensor: dict[str, str], release: bool, deadline: Deadline) -> wire.Inline:
        request = wire.serialize("DownloadRequest", {"tensor": tensor, "release": release})
        with self.translating():
            replies = self.start("Download", request, len(request), deadline)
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
