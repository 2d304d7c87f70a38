"""The blocking client."""

import os
import re
from pathlib import Path
from typing import Any, Self, TypeAlias, TypedDict

import grpc

from . import _arrays as arrays
from . import _calls as calls
from . import _reports as reports
from . import _wire as wire
from ._calls import Call
from ._errors import InvalidArgument
from ._handle import Handle
from ._operators import Operand, Operators
from ._program import Program
from ._replica import Deadline, Dialing
from ._session import Request, Session

Pem: TypeAlias = str | os.PathLike[str] | bytes


class ConnectOptions(TypedDict, total=False):
    """The keyword arguments of `connect`."""

    timeout: float
    tls: bool
    tls_ca: Pem | None
    tls_cert: Pem | None
    tls_key: Pem | None
    tls_server_name: str | None
    token: str | None
    retry_for: float


def _read_pem(name: str, source: Pem | None) -> bytes | None:
    if source is None:
        return None
    if isinstance(source, str) and "-----BEGIN" in source:
        raise InvalidArgument(f"{name} must be a path, or PEM as bytes")
    try:
        pem = source if isinstance(source, bytes) else Path(source).read_bytes()
    except OSError as error:
        raise InvalidArgument(f"cannot read {name}: {error}") from None
    if b"-----BEGIN" not in pem:
        raise InvalidArgument(f"{name} is not in PEM form")
    return pem


def connect(
    address: str | None = None,
    *,
    timeout: float = 5.0,
    tls: bool = False,
    tls_ca: Pem | None = None,
    tls_cert: Pem | None = None,
    tls_key: Pem | None = None,
    tls_server_name: str | None = None,
    token: str | None = None,
    retry_for: float = 10.0,
) -> "Client":
    """Connects to a server, or to all the replicas behind an address.

    address: HOST:PORT, unix:PATH or ipv4:IP:PORT,IP:PORT. By default MATLANE_SERVER, or else
        127.0.0.1:50051.
    timeout: seconds to wait for a first answer, before raising Unavailable.
    tls: use TLS, as each of the next four implies.
    tls_ca: the authority that signed the server's certificate, in place of the public ones.
    tls_cert, tls_key: the client's own, for mutual TLS. Each of the three is a path, or PEM bytes.
    tls_server_name: the name on the server's certificate, if it is not the address's.
    token: a bearer token. By default MATLANE_TOKEN.
    retry_for: seconds for which an unanswered call is replayed.
    """
    for name, seconds in ("timeout", timeout), ("retry_for", retry_for):
        if not seconds >= 0:
            raise InvalidArgument(f"{name} is {seconds}, but must be 0 or more seconds")
    if (tls_cert is None) != (tls_key is None):
        raise InvalidArgument("tls_cert and tls_key go together, but only one is given")
    credentials = None
    if tls or any(x is not None for x in (tls_ca, tls_cert, tls_server_name)):
        credentials = grpc.ssl_channel_credentials(
            _read_pem("tls_ca", tls_ca),
            _read_pem("tls_key", tls_key),
            _read_pem("tls_cert", tls_cert),
        )
    token = (os.environ.get("MATLANE_TOKEN", "") if token is None else token).strip()
    if not re.fullmatch("[!-~]*", token):
        raise InvalidArgument("the token must be printable ASCII, without spaces")
    if address is None:
        address = os.environ.get("MATLANE_SERVER") or "127.0.0.1:50051"
    dialing = Dialing(timeout, credentials, tls_server_name, token or None)
    return Client(Session(address, dialing, retry_for))


class Client(Operators[Any, tuple[Any, ...]]):
    """A connection, from `connect`. Threads may share it.

    An operator returns a NumPy array or a SparseTensor, of PyTorch if any operand was, or a Handle
    with `keep=True`.
    """

    def __init__(self, session: Session) -> None:
        self._session = session

    def info(self, *, timeout: float | None = None) -> reports.ServerInfo:
        """The device and limits of the replica on which this client makes its handles."""
        deadline = Deadline(timeout)
        return reports.server_info(
            self._session.replaying(lambda at: at.get_info(deadline), deadline, makes_handles=True)
        )

    def put(
        self, x: Operand, *, dtype: Any = None, restore: bool = False, timeout: float | None = None
    ) -> Handle:
        """Uploads a tensor of any size, after a cast to `dtype` if that is given.

        With `restore`, the client keeps a copy, and uploads it again should the server lose it.
        """
        return self._session.put(*to_upload(x, dtype, restore), Deadline(timeout))

    def get(self, handle: Handle, *, timeout: float | None = None) -> Any:
        """Downloads a resident tensor, which stays on the server."""
        if not isinstance(handle, Handle):
            raise InvalidArgument(f"get() takes a Handle, not a {type(handle).__name__}")
        return wire.from_inline(self._session.get(handle, Deadline(timeout)), handle._torch)

    def preloaded(self, name: str, *, timeout: float | None = None) -> Handle:
        """A tensor from the server's --preload folder, which every replica has."""
        return self._session.preloaded(name, Deadline(timeout))

    def borrow(self, token: str, *, timeout: float | None = None) -> Handle:
        """Someone else's tensor, by its handle's `token`. Only its owner renews and releases it."""
        return self._session.borrow(token, Deadline(timeout))

    def program(self) -> Program[Any]:
        """An empty program, whose `run` calls this client's server."""
        return Program(self._send)

    def close(self) -> None:
        """Releases this client's handles, and disconnects."""
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Client({self._session.address!r})"

    def _send(self, request: Request, single: bool) -> Any:
        results, stats = self._session.run(request)
        reports.latest.set(stats)
        return results[0] if single else results

    def _one(self, call: Call, requires_grad: bool = False) -> Any:
        prepared, _ = calls.prepare(call)
        if requires_grad or calls.needs_gradient(prepared):
            from . import _autograd

            return _autograd.record(self, prepared, requires_grad)
        return self._send(calls.to_request(prepared, calls.wants_torch(call)), True)

    def _many(self, call: Call) -> tuple[Any, ...]:
        return tuple(self._send(gradient_request(call), False))


def to_upload(x: Operand, dtype: Any, restore: bool) -> tuple[wire.Inline, bool, bool]:
    """The arguments of Session.put, but for the deadline."""
    tensor = calls.as_tensor("x", x)
    if isinstance(tensor, Handle):
        raise InvalidArgument("x is a Handle, so it is on the server already")
    arrays.refuse_gradient("x", calls.elements_of(tensor), "put()")
    if arrays.dtype_number("dtype", dtype) is not None:
        tensor = calls.cast("x", tensor, arrays.dtype_name(dtype))
        if calls.dtype_of(tensor) != arrays.dtype_name(dtype):
            raise InvalidArgument("x is in tiles, whose dtype only convert() can change")
    inline = wire.to_inline(tensor)
    return inline.copy() if restore else inline, restore, calls.from_torch(x)


def gradient_request(call: Call) -> Request:
    prepared, _ = calls.prepare(call)
    for name, x in prepared.operands.items():
        arrays.refuse_gradient(name, calls.elements_of(x), call.rpc)
    return calls.to_request(prepared, calls.wants_torch(call))
