"""Gets each request answered: chooses its replica, moves what is large, and replays on failure."""

import atexit
import contextlib
import dataclasses
import os
import random
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from .._errors import (
    DeadlineExceeded,
    FailedPrecondition,
    LostHandle,
    NotFound,
    ResourceExhausted,
    Unavailable,
)
from . import settings, transfers, wire
from .handle import Handle
from .leases import Lease, Leases, Place
from .patience import Patience
from .replica import Deadline, Replica
from .replicas import Replicas
from .reports import CallStats, call_stats
from .settings import Options
from .wire import Inline

T = TypeVar("T")

_FIRST_BACKOFF_SECONDS = 0.02
_LONGEST_BACKOFF_SECONDS = 1.0
# More than a request's options take, or a handle.
_OPTIONS_BYTES = 320
_HANDLE_BYTES = 400


@dataclasses.dataclass(repr=False)
class Request:
    rpc: str
    # The serialised fields, apart from the operands and the options.
    parameters: bytes
    operands: list[tuple[str, Inline | Handle]]
    # Fields of CallOptions.
    options: dict[str, Any]
    deadline: Deadline
    # Whether results are PyTorch's.
    torch: bool

    @property
    def handles(self) -> list[Handle]:
        return [x for _, x in self.operands if isinstance(x, Handle)]

    @property
    def keep(self) -> bool:
        return bool(self.options.get("keep"))

    @property
    def size(self) -> int:
        """An upper bound on what it takes as a message."""
        sizes = (x.size if isinstance(x, Inline) else _HANDLE_BYTES for _, x in self.operands)
        return len(self.parameters) + _OPTIONS_BYTES + sum(sizes)

    def copy_operands(self) -> None:
        """So that the caller may change them before the request is sent."""
        self.operands = [
            (field, x.copy() if type(x) is Inline else x) for field, x in self.operands
        ]

    def encode(self, keep_above_bytes: int) -> wire.Pieces:
        name = f"{self.rpc}Request"
        options = {**self.options, "keep_above_bytes": keep_above_bytes, "omit_known_pattern": True}
        pieces = [self.parameters]
        pieces += wire.nest(name, "options", [wire.serialize("CallOptions", options)])
        for field, x in self.operands:
            if isinstance(x, Handle):
                pieces += wire.nest(name, field, [wire.serialize("Operand", {"resident": _id(x)})])
            else:
                pieces += wire.nest(name, field, wire.encode(x))
        return pieces


class Answer(NamedTuple):
    results: list[Any]
    stats: CallStats


def _id(handle: Handle) -> dict[str, str]:
    if handle._lease is None:
        return {"preloaded": handle._name, "version": handle.version}
    return {"handle": handle.token}


def _leases(handles: Sequence[Handle]) -> list[Lease]:
    return [handle._lease for handle in handles if handle._lease is not None]


class Session:
    """What a client and its handles share. It closes once all of them are gone."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._connecting = threading.Lock()
        self.connected = False
        self._closed = False

    def connect(self) -> None:
        """Returns once a replica has answered. An unpickled session connects at its first call."""
        with self._connecting:
            if self.connected:
                return
            self.settings = settings.resolve(self._options)
            self._portable = settings.without_secrets(self._options, self.settings)
            self.replicas = Replicas(self.settings)
            self.leases = Leases()
            self._process = os.getpid()
            self.leases.when_collected(self, "stop")
            _open_sessions.add(self)
            self.connected = True

    @property
    def address(self) -> str | None:
        return self.settings.address if self.connected else self._options.address

    def __reduce__(self) -> tuple[Any, ...]:
        return Session, (self._portable if self.connected else self._options,)

    def close(self) -> None:
        if self.connected and not self._closed and os.getpid() == self._process:
            self._closed = True
            self.leases.close()
            self.replicas.close()
        self._closed = True

    def patience(self, deadline: Deadline) -> Patience:
        return Patience(self.settings.retry_for, deadline)

    def run(self, request: Request) -> Answer:
        operands = [(field, self._own(x, request.deadline)) for field, x in request.operands]
        request = dataclasses.replace(request, operands=operands)
        return self.replaying(
            lambda replica: self._attempt(replica, request),
            request.deadline,
            request.handles,
            makes_handles=request.keep,
        )

    def put(self, x: Inline, restore: bool, torch: bool, deadline: Deadline) -> Handle:
        def upload(replica: Replica) -> Handle:
            description = transfers.upload(replica, x, deadline)
            return self._adopt(replica, description, torch, x if restore else None)

        return self.replaying(upload, deadline, makes_handles=True)

    def get(self, handle: Handle, deadline: Deadline) -> Inline:
        own = self._own(handle, deadline)
        return self.replaying(
            lambda at: transfers.download(at, _id(own), False, deadline), deadline, [own]
        )

    def preloaded(self, name: str, deadline: Deadline) -> Handle:
        request = wire.serialize("ResidentTensor", {"preloaded": name})
        description = self.replaying(lambda at: at.call("Describe", request, deadline), deadline)
        return Handle(self, description, None)

    def borrow(self, token: str, deadline: Deadline) -> Handle:
        request = wire.serialize("ResidentTensor", {"handle": token})

        def search(_: Replica) -> Handle:
            failures: list[Exception] = []
            for replica in sorted(self.replicas.listed(), key=lambda replica: not replica.up):
                try:
                    description = replica.call("Describe", request, deadline)
                except NotFound as error:
                    failures.insert(0, LostHandle(str(error)))
                except Unavailable as error:
                    failures.append(error)
                else:
                    return Handle(self, description, Lease(Place(replica, token), 0, owned=False))
            raise failures[0]

        return self.replaying(search, deadline)

    def choose(self, handles: Sequence[Handle], makes_handles: bool) -> Replica:
        """The replica for a call's next attempt."""
        if self._closed:
            raise FailedPrecondition("the client is closed")
        if not self.connected:
            self.connect()
        if os.getpid() != self._process:
            raise FailedPrecondition("a client does not survive fork(): connect in the child")
        leases = _leases(handles)
        if any(lease.released for lease in leases):
            raise LostHandle("a handle was used after its release")
        for lease in sorted(leases, key=lambda lease: lease.copy is not None):
            if lease.copy is None or lease.place.replica.up:
                return lease.place.replica
        return self.replicas.home() if leases or makes_handles else self.replicas.next()

    def replaying(
        self,
        attempt: Callable[[Replica], T],
        deadline: Deadline,
        handles: Sequence[Handle] = (),
        makes_handles: bool = False,
    ) -> T:
        """Repeats `attempt` while servers are unavailable or full, and restores what it can."""
        leases = _leases(handles)
        pinned = any(lease.copy is None for lease in leases)
        give_up = patience = None
        backoff = _FIRST_BACKOFF_SECONDS
        while True:
            replica = self.choose(handles, makes_handles)
            try:
                if leases or makes_handles:
                    return self._restoring(attempt, replica, leases, deadline)
                return self._wherever_found(attempt, replica)
            except ResourceExhausted as refusal:
                patience = patience or self.patience(deadline)
                time.sleep(patience.pause_after(refusal))
            except Unavailable as error:
                give_up = give_up or time.monotonic() + self.settings.retry_for
                left = give_up - time.monotonic()
                # A lone server may only be suspended, and the caller has nowhere else to go.
                if left <= 0 and pinned and self.replicas.any_up():
                    raise LostHandle(f"a handle's replica is gone: {error}") from None
                if left <= 0:
                    raise Unavailable(f"no answer from {self.address}: {error}") from None
                self.replicas.refresh(urgent=True)
                try:
                    left = min(left, deadline.remaining() or left)
                    time.sleep(min(backoff * random.uniform(0.5, 1), left))
                    deadline.remaining()
                except DeadlineExceeded as late:
                    raise DeadlineExceeded(f"{late}: {error}") from None
                backoff = min(2 * backoff, _LONGEST_BACKOFF_SECONDS)

    def _wherever_found(self, attempt: Callable[[Replica], T], first: Replica) -> T:
        """Replicas load a preloaded file at different moments, so another may have its version."""
        try:
            return attempt(first)
        except LostHandle:
            raise
        except NotFound:
            for replica in self.replicas.listed():
                if replica.up and replica is not first:
                    with contextlib.suppress(NotFound, Unavailable):
                        return attempt(replica)
            raise

    def _restoring(
        self, attempt: Callable[[Replica], T], at: Replica, leases: list[Lease], deadline: Deadline
    ) -> T:
        for lease in leases:
            if lease.copy is not None and (place := lease.place).replica is not at:
                self._restore(lease, place, at, deadline)
        here = {lease: lease.place for lease in leases if lease.place.replica is at}
        try:
            return attempt(at)
        except NotFound as error:
            # It may also have been a preloaded name.
            tokens = at.lost([place.token for place in here.values()], deadline) if here else set()
            lost = [lease for lease, place in here.items() if place.token in tokens]
            if not lost:
                raise
            if any(lease.copy is None for lease in lost):
                raise LostHandle(str(error)) from None
        for lease in lost:
            self._restore(lease, here[lease], at, deadline)
        return attempt(at)

    def _restore(self, lease: Lease, old: Place, at: Replica, deadline: Deadline) -> None:
        with lease.restoring:
            if lease.place == old and (copy := lease.copy) is not None:
                description = transfers.upload(at, copy, deadline)
                lease.place = Place(at, description.handle)
                lease.seconds = description.lease_seconds
                self.leases.add(lease)

    def _own(self, x: T, deadline: Deadline) -> T | Handle:
        """Borrows another client's handle."""
        if isinstance(x, Handle) and x._session is not self and x._lease is not None:
            return self.borrow(x.token, deadline)
        return x

    def _adopt(
        self, replica: Replica, description: Any, torch: bool = False, copy: Inline | None = None
    ) -> Handle:
        lease = Lease(Place(replica, description.handle), description.lease_seconds, copy=copy)
        return Handle(self, description, lease, torch)

    def _attempt(self, replica: Replica, request: Request) -> Answer:
        deadline = request.deadline
        request = dataclasses.replace(request, operands=list(request.operands))
        operands = request.operands
        for i, (field, x) in enumerate(operands):
            if isinstance(x, Handle) and x._lease and x._lease.place.replica is not replica:
                operands[i] = field, self.get(x, deadline)
        call_bytes = sum(x.nbytes for _, x in operands if type(x) is Inline)
        uploads: list[Handle] = []
        try:
            while request.size > replica.request_limit:
                inline = [(x.size, i, x) for i, (_, x) in enumerate(operands) if type(x) is Inline]
                if not inline:
                    break
                _, i, largest = max(inline)
                description = transfers.upload(replica, largest, deadline, call_bytes)
                uploads.append(self._adopt(replica, description))
                operands[i] = operands[i][0], uploads[-1]
            message = b"".join(request.encode(replica.request_limit))
            reply = replica.call(request.rpc, message, deadline)
        except NotFound:
            if uploads and replica.lost([upload.token for upload in uploads], deadline):
                raise Unavailable(f"{replica.address} lost an operand during the call") from None
            raise
        finally:
            if uploads:
                self.leases.release(_leases(uploads))
        return self.collect(replica, request, reply)

    def collect(self, replica: Replica, request: Request, reply: Any) -> Answer:
        """A reply's results. It downloads those that were too large for it."""
        sent = dict(request.operands)
        results: list[Any] = [
            self._adopt(replica, result.resident, request.torch)
            if result.HasField("resident")
            else wire.from_inline(wire.decode(result, sent), request.torch)
            for result in reply.results
        ]
        for i, kept in enumerate(results):
            if isinstance(kept, Handle) and not request.keep:
                try:
                    result = transfers.download(replica, _id(kept), True, request.deadline)
                except NotFound:
                    raise Unavailable(f"{replica.address} lost a result during the call") from None
                self.leases.forget(_leases([kept]))
                results[i] = wire.from_inline(result, request.torch)
        return Answer(results, call_stats(reply))


_open_sessions: weakref.WeakSet[Session] = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    for session in list(_open_sessions):
        session.close()
