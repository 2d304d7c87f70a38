"""The operators of NumPy's and SciPy's arrays, for handles, sparse tensors and program nodes.

This module only notes what was written. _calls/lowering.py gives it its meaning.
"""

import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, ClassVar

import numpy as np

from .._errors import InvalidArgument
from . import dense as arrays

_SYMBOLS = {
    np.matmul: "@",
    np.add: "+",
    np.subtract: "-",
    np.multiply: "*",
    np.divide: "/",
    np.power: "**",
}
_NUMERIC = (int, float, complex, np.generic, np.ndarray, list, tuple)
_SCIPY_OPERATORS = ("__matmul__", "__mul__", "__truediv__")

Binary = Callable[["ArraySyntax", Any], Any]


def _binary(symbol: str) -> tuple[Binary, Binary]:
    """An operator's method, and its reflected form."""

    def forward(self: "ArraySyntax", other: Any) -> Any:
        return self._evaluate(symbol, self, other) if _is_operand(other) else NotImplemented

    def reflected(self: "ArraySyntax", other: Any) -> Any:
        return self._evaluate(symbol, other, self) if _is_operand(other) else NotImplemented

    return forward, reflected


class ArraySyntax(arrays.NotAnArray):
    """Gives a tensor `@ + - * / **`, unary minus, `T`, `mT`, indexing, `len` and `ndim`."""

    # Takes a symbol and its operands. It needs a client, so the layer above those sets it.
    _evaluate: ClassVar[Callable[..., Any]]

    __matmul__, __rmatmul__ = _binary("@")
    __add__, __radd__ = _binary("+")
    __sub__, __rsub__ = _binary("-")
    __mul__, __rmul__ = _binary("*")
    __truediv__, __rtruediv__ = _binary("/")
    __pow__, __rpow__ = _binary("**")

    def __neg__(self) -> Any:
        return ArraySyntax._evaluate("negative", self)

    def __getitem__(self, key: Any) -> Any:
        return ArraySyntax._evaluate("[]", self, key)

    @property
    def T(self) -> Any:
        """With all its axes reversed."""
        return ArraySyntax._evaluate("T", self)

    @property
    def mT(self) -> Any:
        """With its last two axes swapped."""
        return ArraySyntax._evaluate("mT", self)

    @property
    def ndim(self) -> int:
        return len(self._shape())

    def __len__(self) -> int:
        if not (shape := self._shape()):
            raise TypeError(f"a {type(self).__name__} of rank 0 has no length")
        return shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))

    def __bool__(self) -> bool:
        if any(size != 1 for size in self._shape()):
            raise InvalidArgument(
                f"the truth of a {type(self).__name__} of shape {list(self._shape())} is "
                "ambiguous: to see whether there is one, use `is not None`"
            )
        return bool(self[(0,) * self.ndim]) if self.ndim else bool(self._scalar())

    def __float__(self) -> float:
        return float(self._scalar())

    def __int__(self) -> int:
        return int(self._scalar())

    def __eq__(self, other: object) -> bool:
        """Two of this package's tensors are equal if they are one object, so they can be keys."""
        if _is_operand(other) and not isinstance(other, arrays.NotAnArray | list | tuple):
            raise TypeError(f"== does not compare a {type(self).__name__}'s elements: use equal()")
        return NotImplemented

    __hash__ = object.__hash__

    def _shape(self) -> tuple[int, ...]:
        shape: tuple[int, ...] = getattr(self, "shape")  # noqa: B009
        return shape

    def _scalar(self) -> Any:
        if shape := self._shape():
            raise TypeError(f"a {type(self).__name__} of shape {list(shape)} is not one number")
        return self._fetch()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        if _in_scipy_operator(sys._getframe(1)):
            return np.empty((), object)
        if copy is False:
            raise ValueError(f"a {type(self).__name__} cannot become an array without a copy")
        return np.asarray(self._fetch(), dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **keywords: Any) -> Any:
        """It is how an array on an operator's left gives way."""
        if ufunc in _SYMBOLS and method == "__call__" and not keywords:
            return ArraySyntax._evaluate(_SYMBOLS[ufunc], *inputs)
        return _call_on_fetched(getattr(ufunc, method), inputs, keywords)

    def __array_function__(self, function: Any, *arguments: Any) -> Any:
        if function in (np.shape, np.ndim):
            return self._shape() if function is np.shape else self.ndim
        _, inputs, keywords = arguments
        return _call_on_fetched(function, inputs, keywords)


def _is_operand(x: object) -> bool:
    return (
        isinstance(x, (arrays.NotAnArray, *_NUMERIC))
        or arrays.is_torch(x)
        or arrays.is_paddle(x)
        or arrays.is_scipy_sparse(x)
    )


def _in_scipy_operator(frame: FrameType | None) -> bool:
    """Whether a sparse matrix on an operator's left is asking.

    SciPy has no protocol for giving way. It converts the right operand, and returns NotImplemented
    only if that yields a single object.
    """
    while frame and frame.f_globals.get("__name__", "").startswith("scipy.sparse._"):
        if frame.f_code.co_name in _SCIPY_OPERATORS:
            return True
        frame = frame.f_back
    return False


def _call_on_fetched(function: Callable[..., Any], inputs: Any, keywords: dict[str, Any]) -> Any:
    def fetched(x: Any) -> Any:
        if isinstance(x, list | tuple):
            return (list if isinstance(x, list) else tuple)(map(fetched, x))
        if not isinstance(x, ArraySyntax):
            return x
        array = x._fetch()
        # A write, as through `out`, would be lost.
        array.flags.writeable = False
        return array

    return function(*fetched(inputs), **{name: fetched(x) for name, x in keywords.items()})
