"""Gets each request answered: chooses its replica, moves what is large, and replays on failure."""

import atexit
import contextlib
import functools
import os
import random
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

from .._arrays.sparse import Origin
from .._errors import (
    DeadlineExceeded,
    Error,
    FailedPrecondition,
    LostHandle,
    NotFound,
    ResourceExhausted,
    Unavailable,
)
from . import settings, wire
from .deadline import Deadline
from .handle import Handle, identify
from .leases import Lease, Leases, Place
from .message import Message, Reply, operand_size
from .patience import Patience
from .replica import Replica
from .replicas import Replicas
from .reports import RawStats, raw_stats
from .request import Request, encode_handle
from .settings import Options
from .wire import Inline

T = TypeVar("T")

_FIRST_BACKOFF_SECONDS = 0.02
_LONGEST_BACKOFF_SECONDS = 1.0


# A call's results and statistics.
Answer: TypeAlias = tuple[list[Any], RawStats]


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

    @property
    def usable(self) -> bool:
        return not self._closed and (not self.connected or os.getpid() == self._process)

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

    def request_limit(self) -> int:
        """The size of a message that any replica takes, or 0 if none has been asked yet."""
        return self.replicas.request_limit() if self.connected else 0

    def run(self, request: Request) -> Answer:
        if (leases := request.leases) and request.borrows(self):
            request = request.with_handles_listed()
            request.operands = [
                (field, self._own(x, request.deadline)) for field, x in request.operands
            ]
            leases = request.leases
        attempt = functools.partial(self._attempt, request)
        return self.replaying(attempt, request.deadline, leases, request.keep)

    def put(self, x: Inline, restore: bool, share: bool, torch: bool, deadline: Deadline) -> Handle:
        def upload(replica: Replica) -> Handle:
            description = replica.upload(x, deadline, share=share)
            return self._adopt(replica, description, torch, x if restore else None, share)

        return self.replaying(upload, deadline, makes_handles=True)

    def get(self, handle: Handle, deadline: Deadline) -> Inline:
        own = self._own(handle, deadline)
        return self.replaying(
            lambda at: at.download(identify(own), False, deadline), deadline, _leases([own])
        )

    def local(self, x: Inline, torch: bool, pattern: wire.Indices | None = None) -> Any:
        """A tensor that has come back. A sparse one's operators will call this session."""
        result = wire.from_inline(x, torch, pattern)
        if x.kind == "sparse":
            vars(result)["_origin"] = Origin(self)
        return result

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

    def choose(self, leases: Sequence[Lease], makes_handles: bool) -> Replica:
        """The replica for a call's next attempt."""
        if self._closed:
            raise FailedPrecondition("the client is closed")
        if not self.connected:
            self.connect()
        if os.getpid() != self._process:
            raise FailedPrecondition("a client does not survive fork(): connect in the child")
        for lease in leases:
            if lease.released:
                raise LostHandle("a handle was used after its release")
        for lease in leases:
            if lease.copy is None:
                return lease.place.replica
        for lease in leases:
            if lease.place.replica.up:
                return lease.place.replica
        return self.replicas.home() if leases or makes_handles else self.replicas.next()

    def replaying(
        self,
        attempt: Callable[[Replica], T],
        deadline: Deadline,
        leases: Sequence[Lease] = (),
        makes_handles: bool = False,
    ) -> T:
        """Repeats `attempt` while servers are unavailable or full, and restores what it can."""
        give_up = patience = None
        backoff = _FIRST_BACKOFF_SECONDS
        while True:
            replica = self.choose(leases, makes_handles)
            try:
                if leases or makes_handles:
                    return self._restoring(attempt, replica, leases, deadline)
                return self._wherever_found(attempt, replica)
            except ResourceExhausted as refusal:
                patience = patience or self.patience(deadline)
                time.sleep(patience.pause_after(refusal))
            except Unavailable as error:
                if any(lease.expendable for lease in leases):
                    raise LostHandle(f"a handle's replica does not answer: {error}") from None
                give_up = give_up or time.monotonic() + self.settings.retry_for
                left = give_up - time.monotonic()
                pinned = any(lease.copy is None for lease in leases)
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
        self,
        attempt: Callable[[Replica], T],
        at: Replica,
        leases: Sequence[Lease],
        deadline: Deadline,
    ) -> T:
        for lease in leases:
            if lease.copy is not None and (place := lease.place).replica is not at:
                self._restore(lease, place, at, deadline)
        places = [lease.place for lease in leases]
        try:
            return attempt(at)
        except NotFound as error:
            here = {
                lease: place
                for lease, place in zip(leases, places, strict=True)
                if place.replica is at
            }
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
                description = at.upload(copy, deadline, share=lease.share)
                lease.place = Place(at, description.handle)
                lease.seconds = description.lease_seconds
                self.leases.add(lease)

    def _own(self, x: T, deadline: Deadline) -> T | Handle:
        """Borrows another client's handle."""
        if isinstance(x, Handle) and x._session is not self and x._lease is not None:
            return self.borrow(x.token, deadline)
        return x

    def _adopt(
        self,
        replica: Replica,
        description: Any,
        torch: bool = False,
        copy: Inline | None = None,
        share: bool = False,
    ) -> Handle:
        lease = Lease(
            Place(replica, description.handle), description.lease_seconds, copy=copy, share=share
        )
        return Handle(self, description, lease, torch)

    def _attempt(self, request: Request, replica: Replica) -> Answer:
        deadline = request.deadline
        while (message := request.message(replica)) is None:
            request = self._with_distant_handles_fetched(replica, request)
        uploads: list[Handle] = []
        try:
            while True:
                try:
                    if (reply := replica.run_on_lane(message, deadline)) is None:
                        self._upload_what_does_not_fit(replica, message, deadline, uploads)
                        reply = replica.run(message, deadline)
                    break
                except Error as error:
                    if not request.add_lost_steps(message, replica, error):
                        raise
        except NotFound:
            if uploads and replica.lost([upload.token for upload in uploads], deadline):
                raise Unavailable(f"{replica.address} lost an operand during the call") from None
            raise
        finally:
            if uploads:
                self.leases.release(_leases(uploads))
        return self.collect(replica, request, reply)

    def _with_distant_handles_fetched(self, replica: Replica, request: Request) -> Request:
        request = request.with_handles_listed()
        for i, (field, x) in enumerate(request.operands):
            if isinstance(x, Handle) and x._lease and x._lease.place.replica is not replica:
                request.operands[i] = field, self.get(x, request.deadline)
        return request

    def _upload_what_does_not_fit(
        self, replica: Replica, message: Message, deadline: Deadline, uploads: list[Handle]
    ) -> None:
        """Replaces the largest operands by handles, which it adds to `uploads`."""
        if (excess := message.size - replica.request_limit) <= 0:
            return
        inline = [(x.size, i, x) for i, (_, x) in enumerate(message.operands) if type(x) is Inline]
        call_bytes = sum(x.nbytes for _, _, x in inline) + sum(x.nbytes for x in uploads)
        for _, i, x in sorted(inline, reverse=True):
            uploads.append(self._adopt(replica, replica.upload(x, deadline, call_bytes)))
            resident = encode_handle(uploads[-1])
            message.operands[i] = message.operands[i][0], resident
            excess -= operand_size(x) - operand_size(resident)
            if excess <= 0:
                return

    def collect(self, replica: Replica, request: Request, reply: Reply) -> Answer:
        """A reply's results. It downloads those that were too large for it.

        A saved program's count as one result, which is a dict.
        """
        if request.program:
            request.program.remember(replica, reply)
        results: list[Any] = [
            self.local(x, request.torch, request.pattern_for(x))
            if isinstance(x, Inline)
            else self._adopt(replica, x, request.torch)
            for x in reply.results
        ]
        for i, kept in enumerate(results):
            if isinstance(kept, Handle) and not request.keeps(reply, i):
                try:
                    result = replica.download(identify(kept), True, request.deadline)
                except NotFound:
                    raise Unavailable(f"{replica.address} lost a result during the call") from None
                self.leases.forget(_leases([kept]))
                result.pattern_of = reply.results[i].pattern_same_as
                results[i] = self.local(result, request.torch, request.pattern_for(result))
        if reply.output_names:
            results = [dict(zip(reply.output_names, results, strict=True))]
        return results, raw_stats(reply.stats)


_open_sessions: weakref.WeakSet[Session] = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    for session in list(_open_sessions):
        session.close()
