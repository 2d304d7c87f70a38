"""What lets a call's or a program's encoding serve again, for other tensors of the same kinds."""

import sys
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from .._arrays import dense as arrays
from .._arrays import dtypes
from .._arrays.dtypes import dtype_of
from .._arrays.sparse import SparseTensor
from .._torch_modes import autocast
from .._transport import wire
from .._transport.handle import Handle
from .._transport.wire import Inline
from . import call as calls
from .call import Call


def circumstances(arguments: Mapping[str, Any], tensors: Mapping[str, Any]) -> Hashable:
    """All that an encoding takes from its arguments and from PyTorch's modes, but for sizes.

    `tensors` are those of the `arguments` that count, from `as_tensor`.
    """
    key: list[Hashable] = [_kind_of(arguments[name], x) for name, x in tensors.items()]
    if "torch" in sys.modules:
        key.append(autocast.lower_dtype("cpu"))
    return tuple(key)


def _kind_of(given: Any, tensor: Any) -> Hashable:
    # The usual arguments are told apart cheaply: after a call, this code is out of the caches.
    if type(given) is np.ndarray and given.flags.c_contiguous:
        return given.dtype, given.ndim
    if type(given) is Handle:
        return Handle, given.dtype, given.layout, len(given.shape), given._torch
    device = None
    if arrays.is_torch(given):
        # It is its own tensor only if it is dense, and on the CPU.
        if given is tensor and given.is_contiguous():
            return "torch", given.dtype, given.ndim
        if type(tensor) is SparseTensor and given.is_cpu:
            return "torch", given.dtype, given.ndim, tensor.layout
        device = given.device.type, autocast.lower_dtype(given.device.type)
    untyped = dtypes.is_untyped(given)
    return (
        type(tensor),
        tensor.dtype,
        dtypes.form_of(tensor),
        untyped,
        # An empty list can stand for indices.
        untyped and tensor.size == 0,
        calls.from_torch(given),
        len(tensor.shape),
        calls.is_transposed_view(tensor),
        device,
    )


class Argument(NamedTuple):
    """How a tensor that the caller passes becomes one of the request's."""

    name: str
    # What it is cast to, if anything, and whether as a list.
    dtype: str | None = None
    untyped: bool = False
    transposed: bool = False
    mask: calls.MaskUse | None = None

    def bind(self, x: Any) -> Inline | Handle:
        """`x` is from `as_tensor`."""
        if isinstance(x, Handle):
            return x
        name, dtype, untyped, transposed, mask = self
        if dtype:
            x = (dtypes.cast_list if untyped else dtypes.cast)(name, x, dtype)
        if transposed:
            x = x.swapaxes(-1, -2)
        return wire.to_inline(calls.lighten_mask(x, mask) if mask else x)


def argument_for(
    name: str, given: Any, tensor: Any, call: Call, operand: str, lightened: Any
) -> Argument:
    """Retraces how `given` became `tensor`, then a prepared call's `operand`, and `lightened`."""
    x = call.operands[operand]
    mask = calls.mask_use(call) if operand == "mask" else None
    return Argument(
        name,
        dtype_of(x) if dtype_of(x) != dtype_of(tensor) else None,
        dtypes.is_untyped(given),
        lightened is not x and not mask,
        mask,
    )
