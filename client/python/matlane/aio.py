"""The client for asyncio. It has the blocking one's methods, as coroutines.

async with matlane.aio.connect("127.0.0.1:50051") as ml:
    products = await asyncio.gather(*(ml.gemm(x, w) for x in inputs))
"""

import asyncio
import contextlib
import operator
from collections.abc import Callable, Coroutine, Generator
from typing import Any, Self, TypeAlias, Unpack

from . import _client, _serve
from ._calls import call as calls
from ._calls import call_encoder, uploads
from ._calls.arguments import Operand
from ._calls.call import Call
from ._calls.gradients import Run
from ._calls.operators import Operators
from ._calls.program import Program
from ._calls.saving import Saving
from ._copying import SharedByCopies
from ._errors import DeadlineExceeded, Error, NotFound, ResourceExhausted, Unavailable
from ._saved import preloaded
from ._saved.preloaded import PreloadedProgram
from ._saved.save import PendingSave
from ._spelling import suggests_keywords
from ._transport import reports
from ._transport.deadline import Deadline
from ._transport.handle import Handle
from ._transport.replica import Replica
from ._transport.request import Request
from ._transport.session import Answer
from ._transport.stream import Stream
from ._transport.wire import Inline

__all__ = ["Client", "connect", "serve"]

_Pending: TypeAlias = Coroutine[Any, Any, Any]


def _raising_when_awaited(start: Callable[[], _Pending]) -> _Pending:
    """Calls `start` at once, but leaves its refusal to whoever awaits, like the server's."""

    async def fail(error: Error) -> None:
        raise error

    try:
        return start()
    except Error as error:
        return fail(error)


class Client(Operators[_Pending, Coroutine[Any, Any, tuple[Any, ...]]], SharedByCopies):
    """A connection, from `connect`. See `matlane.Client`.

    A method copies its operands before it returns. Small calls share a stream.
    Transfers, replays and autograd use the loop's default executor.
    """

    def __init__(self, blocking: _client.Client) -> None:
        self._blocking = blocking
        self._session = blocking._session
        self._streams: dict[Replica, Stream] = {}

    @suggests_keywords
    async def info(self, *, timeout: float | None = None) -> reports.ServerInfo:
        return await asyncio.to_thread(self._blocking.info, timeout=timeout)

    @suggests_keywords
    def put(
        self,
        x: Operand,
        *,
        dtype: Any = None,
        restore: bool = False,
        share: bool = False,
        timeout: float | None = None,
    ) -> _Pending:
        def start() -> _Pending:
            upload = uploads.to_uploads(x, dtype, copy=True)
            return asyncio.to_thread(self._blocking._put, upload, restore, share, timeout)

        return _raising_when_awaited(start)

    @suggests_keywords
    async def get(self, handle: Handle, *, timeout: float | None = None) -> Any:
        return await asyncio.to_thread(self._blocking.get, handle, timeout=timeout)

    @suggests_keywords
    async def preloaded(self, name: str, *, timeout: float | None = None) -> Handle:
        return await asyncio.to_thread(self._blocking.preloaded, name, timeout=timeout)

    @suggests_keywords
    async def preloaded_program(
        self, name: str, *, timeout: float | None = None
    ) -> PreloadedProgram[_Pending]:
        """Its `run` is awaited."""
        described = await asyncio.to_thread(
            preloaded.describe, self._session, name, Deadline(timeout)
        )
        return PreloadedProgram(name, described, self._send)

    @suggests_keywords
    async def borrow(self, token: str, *, timeout: float | None = None) -> Handle:
        return await asyncio.to_thread(self._blocking.borrow, token, timeout=timeout)

    async def release(self, handle: Handle) -> None:
        """`handle.release()`, without blocking the loop."""
        await asyncio.to_thread(handle.release)

    def program(self) -> Program[_Pending]:
        """An empty program, whose `run` and `save` are awaited."""
        return Program(self._send, self._record, self._blocking._request_limit, self._save)

    async def close(self) -> None:
        await asyncio.to_thread(self._blocking.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    def __repr__(self) -> str:
        return f"aio.{self._blocking!r}"

    def __reduce__(self) -> tuple[Any, ...]:
        return Client, (self._blocking,)

    @property
    def address(self) -> str | None:
        """The one that it connects to. Other processes may pass it to `connect`."""
        return self._blocking.address

    # These five are no coroutines, so that operands are read when they are passed.

    def _one(self, call: Call, requires_grad: bool = False) -> _Pending:
        def start() -> _Pending:
            if not requires_grad and (request := call_encoder.encode(call)):
                request.copy_operands()
                many = len(call.signature.results) > 1
                return self._answer(request, tuple if many else operator.itemgetter(0))
            prepared, torch = calls.prepare(call), calls.wants_torch(call)
            operands = prepared.call.operands
            operands.update({name: calls.snapshot(x) for name, x in operands.items()})
            return self._in_thread(self._blocking._make, prepared, torch, requires_grad)

        return _raising_when_awaited(start)

    def _many(self, call: Call) -> Coroutine[Any, Any, tuple[Any, ...]]:
        return self._one(call)

    def _record(self, run: Run) -> _Pending:
        tensors = {name: calls.snapshot(x) for name, x in run.tensors.items()}
        return self._in_thread(self._blocking._record, run._replace(tensors=tensors))

    def _save(self, saving: Saving) -> _Pending:
        return asyncio.to_thread(PendingSave(saving, copy=True).finish, self._session)

    def _send(self, request: Request, single: bool) -> _Pending:
        request.copy_operands()
        return self._answer(request, operator.itemgetter(0) if single else list)

    async def _in_thread(self, call: Callable[..., Any], *arguments: Any) -> Any:
        result, stats = await asyncio.to_thread(lambda: (call(*arguments), reports.latest.get()))
        reports.latest.set(stats)
        return result

    async def _answer(self, request: Request, gather: Callable[[list[Any]], Any]) -> Any:
        request.deadline.start()
        answer = None
        # The blocking path replays the call, and finds out what was lost.
        if self._session.connected:
            with contextlib.suppress(Unavailable, NotFound):
                answer = await self._await_room(request)
        if answer is None:
            answer = await asyncio.to_thread(self._session.run, request)
        results, stats = answer
        reports.latest.set(stats)
        return gather(results)

    async def _await_room(self, request: Request) -> Answer | None:
        patience = self._session.patience(request.deadline)
        while True:
            try:
                return await self._send_on_stream(request)
            except ResourceExhausted as refusal:
                await asyncio.sleep(patience.pause_after(refusal))

    async def _send_on_stream(self, request: Request) -> Answer | None:
        """None if the call is for the blocking path."""
        # A stream has one set of metadata for all its calls.
        if request.deadline.traceparent or request.borrows(self._session):
            return None
        replica = self._session.choose(request.leases, request.keep)
        if not replica.up or (message := request.message(replica)) is None:
            return None
        while True:
            if not (stream := self._stream_to(replica)).fits(message):
                return None
            try:
                reply = await stream.run(message, request.deadline)
                break
            except DeadlineExceeded:
                replica.doubted = True
                raise
            except Error as error:
                if not (stream.refused or request.add_lost_steps(message, replica, error)):
                    raise
        if not all(
            [isinstance(x, Inline) or request.keeps(reply, i) for i, x in enumerate(reply.results)]
        ):
            return await asyncio.to_thread(self._session.collect, replica, request, reply)
        return self._session.collect(replica, request, reply)

    def _stream_to(self, replica: Replica) -> Stream:
        stream = self._streams.get(replica)
        if stream is None or not stream.open or stream.loop is not asyncio.get_running_loop():
            self._streams = {at: other for at, other in self._streams.items() if other.open}
            stream = self._streams[replica] = replica.open_stream()
        return stream


class _Connecting:
    def __init__(self, connect: Callable[[], _client.Client]) -> None:
        self._connect = connect

    async def __aenter__(self) -> Client:
        self._client = Client(await asyncio.to_thread(self._connect))
        return self._client

    async def __aexit__(self, *exception: object) -> None:
        await self._client.close()

    def __await__(self) -> Generator[Any, None, Client]:
        return self.__aenter__().__await__()


def connect(address: str | None = None, **options: Unpack[_client.ConnectOptions]) -> _Connecting:
    """As `matlane.connect`. Await it for a Client, or use it in `async with`."""
    return _Connecting(lambda: _client.connect(address, **options))


def serve(**flags: object) -> _Connecting:
    """As `matlane.serve`. Await it for a Client, or use it in `async with`."""
    return _Connecting(lambda: _serve.serve(**flags))
