"""A bounded cache that threads may share."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class LruCache(Generic[Value]):
    """Drops the least recently used entry when it is full. A copy or a pickle is empty."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._lock = threading.Lock()
        self._entries: OrderedDict[Hashable, Value] = OrderedDict()

    def get(self, key: Hashable) -> Value | None:
        with self._lock:
            if (value := self._entries.get(key)) is not None:
                self._entries.move_to_end(key)
            return value

    def add(self, key: Hashable, value: Value) -> Value:
        """Returns the key's value, which is an earlier one if another thread was first."""
        with self._lock:
            value = self._entries.setdefault(key, value)
            if len(self._entries) > self._capacity:
                self._entries.popitem(last=False)
            return value

    def __reduce__(self) -> tuple[Any, ...]:
        return LruCache, (self._capacity,)
