"""An operator, transposition or index as the user wrote it, before its operands are looked at."""

import numbers
import operator
from typing import Any

import numpy as np

from .._arrays import dense as arrays
from .._errors import InvalidArgument, Unimplemented
from .call import Call
from .size import Size

ARRAY = "array"
"""Stands in a key for the operand `indices`."""


class BadIndex(InvalidArgument, IndexError):
    """As NumPy raises."""


class Expression(Call):
    """Its `rpc` is a symbol of _arrays/syntax.py. A Lowering turns it into real calls."""

    __slots__ = ()


def is_number(x: object) -> bool:
    """Whether it is one of Python's own, which take the dtype of the array beside them."""
    return type(x) in (bool, int, float)


def new_expression(symbol: str, *operands: Any) -> Expression:
    if symbol == "[]":
        return _indexing(*operands)
    if symbol in ("*", "**") and any(map(_is_matrix_class, operands)):
        raise Unimplemented(
            f"{symbol} is a matrix product for SciPy's and NumPy's matrix classes, but goes "
            "element by element here: use @, or an array class such as scipy.sparse.csr_array"
        )
    named = {
        name: arrays.as_array(name, x) if isinstance(x, list | tuple | np.generic) else x
        for name, x in zip("ab", operands, strict=False)
    }
    return Expression(symbol, named, {}, {})


def _is_matrix_class(x: object) -> bool:
    return isinstance(x, np.matrix) or (
        arrays.is_scipy_sparse(x) and type(x).__name__.endswith("_matrix")
    )


def _indexing(x: Any, given: Any) -> Expression:
    operands = {"a": x}
    key: list[Any] = []
    for item in given if isinstance(given, tuple) else (given,):
        if item is None or item is Ellipsis:
            key.append(item)
        elif isinstance(item, slice):
            if isinstance(item.step, Size):
                raise Unimplemented("a slice's step cannot be a Size")
            key.append(slice(_bound(item.start), _bound(item.stop), _bound(item.step)))
        elif isinstance(item, numbers.Integral) and not isinstance(item, bool):
            key.append(_bound(item))
        elif "indices" in operands:
            raise Unimplemented("an index may have only one array: index one axis after another")
        else:
            operands["indices"] = _indices(item)
            key.append(ARRAY)
    if key.count(Ellipsis) > 1:
        raise BadIndex("an index may have only one ellipsis")
    places = [i for i, item in enumerate(key) if item == ARRAY or isinstance(item, int)]
    if ARRAY in key and places[-1] - places[0] >= len(places):
        raise Unimplemented(
            "NumPy would move the axes of an array that stands apart from an integer in an "
            "index: index one axis after another"
        )
    # A program looks for its sizes in lists.
    ends = [end for item in key if isinstance(item, slice) for end in (item.start, item.stop)]
    return Expression("[]", operands, {"key": key, "ends": ends}, {})


def _bound(x: Any) -> int | Size | None:
    """No axis is as long as the limits."""
    return x if x is None or isinstance(x, Size) else max(-(2**62), min(operator.index(x), 2**62))


def _indices(item: Any) -> Any:
    if isinstance(item, arrays.NotAnArray):
        return item
    try:
        return arrays.as_indices("the index", item)
    except InvalidArgument as error:
        raise BadIndex(f"{error}; a mask of bools must first become its positions") from None
