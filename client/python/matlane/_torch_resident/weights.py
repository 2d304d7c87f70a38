"""Keeps a model's weights on a server for as long as they stay as they are."""

import threading
import weakref
from collections.abc import Hashable
from typing import Any, Protocol

from .._client import Client
from .._transport.handle import Handle
from .watch import Watch, address_of

# A weight that has changed becomes resident again once it has stayed the same for so many calls.
# That doubles with each change, so that training soon stops uploading.
_FIRST_PATIENCE = 2
_MOST_PATIENCE = 256

lock = threading.RLock()
"""Held from taking a weight's handle until joining its users, so that no drop is missed."""
# By a tensor's storage, and then by the client and the view of it.
_weights: weakref.WeakKeyDictionary[Any, dict[Hashable, "Weight"]] = weakref.WeakKeyDictionary()


class User(Protocol):
    def forget(self, weight: "Weight") -> None:
        """Lets go of the weight's handle."""


class Weight:
    """One tensor on one server. While it keeps changing it has no handle, and travels instead."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self.handle: Handle | None = None
        self.watch: Watch | None = None
        self.users: weakref.WeakSet[User] = weakref.WeakSet()
        self.is_gone = False
        self._patience = 0
        self._unchanged_for = 0
        self._last_seen: Hashable = None

    def refresh(self, tensor: Any, at_once: bool) -> Handle | None:
        """A handle with the tensor's contents now, if they have settled or `at_once` is set."""
        with lock:
            self.drop_if_stale(tensor)
            if self.handle is None and (at_once or self._unchanged_for >= self._patience):
                self.drop()
                watch = Watch(tensor)
                self.handle, self.watch = self._client.put(watch.snapshot, share=True), watch
            return self.handle

    def drop_if_stale(self, tensor: Any) -> None:
        with lock:
            if self.watch is not None and not self.watch.holds(tensor):
                self.drop()
                self.distrust()

    def has_settled(self, tensor: Any) -> bool:
        """Counts a call in which it travels. A wrong guess only costs an upload."""
        seen = address_of(tensor), None if tensor.is_inference() else tensor._version
        self._unchanged_for = self._unchanged_for + 1 if seen == self._last_seen else 0
        self._last_seen = seen
        return self._unchanged_for >= self._patience

    def distrust(self) -> None:
        self._patience = min(max(2 * self._patience, _FIRST_PATIENCE), _MOST_PATIENCE)
        self._unchanged_for = 0

    def drop(self) -> None:
        """The server frees the tensor once no run, and no backward pass to come, needs it."""
        for user in list(self.users):
            user.forget(self)
        self.users.clear()
        self.handle = self.watch = None


def weight_for(client: Client, tensor: Any, replaces: Weight | None) -> Weight:
    """`replaces` is the one that last played the tensor's part."""
    key = client, tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype
    storage = tensor.untyped_storage()
    with lock:
        if (views := _weights.get(storage)) is None:
            views = _weights[storage] = {}
            weakref.finalize(storage, _storage_is_gone, views)
        if key not in views:
            views[key] = Weight(client)
            # Some optimizers assign to .data, which gives new memory at every step.
            if replaces is not None and replaces.is_gone:
                views[key].distrust()
        return views[key]


def _storage_is_gone(views: dict[Hashable, Weight]) -> None:
    for weight in views.values():
        weight.is_gone = True
        weight.drop()
