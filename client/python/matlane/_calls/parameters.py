"""The operands of a program's steps that require a gradient. Each run reads them anew."""

from collections.abc import Container
from typing import Any

from .._errors import InvalidArgument, Unimplemented
from . import call as calls


class Parameters:
    def __init__(self) -> None:
        # By the names of the inputs that stand for them.
        self.tensors: dict[str, Any] = {}
        self._names: dict[int, str] = {}
        self._views: list[str] = []
        # Copies of tensors that were computed from leaves, and so would not follow an optimizer.
        self._computed: set[str] = set()

    def add(self, given: Any) -> str:
        """Gives the name of its input, which no keyword argument has."""
        name = self._names.get(id(given))
        # In a copy of a program, the ids are those of the original's tensors.
        if name is not None and self.tensors[name] is given:
            return name
        name = self._names[id(given)] = f"parameter {len(self.tensors)}"
        elements = calls.elements_of(given)
        if not (elements if elements._base is None else elements._base).is_leaf:
            given = calls.snapshot(calls.as_tensor(name, given))
            calls.elements_of(given).detach_().requires_grad_()
            self._computed.add(name)
        elif elements._base is not None:
            self._views.append(name)
        self.tensors[name] = given
        return name

    def check(self, used: Container[str], wanted: list[str]) -> None:
        """Refuses a run that would use stale values. `wanted` are to get gradients."""
        if self._computed.intersection(wanted):
            raise Unimplemented(
                "a step was given a tensor that requires a gradient but was computed from others, "
                "which it would not follow: pass it as an input, or compute it in the program"
            )
        for name in self._views:
            view = calls.elements_of(self.tensors[name])
            if name in used and view._base is not None and _address(view) != _address(view._base):
                raise InvalidArgument(
                    "a step was given a view of a parameter whose data has since been replaced: "
                    "build the program again"
                )


def _address(x: Any) -> int:
    return int(x.untyped_storage().data_ptr())
