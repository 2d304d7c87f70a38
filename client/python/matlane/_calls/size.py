"""Integers that follow from the shapes of a program's inputs."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn, SupportsIndex

from .._errors import InvalidArgument

_SIGNS = {"add": "+", "subtract": "-", "multiply": "*", "floor_divide": "//", "remainder": "%"}
# How many operations deep a size spells itself out.
_DEPTH_SHOWN = 3


def _arithmetic(kind: str, reflected: bool = False) -> Callable[[Size, Size | SupportsIndex], Size]:
    def apply(self: Size, other: Size | SupportsIndex) -> Any:
        if not isinstance(other, Size | SupportsIndex):
            return NotImplemented
        return self._combined(kind, other, reflected)

    return apply


class Size:
    """An integer that each run of a program works out anew. From `Program.size`.

    It has `+ - * // %`, with integers and other sizes. A step takes it in place of an integer in
    a shape, as a slice's or a range's end, as top_k's `k` and as segment_reduce's `size`.
    """

    __slots__ = ("_a", "_b", "_inputs", "_kind", "_program")
    # NumPy's integers then leave arithmetic to it.
    __array_ufunc__ = None

    def __init__(self, program: object, kind: str, a: Any, b: Any, inputs: frozenset[str]) -> None:
        """`kind` is one of SymbolicSize's. A dimension has an input's name and an axis."""
        self._program = program
        self._kind = kind
        self._a = a
        self._b = b
        # The names of the inputs that it follows from.
        self._inputs = inputs

    __add__, __radd__ = _arithmetic("add"), _arithmetic("add", True)
    __sub__, __rsub__ = _arithmetic("subtract"), _arithmetic("subtract", True)
    __mul__, __rmul__ = _arithmetic("multiply"), _arithmetic("multiply", True)
    __floordiv__, __rfloordiv__ = _arithmetic("floor_divide"), _arithmetic("floor_divide", True)
    __mod__, __rmod__ = _arithmetic("remainder"), _arithmetic("remainder", True)

    def __neg__(self) -> Size:
        return self._combined("subtract", 0, reflected=True)

    def minimum(self, other: Size | SupportsIndex) -> Size:
        return self._combined("minimum", other)

    def maximum(self, other: Size | SupportsIndex) -> Size:
        return self._combined("maximum", other)

    def __bool__(self) -> NoReturn:
        raise TypeError("a Size has no value until its program runs")

    def __array__(self, *arguments: object, **keywords: object) -> NoReturn:
        raise TypeError("it is a Size: arange(size, size + 1) makes a tensor of it")

    def __repr__(self) -> str:
        return f"Size({_spelt(self, _DEPTH_SHOWN)})"

    def _combined(self, kind: str, other: Size | SupportsIndex, reflected: bool = False) -> Size:
        inputs = self._inputs
        if isinstance(other, Size):
            if other._program is not self._program:
                raise InvalidArgument("the two sizes are of different programs")
            inputs |= other._inputs
        elif not -(2**63) <= (other := operator.index(other)) < 2**63:
            raise InvalidArgument(f"a size's numbers must fit int64, but one is {other}")
        a, b = (other, self) if reflected else (self, other)
        return Size(self._program, kind, a, b, inputs)


def _spelt(x: Size | int, depth: int) -> str:
    if not isinstance(x, Size):
        return str(x)
    if x._kind == "dimension":
        return f"{x._a}.shape[{x._b}]"
    if depth == 0:
        return "..."
    a, b = _spelt(x._a, depth - 1), _spelt(x._b, depth - 1)
    return f"({a} {_SIGNS[x._kind]} {b})" if x._kind in _SIGNS else f"{x._kind}({a}, {b})"


def sizes_in(parameters: Mapping[str, Any]) -> Iterator[tuple[str, int, Size]]:
    """Each with its parameter's name, and its place if that is a list."""
    for name, value in parameters.items():
        entries = value["dims"] if type(value) is dict and "dims" in value else value
        for entry, x in enumerate(entries if type(entries) is list else [entries]):
            if type(x) is Size:
                yield name, entry, x
