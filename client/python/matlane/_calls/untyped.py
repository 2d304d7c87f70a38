"""Gives lists and numbers their dtypes, by the operands beside them.

A number mostly travels as the scalar that it is, since the server lets scalars yield. A list cannot
be told from an array there, so it is cast here, or the request names the dtype to cast it to.
"""

from collections.abc import Mapping
from typing import Any

from .._arrays import dense as arrays
from .._arrays import dtypes
from .._arrays.dtypes import dtype_of
from .._schema import DTYPES
from .._signatures.signature import Role
from . import results
from .results import Operation

_GEMM_INTEGERS = ("int8", "uint8", "int32")


def give_dtypes(call: Operation, untyped: list[str], conversions: Mapping[str, str]) -> None:
    """Casts the operands named `untyped`. The server is to make the `conversions` of others."""
    _type_indices(call, untyped)
    if not untyped:
        return
    if call.rpc == "Elementwise":
        _type_map(call, untyped)
    elif call.signature.repeated:
        _type_like(
            call.operands, untyped, [x for n, x in call.operands.items() if n not in untyped]
        )
    elif call.rpc == "WithValues":
        if "values" in untyped and (dtype := dtype_of(call.operands["x"])) in arrays.FLOATS:
            call.operands["values"] = dtypes.cast_list("values", call.operands["values"], dtype)
    elif not call.signature.carried:
        _type_arithmetic(call, untyped, conversions)


def _type_indices(call: Operation, untyped: list[str]) -> None:
    """Gives index arrays one width: that of the arrays, for a list among them."""
    operands = call.operands
    names = [n for n in operands if call.signature.role_of(n) is Role.INDEXES or n == "edges"]
    widths = {dtype_of(operands[name]) for name in names if name not in untyped}
    width = "int64" if "int64" in widths or not widths else "int32"
    for name in names:
        x = operands[name]
        if name in untyped and x.size == 0 or "int" in dtype_of(x) and call.rpc.endswith("Tensor"):
            operands[name] = dtypes.cast(name, x, width)


def _type_like(operands: dict[str, Any], names: list[str], typed: list[Any]) -> None:
    """Casts lists to the dtype of the `typed` tensors, unless that is of a lower kind."""
    dtype = dtypes.leading_float(typed) or dtypes.integer_dtype(typed)
    for name in names:
        x = operands[name]
        if dtype in arrays.FLOATS or x.size == 0 or ("int" in dtype and "int" in dtype_of(x)):
            operands[name] = dtypes.cast_list(name, x, dtype)


def _type_map(call: Operation, untyped: list[str]) -> None:
    operands = call.operands
    untyped = [name for name in untyped if name != "condition"]
    typed = [operands[name] for name in ("a", "b") if name in operands and name not in untyped]
    function = results.function_of(call)
    # Arithmetic on lists and numbers alone is in float64. Comparing or choosing them is exact.
    exact = function == "where" or results.is_predicate(call)
    for name in untyped:
        if dtype_of(operands[name]) in arrays.FLOATS or not (typed or exact):
            operands[name] = arrays.cast(operands[name], "float64")
    lists = [name for name in untyped if operands[name].ndim]
    if (
        function == "where"
        and not (typed or lists)
        and dtypes.leading_float(map(operands.get, untyped))
    ):
        # As in PyTorch, so that a mask of 0.0 and -inf can be added to a model's scores.
        operands.update(
            {name: dtypes.cast_list(name, operands[name], "float32") for name in untyped}
        )
    if not (typed and lists):
        return
    if dtype := dtypes.leading_float(typed):
        if "b" in operands:
            call.parameters["dst_dtype"] = DTYPES.numbers[dtype]
    elif function in results.KEEP_INTEGERS and dtypes.form_of(typed[0]) != "sparse":
        _type_like(operands, lists, typed)


def _type_arithmetic(call: Operation, untyped: list[str], conversions: Mapping[str, str]) -> None:
    operands, roles = call.operands, call.signature.roles
    leading = results.leading_operands(call)
    typed = [operands[name] for name in leading if name not in untyped]
    converted = (conversions[name] for name in leading if name in conversions)
    dtype = next(converted, None) or dtypes.leading_float(typed)
    if dtype is None and call.rpc == "Gemm":
        dtype = next((own for own in map(dtype_of, typed) if own in _GEMM_INTEGERS), None)
    if dtype is None:
        own_dtypes = (dtype_of(operands[name]) for name in leading)
        dtype = next((own for own in own_dtypes if own in arrays.FLOATS), "float64")
    for name in untyped:
        # Attention's bias is only added if it holds floats.
        if roles[name] is Role.YIELDS and not (name == "bias" and "Attention" in call.rpc):
            operands[name] = arrays.cast(operands[name], "float64")
        elif name in leading or roles[name] is Role.FOLLOWS:
            operands[name] = dtypes.cast_list(name, operands[name], dtype)
