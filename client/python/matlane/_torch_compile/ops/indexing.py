"""Lookups by index, which all come to `take`, and sums by index."""

import math
from typing import Any

import torch

from ..lowering import Builder, Unsupported, Value, decomposes, lowers
from ..sizes import same, same_shape
from .dtypes import cast, operand
from .shapes import reshape

aten = torch.ops.aten


def _take(p: Builder, x: Value, dim: int, index: Value) -> Any:
    """PyTorch refuses a negative index here, so the server must not count it from the end."""
    if not x.shape:
        raise Unsupported("its operand is a scalar")
    if not index.made_by("arange"):
        index = cast(p, index, torch.int64)
        out_of_range = p.subtract(index, operand(p, x.shape[dim], torch.int64))
        index = p.where(p.less(index, p.constant(0, torch.int64)), out_of_range, index)
    return p.take(x, index, dim)


@lowers(aten.embedding.default)
def _embedding(
    p: Builder,
    weight: Value,
    ids: Value,
    padding_idx: Any = -1,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Any:
    rows = _take(p, weight, 0, ids)
    if weight.requires_grad and (scale_grad_by_freq or sparse):
        raise Unsupported("its gradient is sparse, or scaled by frequency")
    if weight.requires_grad and padding_idx >= 0:
        is_padding = p.equal(reshape(p, ids, [*ids.shape, 1]), operand(p, padding_idx, ids.dtype))
        return p.where(is_padding, p.stop_gradient(rows), rows)
    return rows


@lowers(aten.index_select.default)
def _index_select(p: Builder, x: Value, dim: int, index: Value) -> Any:
    return _take(p, x, dim, index if index.shape else reshape(p, index, [1]))


def _positions(p: Builder, size: Any) -> Value:
    value: Value = p.arange(0, size)
    value.shape, value.dtype = (size,), torch.int64
    return value


def _flat_index(p: Builder, indices: list[Any], shape: Any) -> Any:
    flat = indices[0]
    for index, size in zip(indices[1:], shape[1:], strict=True):
        flat = p.add(p.multiply(flat, operand(p, size, torch.int64)), index)
    return flat


@lowers(aten.gather.default)
def _gather(p: Builder, x: Value, dim: int, index: Value, sparse_grad: bool = False) -> Any:
    rank = len(x.shape)
    if not rank or len(index.shape) != rank or (sparse_grad and x.requires_grad):
        raise Unsupported("an operand is a scalar, or its gradient is sparse")
    others = [axis for axis in range(rank) if axis != dim % rank]
    if all(same(x.shape[axis], 1) and same(index.shape[axis], 1) for axis in others):
        return _take(p, reshape(p, x, [x.shape[dim]]), 0, index)
    indices = [
        reshape(p, _positions(p, size), [size] + [1] * (rank - 1 - axis))
        for axis, size in enumerate(index.shape)
    ]
    # Looking an index up checks it against its own axis.
    indices[dim] = _take(p, _positions(p, x.shape[dim]), 0, index)
    return p.take(reshape(p, x, [math.prod(x.shape)]), _flat_index(p, indices, x.shape))


# Interpolation comes to this.
decomposes(aten._unsafe_index.Tensor)(aten.index.Tensor)


@decomposes(aten.index.Tensor)
def _index_by_neighbours(x: Any, indices: list[Any]) -> Any:
    """Indices with a slice between them put their dimensions first."""
    axes = [axis for axis, index in enumerate(indices) if index is not None]
    if axes == list(range(axes[0], axes[-1] + 1)):
        return NotImplemented
    return aten.index(x.movedim(axes, list(range(len(axes)))), [indices[axis] for axis in axes])


@lowers(aten.index.Tensor)
def _index(p: Builder, x: Value, indices: list[Value | None]) -> Any:
    given = [index for index in indices if index is not None]
    if any(index.dtype in (torch.bool, torch.uint8) for index in given):
        raise Unsupported("its index is a mask")
    first = indices.index(given[0])
    if len(given) == 1:
        return p.take(x, given[0], first)
    before, sizes, after = (
        x.shape[:first],
        x.shape[first:][: len(given)],
        x.shape[first + len(given) :],
    )
    checked = [p.take(_positions(p, n), index) for n, index in zip(sizes, given, strict=True)]
    merged = reshape(p, x, [*before, math.prod(sizes), *after])
    return p.take(merged, _flat_index(p, checked, sizes), first)


@decomposes(aten.scatter_add.default)
def _scatter_add(x: Any, dim: int, index: Any, source: Any) -> Any:
    """Only with one index for each whole slice, as PyG's `scatter` has it."""
    others = [axis for axis in range(x.ndim) if axis != dim % x.ndim]
    is_by_slice = (
        x.ndim
        and same_shape(index.shape, source.shape)
        and all(
            same(index.shape[axis], x.shape[axis])
            and (same(index.stride(axis), 0) or same(index.shape[axis], 1))
            for axis in others
        )
    )
    if not is_by_slice or index.numel() == 0:
        return NotImplemented
    return x.index_add(dim, index.movedim(dim, -1)[(0,) * len(others)], source)


@decomposes(aten.index_add.default)
def _index_add_to_rows(x: Any, dim: int, index: Any, source: Any, alpha: Any = 1) -> Any:
    if dim == 0 and alpha == 1:
        return NotImplemented
    return x.movedim(dim, 0).index_add(0, index, source.movedim(dim, 0) * alpha).movedim(0, dim)


@lowers(aten.index_add.default)
def _index_add(p: Builder, x: Value, dim: int, index: Value, source: Value, alpha: Any = 1) -> Any:
    if not (x.dtype.is_floating_point and x.shape and index.shape):
        raise Unsupported("it adds integers, or to a scalar")
    return p.add(x, p.segment_reduce(source, index, x.shape[0]))
