"""The Transport's methods, as RPCs."""

from typing import Any

from .. import codec, wire
from ..deadline import Deadline
from ..interface import Hold
from ..message import Message, Reply
from ..settings import Settings
from . import transfers
from .channel import Channel
from .stream import ExecuteStream

# Past this, streaming beats one message even where the server would take it.
_LARGEST_REQUEST = 32 << 20


class GrpcTransport:
    def __init__(self, target: str, host: str, settings: Settings) -> None:
        """`target` is one address in gRPC's form, and `host` the name its certificate needs."""
        self._channel = Channel(target, host, settings)
        self._uploader = transfers.Uploader(self._channel)
        self.request_limit = self._uploader.request_limit

    def get_info(self, deadline: Deadline) -> Any:
        info = self._channel.call("GetInfo", b"", deadline)
        self.request_limit = min(info.max_message_bytes, _LARGEST_REQUEST)
        self._uploader.request_limit = self.request_limit
        self._uploader.max_parts = info.max_upload_parts
        return info

    def call(self, rpc: str, request: bytes, deadline: Deadline) -> Any:
        return self._channel.call(rpc, request, deadline)

    def run(self, message: Message, deadline: Deadline) -> Reply:
        request = codec.encode(message)
        return codec.decode(self._channel.call(message.rpc, request, deadline), message)

    def open_stream(self) -> ExecuteStream:
        return ExecuteStream(self._channel, self.request_limit)

    def upload(
        self, x: wire.Inline, deadline: Deadline, call_bytes: int | None, share: bool
    ) -> Any:
        return self._uploader.upload(x, deadline, call_bytes, share)

    def download(self, tensor: dict[str, str], release: bool, deadline: Deadline) -> wire.Inline:
        return transfers.download(self._channel, tensor, release, deadline)

    def hold_leases(self) -> Hold:
        with self._channel.translating():
            hold: Hold = self._channel.start("HoldLeases", b"", 0, Deadline(None), wait=False)
        return hold

    def close(self) -> None:
        self._channel.close()
