"""The servers behind an address, and the choice among them.

gRPC's own round robin would not tell which replica answered, and any call may leave a large result
there to be downloaded. So the client resolves the address itself, and has a channel to each.
"""

import itertools
import random
import socket
import threading
import time
import weakref

from .._errors import HOW_TO_GET_THE_SERVER, DeadlineExceeded, Error, Unauthenticated, Unavailable
from .deadline import Deadline
from .over_grpc.transport import GrpcTransport
from .replica import Replica
from .settings import Settings, endpoints, is_unix, plain_address

# How often a client that is making calls looks for new replicas, and retries those that are down.
_REFRESH_SECONDS = 2.0
_URGENT_REFRESH_SECONDS = 0.1


def resolve(address: str) -> dict[str, str]:
    """Maps the gRPC target of each replica to the host name that led to it."""
    if is_unix(address):
        return {address: "localhost"}
    targets = {}
    for host, port in endpoints(address):
        try:
            found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError) as error:
            raise Unavailable(f"{host} does not resolve: {error}") from None
        for family, _, _, _, (ip, *_) in found:
            targets[f"ipv6:[{ip}]:{port}" if family == socket.AF_INET6 else f"ipv4:{ip}:{port}"] = (
                host
            )
    return targets


class Replicas:
    def __init__(self, settings: Settings) -> None:
        """Returns once a replica has answered."""
        self._settings = settings
        self._changed = threading.Condition()
        self._closed = False
        # Handles keep a replica that has left the address.
        self._known: weakref.WeakValueDictionary[str, Replica] = weakref.WeakValueDictionary()
        self._listed: list[Replica] = []
        self._home: Replica | None = None
        self._turns = itertools.count(random.randrange(1 << 16))
        # The lookups and probes under way, each on its own thread so that none holds up a call.
        self._busy: set[object] = set()
        self._refreshed = -_REFRESH_SECONDS
        self._failure: Error = Unavailable("no answer")
        try:
            self._await_first()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        with self._changed:
            self._closed = True
            replicas = list(self._known.values())
        for replica in replicas:
            replica.close()

    def listed(self) -> list[Replica]:
        return self._listed

    def any_up(self) -> bool:
        return any(replica.up for replica in self._listed)

    def request_limit(self) -> int:
        """The largest message that all the replicas which may be chosen take."""
        listed = self._listed
        limits = [replica.request_limit for replica in listed if replica.up]
        return min(limits or [replica.request_limit for replica in listed])

    def next(self) -> Replica:
        """Takes turns among the replicas that are up, or among all if none is."""
        if len(listed := self._listed) == 1:
            self.refresh(urgent=not listed[0].up or listed[0].doubted)
            return listed[0]
        up = [replica for replica in listed if replica.up]
        prompt = [replica for replica in up if not replica.doubted]
        self.refresh(urgent=not up or len(prompt) < len(up))
        choices = prompt or up or listed
        return choices[next(self._turns) % len(choices)]

    def home(self) -> Replica:
        """Where new handles are made: the same replica for as long as it stays up."""
        with self._changed:
            if self._home is None or not self._home.up or self._home not in self._listed:
                self._home = self.next()
            self.refresh(urgent=False)
            return self._home

    def refresh(self, urgent: bool) -> None:
        interval = _URGENT_REFRESH_SECONDS if urgent else _REFRESH_SECONDS
        if time.monotonic() - self._refreshed >= interval:
            self._refreshed = time.monotonic()
            self._spawn(None)

    def _await_first(self) -> None:
        give_up = time.monotonic() + self._settings.timeout
        with self._changed:
            while not self.any_up():
                if isinstance(self._failure, Unauthenticated) and self._settings.token_withheld:
                    note = "the environment's token goes only to MATLANE_SERVER"
                    raise Unauthenticated(f"{self._failure}; {note}")
                if not isinstance(self._failure, Unavailable):
                    raise self._failure
                if (left := give_up - time.monotonic()) <= 0:
                    raise Unavailable(
                        f"cannot reach a Matlane server at {self._settings.address} "
                        f"within {self._settings.timeout:g} s: {self._failure}\n"
                        "Run matlane-server there, or call matlane.serve() for a private server. "
                        + HOW_TO_GET_THE_SERVER
                    )
                self.refresh(urgent=True)
                self._changed.wait(min(left, _URGENT_REFRESH_SECONDS))

    def _spawn(self, replica: Replica | None) -> None:
        """Probes a replica, or with None looks the address up, unless that is under way."""

        def work() -> None:
            try:
                if replica is None:
                    self._look_up()
                else:
                    replica.get_info(Deadline(self._settings.timeout))
            except DeadlineExceeded:
                if replica is not None:
                    replica.up = False
            except Error as error:
                self._failure = error.with_traceback(None)
            finally:
                with self._changed:
                    self._busy.discard(replica)
                    self._changed.notify_all()

        with self._changed:
            if replica not in self._busy and not self._closed:
                self._busy.add(replica)
                threading.Thread(target=work, name="matlane-probe", daemon=True).start()

    def _look_up(self) -> None:
        try:
            targets = resolve(self._settings.address)
            with self._changed:
                if not self._closed:
                    self._listed = [self._replica(*target) for target in targets.items()]
        finally:
            for replica in self._listed:
                if replica.doubted or not replica.up:
                    self._spawn(replica)

    def _replica(self, target: str, host: str) -> Replica:
        if (replica := self._known.get(target)) is None:
            transport = GrpcTransport(target, host, self._settings)
            replica = self._known[target] = Replica(plain_address(target), transport)
        return replica
