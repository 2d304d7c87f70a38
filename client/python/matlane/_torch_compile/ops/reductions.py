"""Reductions, running sums and losses."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from ..lowering import Builder, Unsupported, Value, decomposes, lowers
from .dtypes import cast
from .maps import widened

aten = torch.ops.aten

# A running sum is a product with a triangle, whose cost grows with the square of this.
_LONGEST_RUNNING_SUM = 2048
_NO_REDUCTION, _MEAN = 0, 1


def _axes(x: Any, dim: Any) -> list[int]:
    """None and an empty list mean all."""
    dims = [dim] if isinstance(dim, int) else dim or range(len(x.shape))
    return sorted(axis % len(x.shape) for axis in dims) if len(x.shape) else []


@lowers(aten.sum.default, aten.sum.dim_IntList)
def _sum(p: Builder, x: Value, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Any:
    dtype = p.result.dtype
    if dtype != torch.int64 or x.dtype.is_floating_point:
        x = cast(p, x, dtype)
    total = p.sum(x, _axes(x, dim), keepdims=keepdim)
    total.dtype = dtype if dtype.is_floating_point else torch.int64
    return cast(p, total, dtype)


@lowers(aten.mean.default, aten.mean.dim)
def _mean(p: Builder, x: Value, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Any:
    return p.mean(cast(p, x, p.result.dtype), _axes(x, dim), keepdims=keepdim)


@lowers(aten.amax.default, aten.max.default)
def _max(p: Builder, x: Value, dim: Any = None, keepdim: bool = False) -> Any:
    return p.max(x, _axes(x, dim), keepdims=keepdim)


@lowers(aten.amin.default, aten.min.default)
def _min(p: Builder, x: Value, dim: Any = None, keepdim: bool = False) -> Any:
    return p.min(x, _axes(x, dim), keepdims=keepdim)


@lowers(aten.argmax.default)
def _argmax(p: Builder, x: Value, dim: int | None = None, keepdim: bool = False) -> Any:
    return p.reshape(p.argmax(x, dim if x.shape else None), list(p.result.shape))


@decomposes(aten.argmin.default)
def _argmin(x: Any, dim: int | None = None, keepdim: bool = False) -> Any:
    return (-x if x.is_floating_point() else -1 - x.long()).argmax(dim, keepdim)


def _with_indices(x: Any, indices: Any, dim: int, keepdim: bool) -> Any:
    # Of equal elements, the first gets all the gradient.
    values = x.gather(dim, indices)
    return (values, indices) if keepdim else (values.squeeze(dim), indices.squeeze(dim))


@decomposes(aten.max.dim)
def _max_with_indices(x: Any, dim: int, keepdim: bool = False) -> Any:
    return _with_indices(
        x, (x.byte() if x.dtype == torch.bool else x).argmax(dim, True), dim, keepdim
    )


@decomposes(aten.min.dim)
def _min_with_indices(x: Any, dim: int, keepdim: bool = False) -> Any:
    return _with_indices(
        x, (x.byte() if x.dtype == torch.bool else x).argmin(dim, True), dim, keepdim
    )


@lowers(aten.topk.default)
def _top_k(
    p: Builder, x: Value, k: Any, dim: int = -1, largest: bool = True, sorted: bool = True
) -> Any:
    if not (largest and x.shape):
        raise Unsupported("it looks for the smallest elements, or in a scalar")
    return p.top_k(x, k, dim)


@decomposes(aten.any.default, aten.any.dim, aten.any.dims)
def _any(x: Any, dim: Any = None, keepdim: bool = False) -> Any:
    return NotImplemented if dim == [] else x.bool().sum(dim, keepdim) > 0


@decomposes(aten.all.default, aten.all.dim, aten.all.dims)
def _all(x: Any, dim: Any = None, keepdim: bool = False) -> Any:
    return NotImplemented if dim == [] else x.logical_not().sum(dim, keepdim) == 0


@decomposes(aten.cumsum.default)
def _cumsum(x: Any, dim: int, dtype: Any = None) -> Any:
    """Of integers, as for a model's positions. A float's NaN would spread backwards."""
    is_whole = not x.is_floating_point() and dtype in (None, torch.int32, torch.int64)
    if not (is_whole and x.ndim and x.shape[dim] <= _LONGEST_RUNNING_SUM):
        return NotImplemented
    positions = torch.arange(x.shape[dim], device=x.device)
    triangle = (positions[:, None] <= positions).double()

    def running(small: Any) -> Any:
        return (small.movedim(dim, -1).double() @ triangle).long().movedim(-1, dim)

    if x.dtype != torch.int64:
        return running(x)
    # float64 holds the sums of each half exactly.
    return running(x.int()) + running((x - x.int()).double() / 2**32) * 2**32


@decomposes(aten.var.correction)
def _variance(x: Any, dim: Any = None, *, correction: Any = None, keepdim: bool = False) -> Any:
    x, axes = widened(x), _axes(x, dim)
    count = math.prod(x.shape[axis] for axis in axes) - (1 if correction is None else correction)
    return (x - x.mean(axes, True)).square().sum(axes, keepdim) / torch.sym_max(count, 0)


def _root(x: Any) -> Any:
    """Its gradient at 0 is 0, as that of a norm is."""
    return x.masked_fill(x == 0, 1).sqrt().masked_fill(x == 0, 0)


@decomposes(aten.std.correction)
def _deviation(x: Any, dim: Any = None, **options: Any) -> Any:
    return _root(_variance(x, dim, **options))


@decomposes(aten.linalg_vector_norm.default)
def _norm(x: Any, ord: Any = 2, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Any:
    x, axes = widened(x.to(dtype or x.dtype)), _axes(x, dim)
    if ord == 1:
        return x.abs().sum(axes, keepdim)
    return _root(x.square().sum(axes, keepdim)) if ord == 2 else NotImplemented


@decomposes(aten.logsumexp.default)
def _logsumexp(x: Any, dim: Sequence[int], keepdim: bool = False) -> Any:
    if not x.is_floating_point() or x.numel() == 0:
        return NotImplemented
    largest = widened(x).detach().amax(dim, True)
    largest = largest.masked_fill(largest.isinf(), 0)
    result = (x - largest).exp().sum(dim, True).log() + largest
    return result if keepdim else result.squeeze(tuple(dim))


def _not_a_scalar(x: Value) -> Value:
    if not x.shape:
        raise Unsupported("its operand is a scalar")
    return x


@lowers(aten._softmax.default)
def _softmax(p: Builder, x: Value, dim: int, half_to_float: bool) -> Any:
    return p.softmax(_not_a_scalar(cast(p, x, p.result.dtype)), dim)


@lowers(aten._log_softmax.default)
def _log_softmax(p: Builder, x: Value, dim: int, half_to_float: bool) -> Any:
    return p.log_softmax(_not_a_scalar(cast(p, x, p.result.dtype)), dim)


def _reduced(losses: Any, reduction: int) -> Any:
    if reduction == _NO_REDUCTION:
        return losses
    return losses.mean() if reduction == _MEAN else losses.sum()


@decomposes(aten.nll_loss.default, aten.nll_loss2d.default)
def _nll_loss(
    x: Any, target: Any, weight: Any = None, reduction: int = _MEAN, ignore_index: Any = -100
) -> Any:
    dim, ignored = min(x.ndim - 1, 1), target == ignore_index
    classes = target.long().masked_fill(ignored, 0)
    losses = -widened(x.gather(dim, classes.unsqueeze(dim)).squeeze(dim))
    weights = torch.ones_like(losses) if weight is None else widened(weight[classes])
    losses, weights = (losses * weights).masked_fill(ignored, 0), weights.masked_fill(ignored, 0)
    return losses.sum() / weights.sum() if reduction == _MEAN else _reduced(losses, reduction)


@decomposes(aten.mse_loss.default)
def _mse_loss(x: Any, target: Any, reduction: int = _MEAN) -> Any:
    return _reduced((widened(x) - widened(target)).square(), reduction)


@decomposes(aten.binary_cross_entropy_with_logits.default)
def _logistic_loss(
    x: Any, target: Any, weight: Any = None, pos_weight: Any = None, reduction: int = _MEAN
) -> Any:
    x = widened(x)
    positive = torch.nn.functional.logsigmoid(x)
    if pos_weight is not None:
        positive = positive * ((pos_weight - 1) * target + 1)
    losses = (1 - target) * x - positive
    return _reduced(losses if weight is None else losses * weight, reduction)
