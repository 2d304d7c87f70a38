"""Attention on operands in PyTorch's form, [*, heads, length, depth]."""

from typing import Any

from ..lowering import Builder, Value
from ..sizes import same
from .shapes import permute, reshape, unbroadcast

_SWAP_HEADS_AND_LENGTH = [0, 2, 1, 3]


def attention(
    p: Builder, q: Value, k: Value, v: Value, bias: Value | None, scale: Any, causal: bool = False
) -> Value:
    """The operands have the same batch, but that `k` and `v` may have fewer heads."""
    options = {"scale": scale, "causal": causal, "bias": bias and unbroadcast(bias)}
    if len(q.shape) != 4 or (same(q.shape[1], k.shape[1]) and not _is_from_projection(k)):
        result: Value = p.attention(q, k, v, **options)
        return result
    # With the heads side by side, the transpositions around it cancel out.
    (batch, _, length, _), heads, depth = q.shape, int(q.shape[1]), v.shape[3]
    operands = [_side_by_side(p, x) for x in (q, k, v)]
    result = p.attention(*operands, heads=heads, kv_heads=int(k.shape[1]), **options)
    result.shape, result.dtype = (batch, length, heads * depth), q.dtype
    return permute(p, reshape(p, result, [batch, length, heads, depth]), _SWAP_HEADS_AND_LENGTH)


def _is_from_projection(x: Value) -> bool:
    step = x.made_by("permute_dims")
    return step is not None and step.arguments[1] == _SWAP_HEADS_AND_LENGTH


def _side_by_side(p: Builder, x: Value) -> Value:
    batch, heads, length, depth = x.shape
    return reshape(p, permute(p, x, _SWAP_HEADS_AND_LENGTH), [batch, length, heads * depth])
