"""A tensor inside a program."""

import dataclasses
import weakref
from typing import Any, NoReturn

from .._arrays.syntax import ArraySyntax
from .._errors import InvalidArgument


class Identity:
    """What a program's nodes hold. If they held the program, the cycle would keep its handles."""

    def __init__(self) -> None:
        # Shallow copies of a program share their steps.
        self.programs: weakref.WeakSet[Any] = weakref.WeakSet()

    def program(self) -> Any:
        for program in self.programs:
            return program
        raise InvalidArgument("the node's program is gone: keep a reference to it")

    def __reduce__(self) -> tuple[Any, ...]:
        return Identity, ()


class _NotKnownYet(TypeError, AttributeError):
    """So that `hasattr` says no, and `len` fails as it usually does."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Node(ArraySyntax):
    """A tensor inside a Program: one of its inputs, or a step's result.

    Operators and indices add steps to the program. Only a run decides its shape and dtype.
    """

    _ADVICE = "only its own program's operators take it, and run() gives its value"

    _program: Identity | None
    # An input's name, or a step's number.
    _source: str | int
    _result: int = 0

    __iter__ = None  # type: ignore[assignment]

    @property
    def shape(self) -> NoReturn:
        raise _NotKnownYet(
            "a Node has no shape, length or truth until its program runs: "
            "Program.size stands for a length"
        )

    def __repr__(self) -> str:
        return f"Node({'input' if isinstance(self._source, str) else 'step'} {self._source!r})"
