"""A tensor inside a program."""

import dataclasses

from .._arrays import dense as arrays


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Node(arrays.NotAnArray):
    """A tensor inside a Program: one of its inputs, or a step's result."""

    _ADVICE = "only its own program's operators take it"

    _program: object
    # An input's name, or a step's number.
    _source: str | int
    _result: int = 0

    def __repr__(self) -> str:
        return f"Node({'input' if isinstance(self._source, str) else 'step'} {self._source!r})"
