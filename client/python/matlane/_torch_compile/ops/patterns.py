"""Finds fused operators in models that spell them out. A function that finds none gives None."""

import math
from typing import Any

from ..lowering import Builder, Value
from ..sizes import same, same_shape
from .attention import attention
from .dtypes import HALVES
from .shapes import swap

# Models give these constants to about so many digits.
_DIGITS = 1e-7


def _factors(x: Value, depth: int = 2) -> tuple[float, list[Value]]:
    """`x` as a number times other values."""
    if x.number is not None:
        return x.number, []
    if depth and (step := x.made_by("multiply")):
        (first, these), (second, those) = (_factors(y, depth - 1) for y in step.operands)
        return first * second, these + those
    if (step := x.made_by("divide")) and step.operands[1].number:
        number, rest = _factors(step.operands[0], depth)
        return number / step.operands[1].number, rest
    return 1, [x]


def _times(x: Value, number: float) -> list[Value]:
    """The values that `x` is `number` times the product of, if it is."""
    own, rest = _factors(x, 3)
    return rest if math.isclose(own, number, rel_tol=_DIGITS) else []


def _beside_number(x: Value, operator: str) -> tuple[Any, Any]:
    """The operands of a step that has a number as one of them, with the number last."""
    if step := x.made_by(operator):
        for value, other in step.operands, step.operands[::-1]:
            if other.number is not None:
                return value, other.number
    return None, None


def _operand_of(x: Value | None, operator: str) -> Value | None:
    step = x and x.made_by(operator)
    return step.operands[0] if step else None


def fused_product(p: Builder, a: Value, b: Value) -> Any:
    """What `a * b` completes."""
    for x, other in (a, b), (b, a):
        if _operand_of(other, "sigmoid") is x:
            return p.silu(x)
        if norm := _rms_norm(p, x, other) or _weighted_rms_norm(p, x, other):
            return norm
    return _gelu(p, a, b)


def _rms_norm(p: Builder, x: Value, scale: Value) -> Any:
    total = _operand_of(scale, "rsqrt")
    if total is None:
        return None
    mean, epsilon = _beside_number(total, "add")
    if not (step := mean and mean.made_by("mean")) or x.dtype in HALVES or epsilon < 0:
        return None
    over_last_axis = step.arguments[1] == [len(x.shape) - 1] and step.keywords["keepdims"]
    if over_last_axis and _operand_of(step.operands[0], "square") is x:
        return p.rms_norm(x, None, epsilon=epsilon)
    return None


def _weighted_rms_norm(p: Builder, x: Value, weight: Value) -> Any:
    step = x.made_by("rms_norm")
    if step and len(step.operands) == 1 and same_shape(weight.shape, x.shape[-1:]):
        return p.rms_norm(step.operands[0], weight, **step.keywords)
    return None


def _gelu(p: Builder, a: Value, b: Value) -> Any:
    """0.5 x (1 + erf(x / √2)), or the same with tanh(√(2/π) (x + 0.044715 x³))."""
    (first, these), (second, those) = _factors(a), _factors(b)
    if first * second != 0.5 or len(factors := these + those) != 2:
        return None
    for x, gate in factors, factors[::-1]:
        curve, one = _beside_number(gate, "add")
        if one != 1:
            continue
        if (inner := _operand_of(curve, "erf")) and _times(inner, math.sqrt(0.5)) == [x]:
            return p.gelu(x, "none")
        if (inner := _operand_of(curve, "tanh")) and _is_gelu_cubic(inner, x):
            return p.gelu(x, "tanh")
    return None


def _is_gelu_cubic(y: Value, x: Value) -> bool:
    rest = _times(y, math.sqrt(2 / math.pi))
    step = rest[0].made_by("add") if len(rest) == 1 else None
    if not (step and step.operands[0] is x):
        return False
    cube = _times(step.operands[1], 0.044715)
    return cube == [x] * 3 or (len(cube) == 1 and _beside_number(cube[0], "pow") == (x, 3))


def fused_attention(p: Builder, weights: Value, v: Value) -> Any:
    """softmax(scale * q kᵀ + bias) v, where the bias may be a sum, and a mask may select."""
    step, rank = weights.made_by("softmax"), len(weights.shape)
    if not step or step.arguments[1] % rank != rank - 1 or rank < 2 or v.dtype in HALVES:
        return None
    scores, scale = step.operands[0], 1.0
    terms: list[tuple[str, Value]] = []
    while not (product := _plain_product(scores)):
        number, rest = _factors(scores, 1)
        if step := scores.made_by("add"):
            scores, term = sorted(step.operands, key=lambda x: not _holds_product(x))
            terms.append(("add", term))
        elif (step := scores.made_by("where")) and step.operands[1].number == -math.inf:
            terms.append(("exclude", step.operands[0]))
            scores = step.operands[2]
        elif len(rest) == 1 and rest[0] is not scores:
            scores, scale = rest[0], scale * number
            continue
        else:
            return None
        if scale != 1:
            return None
    q, keys = product
    batch = weights.shape[:-2]
    if not all(len(x.shape) == rank and same_shape(x.shape[:-2], batch) for x in (q, keys, v)):
        return None
    if not (same(q.shape[-2], weights.shape[-2]) and same(keys.shape[-1], weights.shape[-1])):
        return None
    return attention(p, q, swap(p, keys, -1, -2), v, _bias(p, terms[::-1], v.dtype), scale)


def _plain_product(x: Value) -> list[Value] | None:
    step = x.made_by("gemm")
    return step.operands if step and len(step.operands) == 2 and not step.keywords else None


def _holds_product(x: Value, depth: int = 4) -> bool:
    if _plain_product(x):
        return True
    steps = [x.made_by(name) for name in ("add", "multiply", "divide", "where")] if depth else []
    return any(_holds_product(y, depth - 1) for step in steps if step for y in step.operands)


def _bias(p: Builder, terms: list[tuple[str, Value]], dtype: Any) -> Any:
    bias = None
    for kind, term in terms:
        if kind == "add":
            bias = term if bias is None else p.add(bias, term)
        else:
            bias = p.where(term, p.constant(-math.inf, dtype), bias or p.constant(0.0, dtype))
    return bias
