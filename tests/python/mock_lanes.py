"""A stand-in for a server, which offers whatever lane a test wants. Its ReLU gives 7."""

import contextlib
import secrets
import socket
import struct
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc

from matlane._schema import DTYPES, SERVICE, message
from matlane._transport.over_lane.connection import own_host

SECRET, PROOF = b"s" * 32, b"p" * 32


def reply_of(number=7, **array):
    array = array or {"data": struct.pack("<d", number)}
    return {"results": [{"dense": {"dtype": DTYPES.numbers["float64"], "shape": [1], **array}}]}


def reply_frame(reply):
    content = message("ExecuteReply")(outcomes=[{"reply": reply}]).SerializeToString()
    return struct.pack("<II", len(content), 0) + content


def read_frame(lane):
    size, _ = struct.unpack("<II", lane.recv(8, socket.MSG_WAITALL))
    return lane.recv(size, socket.MSG_WAITALL)


class MockServer:
    """`serve_lane` gets each connection to its socket, once that has sent the secret."""

    def __init__(
        self, serve_lane, *, prefix="matlane-lane-", lane_host=None, refusal=None, **offer
    ):
        self.offers = self.connections = 0
        name = prefix + secrets.token_hex(16)
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(f"\0{name}")
        self._listener.listen()
        self._thread = threading.Thread(target=self._accept, args=[serve_lane])
        self._thread.start()
        offer = {"host": own_host(), "socket": name, "secret": SECRET, "proof": PROOF, **offer}

        def open_lane(context):
            self.offers += 1
            if refusal:
                context.abort(refusal, "no lanes here")
            return message("OpenLaneReply")(max_shared_bytes=1 << 20, **offer)

        info = {"lane_host": own_host() if lane_host is None else lane_host}
        methods = {
            "GetInfo": lambda _: message("GetInfoReply")(max_message_bytes=1 << 20, **info),
            "OpenLane": open_lane,
            "Elementwise": lambda _: message("OperatorReply")(**reply_of()),
        }
        handlers = {
            rpc: grpc.unary_unary_rpc_method_handler(
                lambda _, context, method=method: method(context).SerializeToString()
            )
            for rpc, method in methods.items()
        }
        service = grpc.method_handlers_generic_handler(SERVICE.full_name, handlers)
        self._server = grpc.server(ThreadPoolExecutor(2), [service])
        self.address = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        self._server.start()

    def _accept(self, serve_lane):
        with contextlib.suppress(OSError):
            while True:
                with self._listener.accept()[0] as lane:
                    self.connections += 1
                    if lane.recv(32, socket.MSG_WAITALL) == SECRET:
                        serve_lane(lane)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._server.stop(None)
        self._listener.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        self._listener.close()
