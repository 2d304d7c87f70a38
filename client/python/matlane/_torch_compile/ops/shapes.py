"""Views, copies, joins, and tensors that are made from nothing."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._decomp import get_decompositions

from ..lowering import (
    DECOMPOSITIONS,
    SAME_VALUES,
    Builder,
    Constant,
    Unsupported,
    Value,
    decomposes,
    lowers,
)
from ..sizes import same, same_shape
from .dtypes import cast, operand

aten = torch.ops.aten

# They only move elements, so they are right for gradients too.
DECOMPOSITIONS.update(
    get_decompositions([aten.tril.default, aten.triu.default, aten.stack.default, aten.eye.default])
)

_RESHAPES = (
    aten.view.default,
    aten._unsafe_view.default,
    aten.reshape.default,
    aten._reshape_alias.default,
    aten.alias.default,
    aten.unsqueeze.default,
    aten.squeeze.default,
    aten.squeeze.dim,
    aten.squeeze.dims,
)


def _shaped(value: Value, shape: Sequence[Any], like: Value) -> Value:
    value.shape, value.dtype = tuple(shape), like.dtype
    return value


def reshape(p: Builder, x: Value, shape: Sequence[Any]) -> Value:
    like = x
    while not same_shape(x.shape, shape):
        if not (step := x.made_by("reshape")):
            return _shaped(p.reshape(x, list(shape)), shape, like)
        x = step.arguments[0]
    return x


def permute(p: Builder, x: Value, axes: Sequence[int]) -> Value:
    shape = [x.shape[axis] for axis in axes]
    axes = [axis % len(axes) for axis in axes]
    if step := x.made_by("permute_dims"):
        x, earlier = step.arguments
        axes = [earlier[axis] for axis in axes]
    return x if axes == sorted(axes) else _shaped(p.permute_dims(x, axes), shape, x)


def swap(p: Builder, x: Value, first: int, second: int) -> Value:
    axes = list(range(len(x.shape)))
    if axes:
        axes[first], axes[second] = axes[second], axes[first]
    return permute(p, x, axes)


def broadcast(p: Builder, x: Value, shape: Sequence[Any]) -> Value:
    return x if same_shape(x.shape, shape) else _shaped(p.broadcast_to(x, list(shape)), shape, x)


def unbroadcast(x: Value) -> Value:
    """For a reader that broadcasts by itself."""
    while step := x.made_by("broadcast_to"):
        x = step.arguments[0]
    return x


@lowers(*_RESHAPES, aten.clone.default, SAME_VALUES)
def _reshape(p: Builder, x: Value, *ignored: Any, **ignored_too: Any) -> Value:
    return reshape(p, cast(p, x, p.result.dtype), p.result.shape)


@lowers(aten.detach.default)
def _detach(p: Builder, x: Value) -> Any:
    return p.stop_gradient(x) if x.requires_grad else x


lowers(aten.permute.default)(permute)
lowers(aten.transpose.int)(swap)


@decomposes(aten.t.default)
def _transpose_matrix(x: Any) -> Any:
    return x.transpose(0, -1)


@lowers(aten.expand.default)
def _expand(p: Builder, x: Value, size: Any, implicit: bool = False) -> Value:
    return broadcast(p, x, p.result.shape)


@lowers(aten.slice.Tensor)
def _slice(
    p: Builder, x: Value, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1
) -> Any:
    return x if same_shape(x.shape, p.result.shape) else p.slice(x, dim, start, end, int(step))


def _position(x: Value, dim: int, index: Any) -> Any:
    return index + x.shape[dim] if index < 0 else index


@lowers(aten.select.int)
def _select(p: Builder, x: Value, dim: int, index: Any) -> Value:
    start = _position(x, dim, index)
    return reshape(p, p.slice(x, dim, start, start + 1), p.result.shape)


@decomposes(aten.split_with_sizes.default)
def _split_with_sizes(x: Any, sizes: Sequence[Any], dim: int = 0) -> list[Any]:
    starts = [sum(sizes[:i]) for i in range(len(sizes))]
    return [aten.slice(x, dim, at, at + size) for at, size in zip(starts, sizes, strict=True)]


@decomposes(aten.split.Tensor)
def _split(x: Any, size: Any, dim: int = 0) -> list[Any]:
    count = 1 if x.shape[dim] == 0 else int((x.shape[dim] + size - 1) // size)
    return [aten.slice(x, dim, i * size, (i + 1) * size) for i in range(count)]


@decomposes(aten.unbind.int)
def _unbind(x: Any, dim: int = 0) -> list[Any]:
    return [x.select(dim, i) for i in range(x.shape[dim])]


@lowers(aten.cat.default)
def _cat(p: Builder, tensors: list[Value], dim: int = 0) -> Any:
    # An empty vector may stand beside tensors of any rank.
    rank = len(p.result.shape)
    parts = [
        cast(p, x, p.result.dtype)
        for x in tensors
        if len(x.shape) == rank and (x.requires_grad or not same(x.shape[dim], 0))
    ]
    if len(parts) > 1:
        return p.concat(parts, dim)
    return parts[0] if parts else _filled(p, 0)


@lowers(aten.flip.default)
def _flip(p: Builder, x: Any, dims: list[int]) -> Any:
    for dim in dims if x.shape else ():
        x = p.slice(x, dim, None, None, -1)
    return x


@decomposes(aten.roll.default)
def _roll(x: Any, shifts: list[Any], dims: Sequence[int] = ()) -> Any:
    if not dims or x.numel() == 0:
        return NotImplemented
    for shift, dim in zip(shifts, dims, strict=True):
        cut = -shift % x.shape[dim]
        x = torch.cat([aten.slice(x, dim, cut), aten.slice(x, dim, 0, cut)], dim)
    return x


@decomposes(aten.repeat.default)
def _repeat(x: Any, repeats: list[Any]) -> Any:
    x = x.reshape([1] * (len(repeats) - x.ndim) + list(x.shape))
    for dim, count in enumerate(repeats):
        before, size, after = x.shape[:dim], x.shape[dim], x.shape[dim + 1 :]
        if not same(count, 1):
            x = x.unsqueeze(dim).expand(*before, count, size, *after)
            x = x.reshape(*before, count * size, *after)
    return x


@decomposes(aten.constant_pad_nd.default)
def _pad(x: Any, pad: list[Any], value: Any = 0) -> Any:
    for i in range(len(pad) // 2):
        dim, before, after = x.ndim - 1 - i, pad[2 * i], pad[2 * i + 1]
        x = aten.slice(x, dim, -before if before < 0 else None, after if after < 0 else None)
        first, last = (
            x.new_full([*x.shape[:dim], 0 if n < 0 else n, *x.shape[dim + 1 :]], value)
            for n in (before, after)
        )
        x = torch.cat([first, x, last], dim)
    return x


@lowers(aten._to_copy.default)
def _to_copy(p: Builder, x: Value, **ignored: Any) -> Value:
    return cast(p, x, p.result.dtype)


@lowers(aten.copy_.default, aten.copy.default, aten.fill.Tensor, aten.fill.Scalar)
@lowers(aten.full.default, aten.full_like.default)
def _copy(p: Builder, target: Any, source: Any, *ignored: Any, **ignored_too: Any) -> Value:
    return _filled(p, source)


def _filled(p: Builder, content: Any) -> Value:
    value, shape = operand(p, content, p.result.dtype), p.result.shape
    # Assignment allows leading dimensions of 1 that its target lacks.
    if len(value.shape) > len(shape):
        value = reshape(p, value, value.shape[len(value.shape) - len(shape) :])
    return broadcast(p, value, shape)


@lowers(aten.new_full.default)
def _new_full(p: Builder, like: Value, size: Any, content: Any, **ignored: Any) -> Value:
    return _filled(p, content)


@lowers(aten.scalar_tensor.default)
def _scalar_tensor(p: Builder, content: Any, **ignored: Any) -> Value:
    return _filled(p, content)


@lowers(aten.zeros.default, aten.zeros_like.default, aten.new_zeros.default, aten.zero.default)
@lowers(aten.empty.memory_format, aten.empty_like.default, aten.new_empty.default)
def _zeros(p: Builder, *ignored: Any, **ignored_too: Any) -> Value:
    return _filled(p, 0)


@lowers(aten.ones.default, aten.ones_like.default, aten.new_ones.default)
def _ones(p: Builder, *ignored: Any, **ignored_too: Any) -> Value:
    return _filled(p, 1)


@lowers(aten.lift_fresh.default)
def _literal(p: Builder, elements: Any) -> Value:
    if not isinstance(elements, list):
        return p.constant(elements, p.result.dtype)
    content = torch.tensor(elements, dtype=p.result.dtype, device="cpu").reshape(p.result.shape)
    return Value(Constant(content))


@lowers(aten.arange.default, aten.arange.start, aten.arange.start_step)
def _arange(p: Builder, *bounds: Any, **ignored: Any) -> Value:
    start, _, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    value, exact = p.arange(0, p.result.shape[0]), torch.int64
    value.shape, value.dtype = p.result.shape, exact
    if not all(isinstance(x, int | torch.SymInt) for x in (start, step)):
        if not p.result.dtype.is_floating_point:
            raise Unsupported("its bounds are not integers")
        value = cast(p, value, exact := torch.float64)
    if not same(step, 1):
        value = _shaped(p.multiply(value, operand(p, step, exact)), value.shape, value)
    if not same(start, 0):
        value = _shaped(p.add(value, operand(p, start, exact)), value.shape, value)
    return cast(p, value, p.result.dtype)


def _with_slice(
    p: Builder,
    part: Value,
    whole: Value,
    dim: int = 0,
    start: Any = None,
    end: Any = None,
    step: Any = 1,
) -> Any:
    if not same(step, 1):
        raise Unsupported("it writes to a slice with a step")
    if same_shape(part.shape, whole.shape):
        return part
    start = 0 if start is None else torch.sym_max(_position(whole, dim, start), 0)
    after = p.slice(whole, dim, start + part.shape[dim], None)
    return p.concat([p.slice(whole, dim, 0, start), part, after], dim)


def _with_row(p: Builder, part: Value, whole: Value, dim: int, index: Any) -> Any:
    shape = list(whole.shape)
    shape[dim] = 1
    return _with_slice(p, reshape(p, part, shape), whole, dim, index)


def _unpermuted(p: Builder, part: Value, whole: Value, axes: list[int]) -> Value:
    return permute(p, part, sorted(range(len(axes)), key=lambda i: axes[i] % len(axes)))


WRITTEN_BACK: dict[Any, Callable[..., Value]] = {
    **dict.fromkeys(_RESHAPES, lambda p, part, whole, *ignored: reshape(p, part, whole.shape)),
    aten.detach.default: lambda p, part, whole: part,
    aten.permute.default: _unpermuted,
    aten.transpose.int: lambda p, part, whole, first, second: swap(p, part, first, second),
    aten.slice.Tensor: _with_slice,
    aten.select.int: _with_row,
}
"""For a view: its base's value, from the view's new value, the base's old one and its arguments."""
