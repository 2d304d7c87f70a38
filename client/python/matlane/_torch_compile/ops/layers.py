"""Products, attention and norms."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch

from ..lowering import Builder, Unsupported, Value, decomposes, lowers
from ..sizes import same
from . import patterns
from .attention import attention
from .maps import widened

aten = torch.ops.aten


def _need_floats(*factors: Value) -> None:
    if not all(x.dtype.is_floating_point for x in factors):
        raise Unsupported("its operands are integers")


@lowers(aten.linear.default)
def _linear(p: Builder, x: Value, weight: Value, bias: Value | None = None) -> Any:
    _need_floats(x, weight)
    return p.gemm(x, weight, trans_b=True, **_addend(bias, p.result.shape, len(weight.shape) > 1))


def _addend(addend: Value | None, shape: Any, has_columns: bool = True) -> dict[str, Any]:
    if addend is None:
        return {}
    is_row = has_columns and len(addend.shape) == 1 and same(addend.shape[0], shape[-1])
    return {"bias" if is_row else "c": addend}


@lowers(aten.matmul.default, aten.mm.default, aten.bmm.default, aten.mv.default, aten.dot.default)
def _matmul(p: Builder, a: Value, b: Value) -> Any:
    _need_floats(a, b)
    return patterns.fused_attention(p, a, b) or p.gemm(a, b)


@lowers(aten.addmm.default, aten.baddbmm.default)
def _addmm(p: Builder, c: Value, a: Value, b: Value, beta: Any = 1, alpha: Any = 1) -> Any:
    _need_floats(a, b)
    addend = _addend(c, p.result.shape) if beta == 1 else {"c": c, "beta": float(beta)}
    return p.gemm(a, b, alpha=float(alpha), **addend)


@decomposes(aten.lstm_cell.default)
def _lstm_cell(x: Any, state: Any, w_x: Any, w_h: Any, b_x: Any = None, b_h: Any = None) -> Any:
    gates = aten.linear(x, w_x, b_x) + aten.linear(state[0], w_h, b_h)
    take, keep, new, give = gates.chunk(4, -1)
    cell = keep.sigmoid() * state[1] + take.sigmoid() * new.tanh()
    return give.sigmoid() * cell.tanh(), cell


@decomposes(aten.gru_cell.default)
def _gru_cell(x: Any, state: Any, w_x: Any, w_h: Any, b_x: Any = None, b_h: Any = None) -> Any:
    of_x = aten.linear(x, w_x, b_x).chunk(3, -1)
    of_state = aten.linear(state, w_h, b_h).chunk(3, -1)
    reset, keep = ((of_x[i] + of_state[i]).sigmoid() for i in range(2))
    new = (of_x[2] + reset * of_state[2]).tanh()
    return (state - new) * keep + new


@decomposes(aten.convolution.default)
def _convolution_of_patches(
    x: Any,
    weight: Any,
    bias: Any,
    stride: list[Any],
    padding: list[Any],
    dilation: list[Any],
    transposed: bool,
    output_padding: list[Any],
    groups: Any,
) -> Any:
    """One whose windows do not overlap is a linear layer, as in a vision transformer."""
    window = list(weight.shape[2:])
    plain = not transposed and groups == 1 and not any(padding) and set(dilation) == {1}
    if not (plain and list(stride) * (len(window) // len(stride)) == window and len(window) <= 2):
        return NotImplemented
    counts = [size // side for size, side in zip(x.shape[2:], window, strict=True)]
    x = x[(..., *(slice(count * side) for count, side in zip(counts, window, strict=True)))]
    x = x.reshape(*x.shape[:2], *(n for pair in zip(counts, window, strict=True) for n in pair))
    patches = x.permute(0, *range(2, x.ndim, 2), 1, *range(3, x.ndim, 2)).flatten(1 + len(window))
    return torch.nn.functional.linear(patches, weight.flatten(1), bias).movedim(-1, 1)


@decomposes(aten.scaled_dot_product_attention.default)
def _attention_in_parts(
    q: Any,
    k: Any,
    v: Any,
    attn_mask: Any = None,
    dropout_p: Any = 0.0,
    is_causal: bool = False,
    *,
    scale: Any = None,
    enable_gqa: bool = False,
) -> Any:
    """For what the fused operator lacks: dropout, and batches that broadcast."""
    if is_causal and not same(q.shape[-2], k.shape[-2]):
        # PyTorch aligns the first query with the first key, and the server the last ones.
        mask = q.new_ones(q.shape[-2], k.shape[-2], dtype=torch.bool).tril()
        return aten.scaled_dot_product_attention(
            q, k, v, mask, dropout_p, scale=scale, enable_gqa=enable_gqa
        )
    is_grouped = enable_gqa and q.ndim == 4 and same(k.shape[1], v.shape[1])
    batches = [x.shape[: -3 if is_grouped else -2] for x in (q, k, v)]
    if dropout_p == 0 and batches[0] == batches[1] == batches[2]:
        return NotImplemented
    if enable_gqa:
        k, v = (x.repeat_interleave(q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    if is_causal:
        attn_mask = q.new_ones(q.shape[-2], k.shape[-2], dtype=torch.bool).tril()
    scores = widened(q) @ widened(k).mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    if attn_mask is None:
        weights = scores.softmax(-1)
    else:
        is_bool = attn_mask.dtype == torch.bool
        excluded = ~attn_mask if is_bool else attn_mask == -math.inf
        # A query with no key gives zeros.
        alone = excluded.all(-1, True)
        if is_bool:
            scores = scores.masked_fill(excluded & ~alone, -math.inf)
        else:
            scores = scores + attn_mask.masked_fill(alone, 0)
        weights = scores.softmax(-1).masked_fill(alone, 0)
    return torch.nn.functional.dropout(weights, dropout_p) @ widened(v)


@lowers(aten.scaled_dot_product_attention.default)
def _attention(
    p: Builder,
    q: Value,
    k: Value,
    v: Value,
    attn_mask: Value | None = None,
    dropout_p: Any = 0.0,
    is_causal: bool = False,
    scale: Any = None,
    enable_gqa: bool = False,
) -> Value:
    scale = None if scale is None else float(scale)
    return attention(p, q, k, v, attn_mask, scale, is_causal)


def _over_last_axis(norm: Any, x: Any, shape: Sequence[Any], *tensors_and_rest: Any) -> Any:
    if len(shape) == 1:
        return NotImplemented
    rest = [y.flatten() if isinstance(y, torch.Tensor) else y for y in tensors_and_rest]
    return norm(x.flatten(-len(shape)), [math.prod(shape)], *rest).reshape(x.shape)


for _norm in aten.layer_norm.default, aten.rms_norm.default:
    decomposes(_norm)(functools.partial(_over_last_axis, _norm))


def _epsilon(eps: Any) -> float:
    if (epsilon := float(eps)) < 0:
        raise Unsupported("its epsilon is negative")
    return epsilon


@lowers(aten.layer_norm.default)
def _layer_norm(
    p: Builder,
    x: Value,
    shape: Any,
    weight: Value | None = None,
    bias: Value | None = None,
    eps: Any = 1e-5,
    cudnn_enable: bool = True,
) -> Any:
    return p.layer_norm(x, weight, bias, epsilon=_epsilon(eps))


@lowers(aten.rms_norm.default)
def _rms_norm(
    p: Builder, x: Value, shape: Any, weight: Value | None = None, eps: Any = None
) -> Any:
    return p.rms_norm(x, weight, epsilon=None if eps is None else _epsilon(eps))


def _by_channel(x: Any, weight: Any, bias: Any) -> Any:
    shape = [-1] + [1] * (x.ndim - 2)
    x = x if weight is None else x * widened(weight).reshape(shape)
    return x if bias is None else x + widened(bias).reshape(shape)


@decomposes(aten.batch_norm.default)
def _batch_norm_for_inference(
    x: Any,
    weight: Any,
    bias: Any,
    mean: Any,
    variance: Any,
    training: bool,
    momentum: Any,
    eps: Any,
    cudnn_enabled: bool,
) -> Any:
    if training:
        return NotImplemented
    scale = (widened(variance) + eps).rsqrt()
    centred = _by_channel(widened(x), None, -mean)
    return _by_channel(centred, scale if weight is None else scale * weight, bias)


@decomposes(aten.group_norm.default)
def _group_norm(
    x: Any, groups: int, weight: Any = None, bias: Any = None, eps: Any = 1e-5, cudnn: bool = True
) -> Any:
    rows = widened(x).reshape(x.shape[0], groups, math.prod(x.shape[1:]) // groups)
    normal = torch.nn.functional.layer_norm(rows, rows.shape[-1:], eps=eps)
    return _by_channel(normal.reshape(x.shape), weight, bias)
