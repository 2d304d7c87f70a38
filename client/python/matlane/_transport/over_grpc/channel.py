"""A gRPC channel to one server, which sends serialised messages."""

import contextlib
import secrets
from collections.abc import Iterator
from typing import Any

import grpc

from ..._errors import Error, FailedPrecondition, Unavailable, from_status
from ..._schema import SERVICE, message
from ..deadline import Deadline
from ..settings import Settings, plain_address

CHUNK_BYTES = 1 << 20
_PING_AFTER_MS = 5000
# With no call under way, gRPC may look for the answer only every 5 s.
_PING_TIMEOUT_MS = 6000


class Channel:
    def __init__(self, target: str, host: str, settings: Settings) -> None:
        self.address = plain_address(target)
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
        metadata = [("matlane-request-bytes", str(largest)), *self._metadata]
        if deadline.traceparent:
            metadata.append(("traceparent", deadline.traceparent))
        stub = self._stubs[rpc] if wait else self._stubs[rpc].future
        return stub(request, timeout=deadline.remaining(), metadata=metadata)

    @contextlib.contextmanager
    def translating(self) -> Iterator[None]:
        """Turns gRPC's failures into this package's."""
        try:
            yield
        except (grpc.RpcError, ValueError) as failure:
            raise self._translate(failure) from None

    def call(self, rpc: str, request: bytes, deadline: Deadline) -> Any:
        try:
            return self.start(rpc, request, len(request), deadline)
        except (grpc.RpcError, ValueError) as failure:
            raise self._translate(failure) from None

    def _translate(self, failure: grpc.RpcError | ValueError) -> Error | ValueError:
        if self._closed:
            return FailedPrecondition("the client is closed")
        if isinstance(failure, ValueError):
            return failure
        # This client cancels nothing that it waits for, so a stopping server did.
        if failure.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED):
            return Unavailable(f"{self.address} is unavailable: {failure.details()}")
        metadata: Any = failure.trailing_metadata()
        trailer = dict(metadata or ())
        code, meaning = failure.code().value
        text = failure.details() or f"the server answered: {meaning}"
        retry_after = int(trailer.get("matlane-retry-after-ms", 0)) / 1000
        return from_status(code, text, retry_after, trailer.get("matlane-request-id"))
