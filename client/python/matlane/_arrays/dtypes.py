"""Dtypes on the client's side.

The server decides how operands of different dtypes combine (docs/operators.md), so tensors travel
as they are. Only lists and numbers, which have no dtype of their own, are given one.
"""

import dataclasses
from collections.abc import Iterable
from typing import Any, Literal, TypeAlias

import numpy as np

from .._errors import InvalidArgument
from . import dense as arrays
from . import sparse
from .sparse import SparseTensor

Form: TypeAlias = Literal["dense", "sparse", "scalar"]


@dataclasses.dataclass(frozen=True)
class StepResult:
    """An operand that an earlier step of a program computes."""

    step: int
    result: int
    dtype: str
    form: Form
    rank: int
    torch: bool


@dataclasses.dataclass(frozen=True, eq=False)
class Untyped:
    """A list or a number that has been read, and still takes its dtype from the other operands."""

    array: arrays.Array


def is_untyped(x: object) -> bool:
    return isinstance(x, list | tuple | int | float | np.generic | Untyped)


def dtype_of(x: Any) -> str:
    return arrays.dtype_name(x.dtype)


def form_of(x: Any) -> Form:
    if isinstance(x, StepResult):
        return x.form
    if getattr(x, "layout", None) in sparse.LAYOUTS:
        return "sparse"
    return "dense" if len(x.shape) else "scalar"


def rank_of(x: Any) -> int:
    return x.rank if isinstance(x, StepResult) else len(x.shape)


def integer_dtype(tensors: Iterable[Any]) -> str:
    """The dtype in which the server combines these operands, which are integers or bools."""
    integers = [x for x in tensors if dtype_of(x) != "bool"]
    deciding = {dtype_of(x) for x in [x for x in integers if form_of(x) != "scalar"] or integers}
    if len(deciding) > 1:
        return "int64" if "int64" in deciding else "int32"
    return deciding.pop() if deciding else "bool"


def leading_float(tensors: Iterable[Any]) -> str | None:
    """The float dtype that the server computes these operands in, if any of them has one."""

    def precedence(x: Any) -> tuple[int, bool]:
        return ("dense", "sparse", "scalar").index(form_of(x)), dtype_of(x) == "float64"

    floats = [x for x in tensors if dtype_of(x) in arrays.FLOATS]
    return dtype_of(min(floats, key=precedence)) if floats else None


def cast(name: str, x: Any, dtype: str) -> Any:
    """Casts an array or a sparse tensor's values, and leaves the rest for the server to judge."""
    if isinstance(x, SparseTensor):
        return sparse.with_values(x, cast(name, x.values, dtype))
    if dtype_of(x) == dtype or not (isinstance(x, np.ndarray) or arrays.is_torch(x)):
        return x
    if dtype in arrays.FLOATS:
        return arrays.cast(x, dtype)
    arrays.refuse_gradient(name, x, f"a cast to {dtype}")
    with np.errstate(invalid="ignore"):
        result = arrays.cast(x, dtype)
    if (result != x).any():
        raise InvalidArgument(f"{name} must be {dtype} here, but holds a value that is not")
    return result


def cast_list(name: str, x: Any, dtype: str) -> Any:
    """As `cast`, but refuses to turn a finite, non-zero element into infinity or zero."""
    with np.errstate(over="ignore"):
        result = cast(name, x, dtype)
    if result is x or dtype == "float64" or dtype not in arrays.FLOATS:
        return result
    rounded = arrays.to_raw(arrays.cast(result, "float32")).data
    lost = np.isfinite(x) & (x != 0) & (np.isinf(rounded) | (rounded == 0))
    if lost.any():
        place = np.argwhere(lost)[0].tolist()
        raise InvalidArgument(
            f"{name}{place or ''} is {x[tuple(place)]}, which {dtype} cannot hold; "
            f"cast {name} to {dtype} to allow that, or the other operands to float64"
        )
    return result
