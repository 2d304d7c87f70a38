"""Keeps a graph's analysis, on the server if it is large, while the graph lasts unchanged."""

import dataclasses
import functools
import itertools
import weakref
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import torch

from .._arrays.sparse import SparseTensor
from .._client import Client
from .._torch_resident import Watch
from .._transport.handle import Handle
from .analysis import Form, Sizes, analyse

# A smaller part travels with each call, which is quicker than an upload for a graph of one batch.
_RESIDENT_BYTES = 64 << 10
_MOST_ENTRIES = 256
# Slices of one tensor all last as long as it does.
_MOST_ENTRIES_OF_A_STORAGE = 16
# Of the memory that the server allows resident tensors. It derives about as much again from them.
_SHARE_OF_SERVER = 0.25

_clock = itertools.count()


@dataclasses.dataclass
class _Entry:
    parts: list[Any]
    resident_bytes: int
    watches: list[Watch]
    # Each removes the entry once its storage is gone.
    storages: list[weakref.ref[Any]]
    last_use: int

    def is_current(self, tensors: Sequence[Any]) -> bool:
        for i, (watch, tensor) in enumerate(zip(self.watches, tensors, strict=True)):
            if not watch.holds(tensor):
                # Some readers, such as numpy(), count as writers.
                if not torch.equal(watch.snapshot, tensor):
                    return False
                self.watches[i] = Watch(tensor)
        return True


class _GraphCache:
    """One client's. It has no lock, since a storage may die, and so remove entries, anywhere."""

    def __init__(self) -> None:
        self._entries: dict[tuple[Hashable, ...], _Entry] = {}
        self._byte_limit: float | None = None

    def get(self, client: Client, form: Form, sizes: Sizes, tensors: Sequence[Any]) -> list[Any]:
        storages = [tensor.untyped_storage() for tensor in tensors]
        views = [(x.storage_offset(), x.shape, x.stride(), x.dtype) for x in tensors]
        key = *map(id, storages), *views, form, sizes
        entry = self._entries.get(key)
        if entry is not None and entry.is_current(tensors):
            entry.last_use = next(_clock)
            return entry.parts
        self._entries.pop(key, None)
        watches = [Watch(tensor) for tensor in tensors]
        parts = analyse(form, sizes, *(to_numpy(watch.snapshot) for watch in watches))
        parts = [_placed(client, part) for part in parts]
        resident_bytes = sum(part.nbytes for part in parts if isinstance(part, Handle))
        if resident_bytes and self._byte_limit is None:
            self._byte_limit = client.info().resident_limit_bytes * _SHARE_OF_SERVER
        self._make_room(id(storages[0]), resident_bytes)
        remove = functools.partial(_remove, weakref.ref(self), key)
        references = [weakref.ref(storage, remove) for storage in storages]
        self._entries[key] = _Entry(parts, resident_bytes, watches, references, next(_clock))
        return parts

    def _make_room(self, storage: int, resident_bytes: int) -> None:
        """Keeps the latest entries that fit beside a new one."""
        count = of_storage = 1
        for key, entry in sorted(self._entries.copy().items(), key=lambda item: -item[1].last_use):
            shares_storage = key[0] == storage
            too_large = resident_bytes + entry.resident_bytes > (self._byte_limit or 0)
            if (
                count == _MOST_ENTRIES
                or (shares_storage and of_storage == _MOST_ENTRIES_OF_A_STORAGE)
                or (entry.resident_bytes and too_large)
            ):
                self._entries.pop(key, None)
            else:
                count += 1
                of_storage += shares_storage
                resident_bytes += entry.resident_bytes


_caches: weakref.WeakKeyDictionary[Client, _GraphCache] = weakref.WeakKeyDictionary()


def analysed(
    client: Client, form: Form, sources: int, targets: int, index: Any, weight: Any = None
) -> list[Any]:
    """The parts of `form`, as operands for the client's programs. `weight` has no gradient."""
    cache = _caches.get(client) or _caches.setdefault(client, _GraphCache())
    return cache.get(
        client, form, (sources, targets), [index] if weight is None else [index, weight]
    )


def _remove(reference: weakref.ref[_GraphCache], key: tuple[Hashable, ...], _: object) -> None:
    if cache := reference():
        cache._entries.pop(key, None)


def to_numpy(tensor: Any) -> Any:
    if tensor.dtype in (torch.float16, torch.bfloat16):
        tensor = tensor.float()
    return tensor.numpy(force=True)


def _placed(client: Client, part: Any) -> Any:
    arrays = (part.indices, part.values) if isinstance(part, SparseTensor) else (part,)
    large = sum(np.asarray(array).nbytes for array in arrays) >= _RESIDENT_BYTES
    return client.put(part, restore=True) if large else part
