"""Operators that work element by element."""

import functools
import math
from typing import Any

import torch

from ..lowering import Builder, Unsupported, Value, decomposes, lowers
from . import patterns
from .dtypes import HALVES, cast, common_dtype, factor, operand

aten = torch.ops.aten

_SAME_NAMES = "abs sqrt rsqrt reciprocal exp expm1 log log1p sin cos tanh erf sigmoid silu"
_OF_ONE = {name: name for name in _SAME_NAMES.split()} | {"neg": "negative"}
_COMPARISONS = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}


def _of_one(function: str, p: Builder, x: Value) -> Any:
    return getattr(p, function)(cast(p, x, p.result.dtype))


def _of_two(function: str, p: Builder, a: Any, b: Any) -> Any:
    return getattr(p, function)(operand(p, a, p.result.dtype), operand(p, b, p.result.dtype))


def _comparison(function: str, p: Builder, a: Any, b: Any) -> Any:
    dtype = common_dtype(a, b)
    return getattr(p, function)(operand(p, a, dtype), operand(p, b, dtype))


def _logic(function: str, p: Builder, *operands: Any) -> Any:
    if p.result.dtype != torch.bool:
        raise Unsupported("its operands are integers")
    return getattr(p, function)(
        *(x if isinstance(x, Value) else operand(p, x, torch.bool) for x in operands)
    )


for _name, _function in _OF_ONE.items():
    lowers(getattr(aten, _name).default)(functools.partial(_of_one, _function))
for _name in "maximum", "minimum":
    lowers(getattr(aten, _name).default)(functools.partial(_of_two, _name))
for _name, _function in _COMPARISONS.items():
    _overloads = getattr(aten, _name)
    lowers(_overloads.Tensor, _overloads.Scalar)(functools.partial(_comparison, _function))
for _name in "and", "or", "xor":
    _overloads = getattr(aten, f"bitwise_{_name}")
    lowers(getattr(aten, f"logical_{_name}").default, _overloads.Tensor, _overloads.Scalar)(
        functools.partial(_logic, f"logical_{_name}")
    )
lowers(aten.logical_not.default, aten.bitwise_not.default)(functools.partial(_logic, "logical_not"))


def _sum(function: str, p: Builder, a: Any, b: Any, alpha: Any = 1) -> Any:
    dtype = p.result.dtype
    if alpha != 1:
        if not isinstance(b, Value):
            return getattr(p, function)(operand(p, a, dtype), factor(p, b * alpha, dtype))
        b = p.multiply(cast(p, b, dtype), factor(p, alpha, dtype))
        b.dtype = dtype
    return getattr(p, function)(operand(p, a, dtype), operand(p, b, dtype))


lowers(aten.add.Tensor, aten.add.Scalar)(functools.partial(_sum, "add"))
lowers(aten.sub.Tensor, aten.sub.Scalar)(functools.partial(_sum, "subtract"))


@lowers(aten.rsub.Tensor, aten.rsub.Scalar)
def _reversed_difference(p: Builder, a: Value, b: Any, alpha: Any = 1) -> Any:
    return _sum("subtract", p, b, a, alpha)


@lowers(aten.mul.Tensor, aten.mul.Scalar)
def _multiply(p: Builder, a: Any, b: Any) -> Any:
    a, b = factor(p, a, p.result.dtype), factor(p, b, p.result.dtype)
    return patterns.fused_product(p, a, b) or p.multiply(a, b)


@lowers(aten.div.Tensor, aten.div.Scalar, aten.div.Tensor_mode, aten.div.Scalar_mode)
def _divide(p: Builder, a: Any, b: Any, rounding_mode: str | None = None) -> Any:
    if rounding_mode:
        raise Unsupported("it rounds")
    return p.divide(factor(p, a, p.result.dtype), factor(p, b, p.result.dtype))


@lowers(aten.pow.Tensor_Scalar, aten.pow.Tensor_Tensor, aten.pow.Scalar)
def _pow(p: Builder, a: Any, b: Any) -> Any:
    dtype = p.result.dtype
    if isinstance(b, int | float) and b == 2:
        return p.square(cast(p, a, dtype))
    if not dtype.is_floating_point:
        raise Unsupported("its operands are integers")
    return p.pow(factor(p, a, dtype), factor(p, b, dtype))


@lowers(aten.where.self)
def _where(p: Builder, condition: Value, a: Value, b: Value) -> Any:
    return p.where(condition, cast(p, a, p.result.dtype), cast(p, b, p.result.dtype))


@lowers(aten.masked_fill.Scalar, aten.masked_fill.Tensor)
def _masked_fill(p: Builder, x: Value, mask: Value, value: Any) -> Any:
    return p.where(mask, operand(p, value, x.dtype), x)


@lowers(aten.clamp.default, aten.clamp.Tensor, aten.clamp_min.default, aten.clamp_min.Tensor)
def _clamp(p: Builder, x: Value, min: Any = None, max: Any = None) -> Any:
    return p.clip(*(None if y is None else operand(p, y, p.result.dtype) for y in (x, min, max)))


@lowers(aten.clamp_max.default, aten.clamp_max.Tensor)
def _clamp_max(p: Builder, x: Value, max: Any) -> Any:
    return _clamp(p, x, None, max)


@lowers(aten.relu.default)
def _relu(p: Builder, x: Value) -> Any:
    return p.relu(x) if x.dtype.is_floating_point else _clamp(p, x, 0)


@lowers(aten.leaky_relu.default)
def _leaky_relu(p: Builder, x: Value, negative_slope: Any = 0.01) -> Any:
    return p.relu(x, float(negative_slope))


@lowers(aten.gelu.default)
def _gelu(p: Builder, x: Value, approximate: str = "none") -> Any:
    return p.gelu(x, approximate)


@lowers(aten.elu.default)
def _elu(p: Builder, x: Value, alpha: Any = 1, scale: Any = 1, input_scale: Any = 1) -> Any:
    if input_scale != 1:
        raise Unsupported("it scales its input")
    y = p.elu(x, float(alpha))
    return y if scale == 1 else p.multiply(y, factor(p, scale, x.dtype))


@lowers(aten.round.default)
def _round(p: Builder, x: Value) -> Any:
    if not x.dtype.is_floating_point:
        return x
    if x.requires_grad:
        raise Unsupported("its operand requires a gradient")
    # From here on, every float is whole.
    is_small = p.less(p.abs(x), p.constant(float(1 / torch.finfo(x.dtype).eps), x.dtype))
    return p.where(is_small, p.convert(p.convert(x, dtype=torch.int64), dtype=x.dtype), x)


@decomposes(aten.floor.default)
def _floor(x: Any) -> Any:
    return torch.where((nearest := x.round()) > x, nearest - 1, nearest)


@decomposes(aten.ceil.default)
def _ceil(x: Any) -> Any:
    return torch.where((nearest := x.round()) < x, nearest + 1, nearest)


@decomposes(aten.trunc.default)
def _trunc(x: Any) -> Any:
    return torch.where(x < 0, x.ceil(), x.floor())


@decomposes(aten.sign.default)
def _sign(x: Any) -> Any:
    if x.requires_grad or x.dtype == torch.bool:
        return NotImplemented
    return (x > 0).to(x.dtype) - (x < 0).to(x.dtype)


@decomposes(aten.isnan.default)
def _isnan(x: Any) -> Any:
    return x != x


@decomposes(aten.isinf.default)
def _isinf(x: Any) -> Any:
    return x.abs() == math.inf


@decomposes(aten.log2.default)
def _log2(x: Any) -> Any:
    # In float64, so that a power of two gives a whole number.
    return NotImplemented if x.dtype == torch.float64 else x.double().log() / math.log(2)


def widened(x: Any) -> Any:
    """As PyTorch computes with it, for a decomposition that must round only once."""
    return x.float() if x.dtype in HALVES else x


@decomposes(aten.addcmul.default)
def _addcmul(x: Any, a: Any, b: Any, value: Any = 1) -> Any:
    return widened(x) + value * widened(a) * widened(b)


@decomposes(aten.hardtanh.default)
def _hardtanh(x: Any, least: Any = -1, most: Any = 1) -> Any:
    # Unlike clamp, it has no gradient at its bounds.
    return x.masked_fill(x <= least, least).masked_fill(x >= most, most)


@decomposes(aten.softplus.default)
def _softplus(x: Any, beta: Any = 1, threshold: Any = 20) -> Any:
    scaled = widened(x) * beta
    # The clamp keeps an infinity out of the gradient.
    return torch.where(scaled > threshold, x, scaled.clamp(max=threshold).exp().log1p() / beta)


@decomposes(aten.mish.default)
def _mish(x: Any) -> Any:
    return widened(x) * torch.nn.functional.softplus(widened(x)).tanh()


@decomposes(aten.log_sigmoid.default)
def _log_sigmoid(x: Any) -> Any:
    return -torch.nn.functional.softplus(-x.double(), threshold=40)


@decomposes(aten.glu.default)
def _glu(x: Any, dim: int = -1) -> Any:
    value, gate = widened(x).chunk(2, dim)
    return value * gate.sigmoid()


@decomposes(aten.dropout.default)
def _no_dropout(x: Any, p: Any, train: bool) -> Any:
    return NotImplemented if train and p != 0 else x


@lowers(aten.dropout.default)
def _dropout(p: Builder, x: Value, share: Any, train: bool) -> Any:
    return p.dropout(x, float(share), seed=p.seed())
