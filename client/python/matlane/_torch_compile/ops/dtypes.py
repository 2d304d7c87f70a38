"""Casts with PyTorch's meaning. All operands are cast, so the server's promotion never counts."""

from typing import Any

import torch

from ..lowering import Builder, Value

HALVES = torch.float16, torch.bfloat16


def cast(p: Builder, x: Value, dtype: Any) -> Value:
    if x.dtype == dtype:
        return x
    if dtype == torch.bool:
        result = p.logical_not(p.logical_not(x))
    elif dtype.is_floating_point or _holds(dtype, x.dtype):
        result = p.convert(x, dtype=dtype)
    else:
        whole = _truncated(p, x) if x.dtype.is_floating_point else p.convert(x, dtype=torch.int64)
        result = whole if dtype == torch.int64 else _wrapped(p, whole, dtype)
    result.shape, result.dtype = x.shape, dtype
    result.requires_grad &= dtype.is_floating_point
    value: Value = result
    return value


def _holds(wide: Any, narrow: Any) -> bool:
    return bool(torch.promote_types(wide, narrow) == wide)


def _truncated(p: Builder, x: Value) -> Any:
    """The server rounds to nearest, so what went away from zero steps back."""
    nearest = p.convert(x, dtype=torch.int64)
    again = p.convert(nearest, dtype=x.dtype)
    went_away = p.convert(p.greater(p.abs(again), p.abs(x)), dtype=torch.int64)
    is_negative = p.less(x, p.constant(0, x.dtype))
    return p.where(is_negative, p.add(nearest, went_away), p.subtract(nearest, went_away))


def _wrapped(p: Builder, x: Value, dtype: Any) -> Any:
    """The server saturates, so the high bits are shifted out first. float64 holds the rest."""
    shift = 2 ** (64 - torch.iinfo(dtype).bits)
    shifted = p.convert(p.multiply(x, p.constant(shift, torch.int64)), dtype=torch.float64)
    signed = p.multiply(shifted, p.constant(1 / shift, torch.float64))
    if not dtype.is_signed:
        zero, period = (p.constant(n, torch.float64) for n in (0, 2**64 // shift))
        signed = p.where(p.less(signed, zero), p.add(signed, period), signed)
    return p.convert(signed, dtype=dtype)


def operand(p: Builder, x: Any, dtype: Any) -> Value:
    """A tensor, a number or a size, as a value of that dtype."""
    if isinstance(x, torch.SymInt) and x.node.expr.is_Integer:
        x = int(x)
    if isinstance(x, torch.SymInt):
        x = p.reshape(p.arange(x, x + 1), [])
        x.shape, x.dtype = (), torch.int64
    elif isinstance(x, torch.SymFloat) and x.node.expr.free_symbols and p.runs_beside_pytorch:
        (x,) = p.on_host(_scalar, x, results=1)
        x.shape, x.dtype = (), torch.float64
    elif isinstance(x, torch.SymFloat | torch.SymBool):
        x = float(x) if isinstance(x, torch.SymFloat) else bool(x)
    return cast(p, x, dtype) if isinstance(x, Value) else p.constant(x, dtype)


def _scalar(client: object, number: float) -> tuple[Any]:
    return (torch.tensor(number, dtype=torch.float64, device="cpu"),)


def factor(p: Builder, x: Any, dtype: Any) -> Value:
    """The same for arithmetic, where a number beside a half type keeps float32's precision."""
    if dtype in HALVES and isinstance(x, int | float):
        return p.constant(float(p.constant(x, torch.float32).number))
    return operand(p, x, dtype)


def common_dtype(a: Any, b: Any) -> Any:
    """The one in which PyTorch compares them."""

    def stand_in(x: Any) -> Any:
        if isinstance(x, Value):
            return torch.empty([1] * bool(x.shape), dtype=x.dtype, device="meta")
        return 1.0 if isinstance(x, float | torch.SymFloat) else 1

    return torch.result_type(stand_in(a), stand_in(b))
