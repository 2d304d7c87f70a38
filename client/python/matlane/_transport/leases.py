"""Keeps a client's resident tensors alive, and releases those that it has dropped."""

import contextlib
import dataclasses
import os
import queue
import threading
import time
import weakref
from collections import defaultdict
from typing import Any, Literal, NamedTuple

from .._errors import Error
from .._schema import message
from .deadline import Deadline
from .interface import Hold
from .replica import Replica
from .wire import Inline

# A silent replica must not hold up the others' renewals. A failed release is left to the lease.
_LONGEST_WAIT_SECONDS = 2.0
# After a renewal that failed, the next comes this many times sooner.
_HURRY = 4
# More than a token takes in a message.
_TOKEN_BYTES = 128
_LARGEST_REQUEST = 64 << 10
# A release takes longer than a small call, so a tensor below this size waits so long for others.
_SMALL_BYTES = 1 << 20
_GATHERING_SECONDS = 0.003


class Place(NamedTuple):
    replica: Replica
    token: str


@dataclasses.dataclass(eq=False, repr=False, slots=True)
class Lease:
    """The state behind a Handle. It outlives the Handle, so that it can be released afterwards."""

    place: Place
    seconds: float
    owned: bool = True
    # What `put(restore=True)` uploads again, and how. Whoever does so holds `restoring`.
    copy: Inline | None = None
    share: bool = False
    restoring: threading.Lock = dataclasses.field(default_factory=threading.Lock)
    released: bool = False
    # Its user can do without it, so no call waits for its replica to come back.
    expendable: bool = False
    nbytes: int = 0


class Leases:
    """A client's own leases, and the thread that serves them."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        # Held while the thread releases what was dropped, which closing must not cut off.
        self._releasing = threading.Lock()
        self._held: set[Lease] = set()
        # A call of HoldLeases to each replica that has leases.
        self._holds: dict[Replica, Hold] = {}
        self._period = 3600.0
        self._process = os.getpid()
        # Finalizers may run anywhere, even under the lock, and only SimpleQueue.put is safe there.
        self._events: queue.SimpleQueue[Lease | str] = queue.SimpleQueue()
        threading.Thread(target=self._serve, name="matlane-leases", daemon=True).start()

    def add(self, lease: Lease) -> None:
        with self._lock:
            self._held.add(lease)
            self._hold(lease.place.replica)
            if 0 < lease.seconds / 3 < self._period:
                self._period = lease.seconds / 3
                self._events.put("period")

    def when_collected(self, holder: object, event: Lease | Literal["stop"]) -> None:
        """Has the thread release a lease, or stop, once `holder` is garbage."""
        finalizer: Any = weakref.finalize(holder, self._events.put, event)
        # At exit, sessions are closed instead, which waits for the server.
        finalizer.atexit = False

    def forget(self, leases: list[Lease]) -> list[Lease]:
        """Ends leases without telling the server, and returns those that were held."""
        with self._lock:
            held = [lease for lease in leases if lease in self._held]
            self._held.difference_update(held)
        for lease in leases:
            lease.released, lease.copy = True, None
        return held

    def release(self, leases: list[Lease]) -> None:
        # After a fork, the tensors are still the parent's.
        if os.getpid() == self._process:
            _send("Release", self.forget(leases), _LONGEST_WAIT_SECONDS)

    def close(self) -> None:
        with self._releasing:
            self.release(self._all())
        self._events.put("stop")

    def _all(self) -> list[Lease]:
        with self._lock:
            return list(self._held)

    def _hold(self, replica: Replica) -> None:
        """Keeps a call open, by which the server tells a paused client from one that has gone."""
        if replica not in self._holds or self._holds[replica].done():
            with contextlib.suppress(Error):
                self._holds[replica] = replica.transport.hold_leases()

    def _review_holds(self) -> None:
        with self._lock:
            wanted = {lease.place.replica for lease in self._held}
            for replica in self._holds.keys() - wanted:
                self._holds.pop(replica).cancel()
            for replica in wanted:
                self._hold(replica)

    def _serve(self) -> None:
        renewed = time.monotonic()
        while True:
            events = []
            with contextlib.suppress(queue.Empty):
                wait = max(renewed + self._period - time.monotonic(), 0)
                events.append(self._events.get(timeout=wait))
                end = time.monotonic() + _GATHERING_SECONDS
                while isinstance(last := events[-1], Lease) and last.nbytes < _SMALL_BYTES:
                    events.append(self._events.get(timeout=max(end - time.monotonic(), 0)))
                while True:
                    events.append(self._events.get_nowait())
            if "stop" in events:
                self.release(self._all())
                self._review_holds()
                return
            with self._releasing:
                self.release([event for event in events if isinstance(event, Lease)])
            if time.monotonic() >= renewed + self._period:
                renewed = time.monotonic()
                self._review_holds()
                if not _send("RenewLeases", self._all(), min(self._period, _LONGEST_WAIT_SECONDS)):
                    renewed = time.monotonic() - self._period + self._period / _HURRY


def _send(rpc: str, leases: list[Lease], timeout: float) -> bool:
    """Whether every replica answered. The next use of a handle finds out whether it was lost."""
    answered = True
    tokens = defaultdict(list)
    for lease in leases:
        replica, token = lease.place
        tokens[replica].append(token)
    for replica in sorted(tokens, key=lambda replica: not replica.up):
        step = max(min(replica.request_limit, _LARGEST_REQUEST) // _TOKEN_BYTES, 1)
        try:
            for start in range(0, len(tokens[replica]), step):
                request = message(f"{rpc}Request")(handles=tokens[replica][start : start + step])
                replica.call(rpc, request.SerializeToString(), Deadline(timeout))
        except Error:
            answered = False
    return answered
