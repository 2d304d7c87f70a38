"""One server at one address, and the RPCs that a client makes of it."""

import contextlib
import math
import re
import secrets
import time
from collections.abc import Iterator
from typing import Any

import grpc

from .._errors import (
    DeadlineExceeded,
    FailedPrecondition,
    InvalidArgument,
    Unavailable,
    from_rpc,
)
from .._schema import SERVICE, message
from . import wire
from .settings import Settings

# Past this, streaming beats one message even where the server would take it.
_LARGEST_REQUEST = 32 << 20
CHUNK_BYTES = 1 << 20
# gRPC's timeouts overflow eventually.
_LONGEST_SECONDS = 1e7
_PING_AFTER_MS = 5000
# With no call under way, gRPC may look for the answer only every 5 s.
_PING_TIMEOUT_MS = 6000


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
        self.metadata = () if traceparent is None else (("traceparent", traceparent),)
        self.start()

    def start(self) -> None:
        """Counts the time limit from now."""
        self._start = time.monotonic()

    def end(self) -> float:
        """In the time of time.monotonic()."""
        if self._timeout is None:
            return math.inf
        return self._start + min(self._timeout, _LONGEST_SECONDS)

    def remaining(self) -> float | None:
        """Seconds left, or None without a limit. Raises if there are none."""
        if self._timeout is None:
            return None
        left = self.end() - time.monotonic()
        if left <= 0:
            raise self.exceeded()
        return left

    def exceeded(self) -> DeadlineExceeded:
        return DeadlineExceeded(f"no answer within the timeout of {self._timeout:g} s")


class Replica:
    def __init__(self, target: str, host: str, settings: Settings) -> None:
        """`target` is one address in gRPC's form, and `host` the name its certificate needs."""
        self.address = re.sub("^ipv[46]:", "", target)
        # Whether its last word was an answer. Calls prefer replicas that are up.
        self.up = False
        # A call has timed out here. It is passed over until it answers a probe.
        self.doubted = False
        self.request_limit = 1 << 20
        self.max_upload_parts = 0
        # A round trip has been so quick that one stream can fill the link.
        self.near = False
        self._closed = False
        self._metadata = [("matlane-client-id", str(secrets.randbits(64) or 1))]
        if settings.token:
            self._metadata.append(("authorization", f"Bearer {settings.token}"))
        options: list[tuple[str, Any]] = [
            ("grpc.max_receive_message_length", -1),
            ("grpc.max_send_message_length", -1),
            # gRPC's default would cut a chunk into 64 frames.
            ("grpc.http2.max_frame_size", 4 * CHUNK_BYTES),
            ("grpc.use_local_subchannel_pool", 1),
            # No proxy variable may divert a call. gRPC has two sets of them.
            ("grpc.enable_http_proxy", 0),
            ("grpc.address_http_proxy_enabled_addresses", ""),
            ("grpc.enable_retries", 0),
            ("grpc.initial_reconnect_backoff_ms", 100),
            ("grpc.max_reconnect_backoff_ms", 1000),
            # Despite its name, this is how long an attempt to connect may take.
            ("grpc.min_reconnect_backoff_ms", int(min(max(settings.timeout, 1), 60) * 1000)),
            # Pings find a silent replica, between calls too. Which option times them depends on
            # gRPC's version.
            ("grpc.keepalive_time_ms", _PING_AFTER_MS),
            ("grpc.keepalive_timeout_ms", _PING_TIMEOUT_MS),
            ("grpc.http2.ping_timeout_ms", _PING_TIMEOUT_MS),
            ("grpc.keepalive_permit_without_calls", 1),
            ("grpc.http2.max_pings_without_data", 0),
        ]
        if settings.tls is None:
            self._channel = grpc.insecure_channel(target, options)
        else:
            options.append(("grpc.ssl_target_name_override", settings.server_name or host))
            credentials = grpc.ssl_channel_credentials(*settings.tls)
            self._channel = grpc.secure_channel(target, credentials, options)
        self._stubs: dict[str, Any] = {}

    def close(self) -> None:
        self._closed = True
        self._channel.close()

    def start(
        self, rpc: str, request: Any, largest: int, deadline: Deadline, wait: bool = True
    ) -> Any:
        """Starts an RPC on serialised messages of at most `largest` bytes.

        One that has a single reply gives that reply or, without `wait`, a grpc.Future.
        """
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
        metadata = (("matlane-request-bytes", str(largest)), *self._metadata, *deadline.metadata)
        stub = self._stubs[rpc] if wait else self._stubs[rpc].future
        return stub(request, timeout=deadline.remaining(), metadata=metadata)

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
            if failure.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
                self.doubted = True
            raise from_rpc(failure) from None

    def call(self, rpc: str, request: bytes, deadline: Deadline) -> Any:
        with self.translating():
            return self.start(rpc, request, len(request), deadline)

    def get_info(self, deadline: Deadline) -> Any:
        info = self.call("GetInfo", b"", deadline)
        self.request_limit = min(info.max_message_bytes, _LARGEST_REQUEST)
        self.max_upload_parts = info.max_upload_parts
        self.up, self.doubted = True, False
        return info

    def lost(self, tokens: list[str], deadline: Deadline) -> set[str]:
        request = wire.serialize("RenewLeasesRequest", {"handles": tokens})
        return set(self.call("RenewLeases", request, deadline).lost)
