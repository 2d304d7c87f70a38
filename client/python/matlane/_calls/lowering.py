"""Gives an Expression NumPy's and SciPy's meaning in the server's operators, or refuses it."""

import abc
from typing import Any, NoReturn

import numpy as np

from .._arrays import dense as arrays
from .._arrays.dtypes import dtype_of, form_of, is_untyped, leading_float, rank_of
from .._errors import InvalidArgument, Unimplemented
from . import call as calls
from .call import Call
from .expression import ARRAY, BadIndex, Expression, is_number
from .operators import Operators

_MAPS = {"+": "add", "-": "subtract", "*": "multiply", "/": "divide", "**": "pow"}


class Lowering(Operators[Any, Any]):
    """A subclass's `_one` makes a call at once, or adds it to a program that is being encoded."""

    @abc.abstractmethod
    def _given(self, x: Any) -> Any:
        """What stands for an operand, or for a result of `_one`, in this run."""

    def _cast(self, x: Any, dtype: str) -> Any:
        return self.convert(x, dtype=dtype)

    def _many(self, call: Call) -> NoReturn:
        raise AssertionError("no expression has several results")

    def lower(self, expression: Expression) -> Any:
        symbol, operands = expression.rpc, expression.operands
        a = operands["a"]
        if symbol == "[]":
            return self._index(a, expression.parameters["key"], operands.get("indices"))
        if symbol in ("T", "mT"):
            return self._transpose(a, symbol)
        dtypes = [dtype_of(self._tensor(x)) for x in operands.values()]
        logical = set(dtypes) == {"bool"} and symbol not in ("/", "**")
        if logical and symbol in ("-", "negative"):
            raise InvalidArgument("bools cannot be subtracted or negated: convert them to numbers")
        if symbol == "negative":
            return self.negative(a)
        if symbol == "@":
            result = self.product(a, operands["b"])
        else:
            result = self._map(symbol, a, operands["b"])
        if logical and dtype_of(self._tensor(result)) != "bool":
            return self.convert(result, dtype="bool")
        return result

    def product(self, a: Any, b: Any, trans_a: bool = False) -> Any:
        tensors = self._tensor(a), self._tensor(b)
        forms = [form_of(x) for x in tensors]
        if "scalar" in forms:
            raise InvalidArgument("@ takes no scalar: use *")
        if any(form_of(x) == "sparse" and rank_of(x) == 1 for x in tensors):
            raise Unimplemented("@ takes no sparse vector: keep it a matrix, as x[i : i + 1] does")
        multiply = self.sparse_matmul if "sparse" in forms else self.gemm
        a, b = self._promote(a, b, floats=True)
        return multiply(a, b, trans_a=trans_a)

    def _tensor(self, x: Any) -> Any:
        """It tells the operand's form, rank and dtype."""
        return calls.as_tensor("an operand", self._given(x))

    def _map(self, symbol: str, a: Any, b: Any) -> Any:
        forms = form_of(self._tensor(a)), form_of(self._tensor(b))
        if "sparse" in forms:
            _check_sparse(symbol, a, b, forms)
        left, right = self._promote(a, b, floats=symbol == "/" or "sparse" in forms)
        whole_power = symbol == "**" and "sparse" not in forms and type(b) is int and b >= 0
        if whole_power and "int" in (dtype := dtype_of(self._tensor(left))):
            return self._integer_power(left, b, dtype)
        return getattr(self, _MAPS[symbol])(left, right)

    def _integer_power(self, x: Any, exponent: int, dtype: str) -> Any:
        """By squaring, which is exact and wraps. The server's pow takes only floats."""
        if exponent < 2:
            # x * 1 + 0, or x * 0 + 1.
            factor, term = np.array(exponent, dtype), np.array(1 - exponent, dtype)
            return self.add(self.multiply(x, factor), term)
        square = self.square(x if exponent < 4 else self._integer_power(x, exponent // 2, dtype))
        return self.multiply(square, x) if exponent % 2 else square

    def _promote(self, a: Any, b: Any, floats: bool) -> tuple[Any, Any]:
        """Casts whatever the server would not bring to the result's dtype by itself.

        With `floats`, integers are computed in float64.
        """
        loose = [self._tensor(x) for x in (a, b) if is_untyped(self._given(x))]
        typed = [self._tensor(x) for x in (a, b) if not is_untyped(self._given(x))]
        forms = {form_of(x) for x in typed}
        own = {dtype_of(x) for x in typed}
        # The server refuses two float dtypes in operands of one form.
        clash = len(forms) == 1 and len(own.intersection(arrays.FLOATS)) == 2
        if "bfloat16" in own or any(map(calls.from_torch, typed)):
            # The server's rule is PyTorch's.
            if not clash:
                return a, b
            target = "float64" if "float64" in own else "float32"
        else:
            target = _numpy_dtype(own, loose, floats)
            if "int" in target:
                a, b = (_as_integer(x, target) if type(x) is int else x for x in (a, b))
        by_itself = leading_float(typed) or ("float64" if "sparse" in forms else None)
        if by_itself == target and not clash:
            return a, b
        a, b = (
            x
            if is_untyped(self._given(x)) or dtype_of(self._tensor(x)) == target
            else self._cast(x, target)
            for x in (a, b)
        )
        return a, b

    def _transpose(self, x: Any, symbol: str) -> Any:
        axes = list(range(rank_of(self._tensor(x))))
        if symbol == "T":
            return self.permute_dims(x, axes[::-1])
        if len(axes) < 2:
            raise InvalidArgument(f"mT needs two axes or more, but the tensor has {len(axes)}")
        return self.permute_dims(x, [*axes[:-2], axes[-1], axes[-2]])

    def _index(self, x: Any, key: list[Any], indices: Any) -> Any:
        tensor = self._tensor(x)
        left = sum(item is not None and item is not Ellipsis for item in key)
        if left > rank_of(tensor):
            raise BadIndex(f"the index has {left} axes, but the tensor has {rank_of(tensor)}")
        sparse = form_of(tensor) == "sparse"
        if sparse and (None in key or ARRAY in key):
            raise Unimplemented("a sparse tensor takes only slices and integers as indices")
        # A sparse tensor keeps the axes that integers pick from until the end.
        picked = []
        result, axis, from_end = x, 0, False
        for item in key:
            if item is Ellipsis:
                from_end = True
                continue
            if item is None:
                rank = rank_of(self._tensor(result))
                result = self._new_axis(result, rank, rank - left if from_end else axis)
                axis += 1
                continue
            at, left = -left if from_end else axis, left - 1
            if isinstance(item, int):
                _check_bounds(item, self._tensor(result), at)
                if not sparse:
                    result = self.take(result, np.array(item), at)
                    continue
                picked.append(at % rank_of(tensor))
                item = slice(item, item + 1 or None)
            if item == ARRAY:
                result = self.take(result, indices, at)
                axis += rank_of(self._tensor(indices))
                continue
            if item != slice(None):
                step = 1 if item.step is None else item.step
                result = self.slice(result, at, item.start, item.stop, step)
            axis += 1
        if picked:
            return self._drop_sparse_axes(result, picked)
        return self.permute_dims(x, range(rank_of(tensor))) if result is x else result

    def _new_axis(self, x: Any, rank: int, place: int) -> Any:
        """It needs none of the lengths, which a program does not have."""
        x = self.broadcast_to(x, [1] + [-1] * rank)
        others = list(range(1, rank + 1))
        return self.permute_dims(x, [*others[:place], 0, *others[place:]]) if place else x

    def _drop_sparse_axes(self, x: Any, axes: list[int]) -> Any:
        """They have length 1. As in SciPy, a vector stays sparse and an element does not."""
        if (rank := rank_of(self._tensor(x)) - len(axes)) > 1:
            raise Unimplemented(
                "an integer index may leave a sparse tensor at most one axis: use i : i + 1"
            )
        x = self.convert(x, "dense")
        for axis in reversed(axes):
            x = self.take(x, np.array(0), axis)
        return self.convert(x, "coo") if rank else x


def _numpy_dtype(own: set[str], loose: list[Any], floats: bool) -> str:
    """Lists and numbers count only by their kind."""
    dtype = np.result_type(*own, *(x.dtype.type(0).item() for x in loose))
    if floats and dtype.kind != "f":
        return "float64"
    return "int32" if dtype == np.int16 else str(dtype.name)


def _as_integer(x: int, dtype: str) -> Any:
    """Beside a scalar, the server would take a plain number for an int64."""
    if not np.iinfo(dtype).min <= x <= np.iinfo(dtype).max:
        raise InvalidArgument(f"{dtype} cannot hold {x}: convert the tensor to a wider dtype")
    return np.array(x, dtype)


def _check_bounds(index: int, x: Any, axis: int) -> None:
    """The server checks those of a step's result, whose shape is not known here."""
    if (shape := getattr(x, "shape", None)) and not -shape[axis] <= index < shape[axis]:
        raise BadIndex(f"index {index} is out of range for an axis of length {shape[axis]}")


def _check_sparse(symbol: str, a: Any, b: Any, forms: tuple[str, str]) -> None:
    """The server's maps change only the stored values, which is not always what is meant."""
    stored_only = "convert it to dense, or call {}() to change only its stored values"
    advice = stored_only.format(_MAPS[symbol])
    if symbol in "+-" and "scalar" in forms and not any(is_number(x) and x == 0 for x in (a, b)):
        raise Unimplemented(f"{symbol} of a sparse tensor and a scalar would be dense: {advice}")
    if symbol == "/" and forms[1] == "sparse":
        raise Unimplemented(f"/ by a sparse tensor would divide by its absent zeros: {advice}")
    if symbol == "**" and not (forms[0] == "sparse" and _is_nonzero_constant(b)):
        raise Unimplemented(
            f"** of a sparse tensor needs an exponent that is a number, not 0: {advice}"
        )


def _is_nonzero_constant(x: Any) -> bool:
    return (is_number(x) or (isinstance(x, np.ndarray) and x.ndim == 0)) and bool(x != 0)
