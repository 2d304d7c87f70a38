"""A lane's socket: opening it, and the frames on it."""

import array
import contextlib
import os
import secrets
import select
import socket
import struct
import threading
import weakref
from pathlib import Path
from typing import Any

from ..deadline import Deadline
from .memory import SharedMemory

# The kinds of frame.
MESSAGE, OPERAND_MEMORY, _HEARTBEAT = range(3)

# A server that owes an answer has frozen once it is silent for so many ticks. They are counted, and
# not timed, so that a client that was itself suspended does not blame the server.
TICK_SECONDS = 1.0
SILENT_TICKS = 11

_SOCKET_PREFIX = "matlane-lane-"
_PROOF_BYTES = 32
_OFFER_SECONDS = 5.0
_FRAME_HEAD = struct.Struct("<II")
_READ_BYTES = 64 << 10
# Room for a control message with a few descriptors.
_CONTROL_BYTES = 32
# Plain integers, since arithmetic on enums is slow. A system that lacks them has no lane.
_NO_SIGNAL, _CLOSE_ON_EXEC, _TRUNCATED = (
    int(getattr(socket, name, 0)) for name in ("MSG_NOSIGNAL", "MSG_CMSG_CLOEXEC", "MSG_CTRUNC")
)


def own_host() -> str | None:
    """GetInfoReply.lane_host as this thread sees it, if /proc tells."""
    try:
        boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot_id} {os.readlink('/proc/thread-self/ns/net')}"
    except OSError:
        return None


def frame(kind: int, content: bytes) -> bytes:
    return _FRAME_HEAD.pack(len(content), kind) + content


class Connection:
    """One thread uses it at a time, and none of its methods but the constructor blocks.

    After an OSError it is of no more use.
    """

    def __init__(self, offer: Any, deadline: Deadline) -> None:
        """Takes up an OpenLaneReply."""
        if not (
            offer.host == own_host()
            and offer.socket.startswith(_SOCKET_PREFIX)
            and len(offer.proof) == _PROOF_BYTES
        ):
            raise ConnectionRefusedError("no lane was offered on this machine")
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
        # Keeps `interrupt` from reaching a descriptor that has been closed, and then reused.
        self._closing = threading.RLock()
        weakref.finalize(self, self._socket.close)
        try:
            self._greet(offer, min(deadline.remaining() or _OFFER_SECONDS, _OFFER_SECONDS))
        except BaseException:
            self._socket.close()
            raise
        _connections.add(self)
        self._socket.setblocking(False)
        self.descriptor = self._socket.fileno()
        self._hang_up = select.poll()
        self._hang_up.register(self.descriptor, select.POLLRDHUP)
        self._unread = bytearray()
        # The latest memories that the server has sent, and one whose frame is not yet whole.
        self.operands: SharedMemory | None = None
        self.results: SharedMemory | None = None
        self._arriving: SharedMemory | None = None

    def _greet(self, offer: Any, seconds: float) -> None:
        self._socket.settimeout(seconds)
        self._socket.connect(f"\0{offer.socket}")
        self._socket.sendall(offer.secret, _NO_SIGNAL)
        proof = b""
        while len(proof) < _PROOF_BYTES and (more := self._socket.recv(_PROOF_BYTES - len(proof))):
            proof += more
        if not secrets.compare_digest(proof, offer.proof):
            raise ConnectionRefusedError("the lane's socket is not the server's")

    def ended(self) -> bool:
        return bool(self._hang_up.poll(0))

    def send(self, data: bytes | bytearray | memoryview) -> int:
        """The number of bytes that there was room for."""
        try:
            return self._socket.send(data, _NO_SIGNAL)
        except BlockingIOError:
            return 0

    def receive(self) -> list[bytes]:
        """Reads once, and gives the content of each frame that is now whole, but for heartbeats."""
        try:
            data, control, flags, _ = self._socket.recvmsg(
                _READ_BYTES, _CONTROL_BYTES, _CLOSE_ON_EXEC
            )
        except BlockingIOError:
            return []
        if control:
            self._map(control)
        if flags & _TRUNCATED:
            raise ConnectionAbortedError("this process has no descriptor left for a memory")
        if not data:
            raise ConnectionResetError("the lane has ended")
        unread, contents = self._unread, []
        unread += data
        while len(unread) >= _FRAME_HEAD.size:
            size, kind = _FRAME_HEAD.unpack_from(unread)
            if len(unread) < (end := _FRAME_HEAD.size + size):
                break
            if kind != _HEARTBEAT:
                contents.append(bytes(memoryview(unread)[_FRAME_HEAD.size : end]))
                memory, self._arriving = self._arriving, None
                if kind == OPERAND_MEMORY:
                    self.operands = memory
                elif memory:
                    self.results = memory
            del unread[:end]
        return contents

    def _map(self, control: list[tuple[int, int, bytes]]) -> None:
        descriptors = array.array("i")
        for level, kind, content in control:
            if (level, kind) == (socket.SOL_SOCKET, socket.SCM_RIGHTS):
                descriptors.frombytes(content)
        try:
            if descriptors:
                self._arriving = SharedMemory(descriptors[0])
        finally:
            for descriptor in descriptors:
                os.close(descriptor)

    def interrupt(self) -> None:
        """Ends the lane and cancels its calls. Any thread may do this."""
        with self._closing, contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        with self._closing:
            self.interrupt()
            self._let_go()

    def _let_go(self) -> None:
        self._socket.close()
        self.operands = self.results = self._arriving = None


_connections: weakref.WeakSet[Connection] = weakref.WeakSet()


def _leave_to_parent() -> None:
    """Or else a child would keep its parent's lanes and their memories, past the parent's end."""
    for connection in list(_connections):
        connection._let_go()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_to_parent)
