"""The blocking client."""

import contextlib
import os
from typing import Any, Self, TypedDict

from ._arrays import dtypes
from ._calls import call as calls
from ._calls import call_encoder, uploads
from ._calls.arguments import Operand
from ._calls.call import Call, CallOptions
from ._calls.gradients import Run
from ._calls.operators import Operators
from ._calls.program import Program
from ._calls.saving import Saving
from ._calls.uploads import Upload
from ._copying import SharedByCopies
from ._errors import InvalidArgument
from ._saved import preloaded
from ._saved.preloaded import PreloadedProgram
from ._saved.save import PendingSave
from ._schema import DTYPES
from ._spelling import suggests_keywords
from ._torch_modes.compiler import never_compiled
from ._transport import reports, wire
from ._transport.deadline import Deadline
from ._transport.handle import Handle
from ._transport.request import Request
from ._transport.session import Session
from ._transport.settings import Options, Pem


class ConnectOptions(TypedDict, total=False):
    """The keyword arguments of `connect`."""

    timeout: float
    tls: bool
    tls_ca: Pem | None
    tls_cert: Pem | None
    tls_key: Pem | None
    tls_server_name: str | None
    token: str | None
    token_file: str | os.PathLike[str] | None
    allow_plaintext_token: bool
    retry_for: float | None
    use_environment: bool


@suggests_keywords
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
    token_file: str | os.PathLike[str] | None = None,
    allow_plaintext_token: bool = False,
    retry_for: float | None = None,
    use_environment: bool = True,
) -> "Client":
    """Connects to a server, or to all the replicas behind an address.

    address: HOST:PORT, unix:PATH or ipv4:IP:PORT,IP:PORT. By default MATLANE_SERVER, or else
        127.0.0.1:50051.
    timeout: seconds to wait for a first answer, before raising Unavailable.
    tls: use TLS, as each of the next four implies.
    tls_ca: the authority that signed the server's certificate, in place of the public ones.
    tls_cert, tls_key: the client's own, for mutual TLS. Each of the three is a path, or PEM bytes.
    tls_server_name: the name on the server's certificate, if it is not the address's.
    token, token_file: a bearer token, or a file that holds one.
    allow_plaintext_token: send it without TLS even to an address that is not this machine's.
    retry_for: seconds for which a call is sent again if it gets no answer, or if the server is
        full. 10 by default.
    use_environment: take what is left unset from the variables that docs/clients.md lists.
    """
    session = Session(
        Options(
            address=address,
            timeout=timeout,
            tls=bool(tls),
            tls_ca=tls_ca,
            tls_cert=tls_cert,
            tls_key=tls_key,
            tls_server_name=tls_server_name,
            token=token,
            token_file=token_file,
            allow_plaintext_token=bool(allow_plaintext_token),
            retry_for=retry_for,
            use_environment=use_environment,
        )
    )
    session.connect()
    return Client(session)


class Client(Operators[Any, tuple[Any, ...]], SharedByCopies):
    """A connection, from `connect`. Threads may share it.

    An operator returns a NumPy array or a SparseTensor, of PyTorch if any operand was, or a Handle
    with `keep=True`.

    A copy is the same client. A pickle holds no token or key, and connects again at its first call.
    """

    def __init__(self, session: Session) -> None:
        self._session = session

    @never_compiled
    @suggests_keywords
    def info(self, *, timeout: float | None = None) -> reports.ServerInfo:
        """The device and limits of the replica on which this client makes its handles."""
        deadline = Deadline(timeout)
        return reports.server_info(
            self._session.replaying(lambda at: at.get_info(deadline), deadline, makes_handles=True)
        )

    @never_compiled
    @suggests_keywords
    def put(
        self,
        x: Operand,
        *,
        dtype: Any = None,
        restore: bool = False,
        share: bool = False,
        timeout: float | None = None,
    ) -> Any:
        """Uploads a tensor of any size as a Handle, after a cast to `dtype` if that is given.

        A mapping, such as a state_dict, gives a dict of handles, or leaves nothing on the server.
        Tied tensors share one handle, and a float `dtype` leaves its integers and bools alone.

        With `restore`, the client keeps a copy, and uploads it again should the server lose it.
        With `share`, equal tensors that the clients of one team put are stored once.
        """
        return self._put(uploads.to_uploads(x, dtype, copy=restore), restore, share, timeout)

    @never_compiled
    @suggests_keywords
    def get(self, handle: Handle, *, timeout: float | None = None) -> Any:
        """Downloads a resident tensor, which stays on the server."""
        if not isinstance(handle, Handle):
            raise InvalidArgument(f"get() takes a Handle, not a {type(handle).__name__}")
        return self._session.local(self._session.get(handle, Deadline(timeout)), handle._torch)

    @never_compiled
    @suggests_keywords
    def preloaded(self, name: str, *, timeout: float | None = None) -> Handle:
        """A tensor from the server's --preload folder, which every replica has."""
        return self._session.preloaded(name, Deadline(timeout))

    @never_compiled
    @suggests_keywords
    def preloaded_program(
        self, name: str, *, timeout: float | None = None
    ) -> PreloadedProgram[dict[str, Any]]:
        """A saved program from the server's --preload folder."""
        description = preloaded.describe(self._session, name, Deadline(timeout))
        return PreloadedProgram(name, description, self._send)

    @never_compiled
    @suggests_keywords
    def borrow(self, token: str, *, timeout: float | None = None) -> Handle:
        """Someone else's tensor, by its handle's `token`. Only its owner renews and releases it."""
        return self._session.borrow(token, Deadline(timeout))

    @property
    def address(self) -> str | None:
        """The one that it connects to. Other processes may pass it to `connect`."""
        return self._session.address

    def program(self) -> Program[Any]:
        """An empty program, whose `run` calls this client's server."""
        return Program(self._send, self._record, self._request_limit, self._save)

    def close(self) -> None:
        """Releases this client's handles, and disconnects."""
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Client({self.address!r})"

    def _request_limit(self) -> int:
        return self._session.request_limit()

    def _send(self, request: Request, single: bool) -> Any:
        results, stats = self._session.run(request)
        reports.latest.set(stats)
        return results[0] if single else results

    def _save(self, saving: Saving) -> None:
        PendingSave(saving).finish(self._session)

    def _put(
        self, given: Upload | dict[Any, Upload], restore: bool, share: bool, timeout: float | None
    ) -> Any:
        deadline = Deadline(timeout)
        if isinstance(given, Upload):
            return self._upload(given, restore, share, deadline)
        handles: dict[int, Handle] = {}
        with contextlib.ExitStack() as on_failure:
            for key, upload in given.items():
                if id(upload) not in handles:
                    with uploads.naming(key):
                        handle = self._upload(upload, restore, share, deadline)
                    handles[id(upload)] = on_failure.enter_context(handle)
            on_failure.pop_all()
        return {key: handles[id(upload)] for key, upload in given.items()}

    def _upload(self, upload: Upload, restore: bool, share: bool, deadline: Deadline) -> Handle:
        x = upload.tensor
        if upload.dtype is not None:
            if uploads.cast_changes_sums(x, upload.dtype):
                x = self._one(Call("Convert", {"x": x}, {}, {"timeout": deadline.remaining()}))
            x = dtypes.cast("x", x, upload.dtype)
        return self._session.put(wire.to_inline(x), restore, share, upload.torch, deadline)

    def _one(self, call: Call, requires_grad: bool = False) -> Any:
        if requires_grad or (request := call_encoder.encode(call)) is None:
            return self._make(calls.prepare(call), calls.wants_torch(call), requires_grad)
        if len(call.signature.results) > 1:
            return tuple(self._send(request, False))
        return self._send(request, True)

    def _record(self, run: Run) -> Any:
        from ._torch_autograd import function as autograd

        return autograd.record_run(self._send, run)

    def _make(self, prepared: calls.Prepared, torch: bool, requires_grad: bool) -> Any:
        call = prepared.call
        for name, dtype in prepared.conversions.items():
            call.operands[name] = self._convert_resident(call.operands[name], dtype, call.options)
        if requires_grad or calls.needs_gradient(call):
            from ._torch_autograd import function as autograd

            results = autograd.record_call(self._send, call, requires_grad)
        else:
            results = self._send(calls.to_request(call, torch), False)
        return tuple(results) if len(call.signature.results) > 1 else results[0]

    def _convert_resident(self, x: Any, dtype: str, options: CallOptions) -> Any:
        """A handle to `x` in another dtype, for the sake of a call with these options."""
        call = Call(
            "Convert", {"x": x}, {"dtype": DTYPES.numbers[dtype]}, {**options, "keep": True}
        )
        return self._one(call)

    def _many(self, call: Call) -> tuple[Any, ...]:
        results: tuple[Any, ...] = self._one(call)
        return results
