"""Changes a module's class to one whose `forward` tries the server first."""

import functools
from typing import Any, ClassVar

from .placement import Placement


class Accelerated:
    """Comes before a module's own class, whose `forward` is then `super()`'s.

    Unlike a `forward` on the instance, that survives every kind of copy, and makes no cycle.
    """

    # The class of PyG's that it stands in for.
    _replaces: ClassVar[type]
    # The two classes that this one joins.
    _joined: ClassVar[tuple[type["Accelerated"], type]]
    _matlane: Placement | None = None

    def _attempt(self, *arguments: Any) -> Any:
        """None if PyG's own code must do the call."""
        if self._matlane is None:
            return None
        return self._matlane.attempt(self._on_server, self._matlane, *arguments)

    def _on_server(self, placement: Placement, /, *arguments: Any) -> Any:
        raise NotImplementedError

    def _check_settings(self) -> None:
        """Raises UncoveredError if no call can be covered as the module now is."""

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return blank, self._joined, self.__getstate__()


@functools.cache
def joined(first: Any, original: Any) -> type:
    # PyG finds the code that it generates for a class by that class's names.
    names = {"__module__": original.__module__, "__qualname__": original.__qualname__}
    return type(original.__name__, (first, original), {**names, "_joined": (first, original)})


def blank(first: Any, original: Any) -> Any:
    """Pickles name this function."""
    return object.__new__(joined(first, original))
