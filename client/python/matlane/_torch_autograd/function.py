"""Puts a call into PyTorch's graph. `gradients` has each operator's rule."""

import dataclasses
from typing import Any

import numpy as np
import torch

from .._arrays import dense as arrays
from .._arrays import sparse
from .._arrays.dtypes import dtype_of
from .._arrays.sparse import SparseTensor
from .._arrays.tiles import CompressedWeights, TiledTensor
from .._calls import call as calls
from .._calls.call import Call
from .._errors import InvalidArgument, Unimplemented
from .._transport import wire
from .._transport.handle import Handle
from .gradients import RULES, Backward, Client, read_at


def record(client: Client, call: Call, requires_grad: bool) -> Any:
    """Makes a prepared call, and returns a result through which gradients flow."""
    wanted = {
        name: elements
        for name, x in call.operands.items()
        if arrays.needs_gradient(elements := calls.elements_of(x))
    }
    for name, elements in wanted.items():
        if call.rpc not in RULES:
            arrays.refuse_gradient(name, elements, call.rpc)
        if call.options.get("keep"):
            arrays.refuse_gradient(name, elements, "a result that stays on the server")
        if isinstance(call.operands[name], TiledTensor | CompressedWeights):
            arrays.refuse_gradient(name, elements, "tiles")
    if call.options.get("keep"):
        raise Unimplemented("requires_grad is set, but no gradient flows through a handle")

    with torch.no_grad():
        result = client._send(calls.to_request(call, torch=True), True)
    values = calls.elements_of(result)
    for name, elements in wanted.items():
        if isinstance(result, TiledTensor) or not values.is_floating_point():
            arrays.refuse_gradient(name, elements, "a result of tiles or integers")
    if wanted:
        apply: Any = _ServerCall.apply
        values = apply((client, call, result, list(wanted)), *wanted.values())
    elif values.is_floating_point():
        values.requires_grad_()
    else:
        raise InvalidArgument(f"requires_grad needs float values, not {dtype_of(values)}")
    return sparse.with_values(result, values) if isinstance(result, SparseTensor) else values


def _set_aside(x: Any) -> tuple[Any, Any]:
    """Splits an operand into the tensor for PyTorch to save, if any, and the rest.

    PyTorch notices when its own tensors change before backward(). Other arrays are copied.
    """
    if isinstance(x, Handle):
        return None, x
    if arrays.is_torch(x):
        return x, None
    if isinstance(x, SparseTensor) and arrays.is_torch(x.values):
        return x.values, _set_aside(sparse.with_values(x, np.empty(0)))[1]
    return None, wire.from_inline(wire.to_inline(x).copy(), dtype_of(x) == "bfloat16")


def _rejoin(tensor: Any, rest: Any) -> Any:
    if tensor is None:
        return rest
    return tensor if rest is None else sparse.with_values(rest, tensor)


class _ServerCall(torch.autograd.Function):  # type: ignore[misc,unused-ignore]
    @staticmethod
    def forward(ctx: Any, state: Any, *differentiable: Any) -> Any:
        ctx.client, call, result, ctx.wanted = state
        values = calls.elements_of(result)
        tensors, rests = zip(*map(_set_aside, call.operands.values()), strict=True)
        ctx.call = dataclasses.replace(call, operands=dict(zip(call.operands, rests, strict=True)))
        ctx.pattern = _set_aside(result)[1]
        # Only softmax reads its result, so the others' may be changed in place.
        ctx.save_for_backward(values if call.rpc == "SparseSoftmax" else None, *tensors)
        return values

    @staticmethod
    def backward(ctx: Any, *outputs: Any) -> Any:
        if torch.is_grad_enabled():
            raise Unimplemented("create_graph is set, but the server's gradients have no gradient")
        values, *tensors = ctx.saved_tensors
        operands = {
            name: _rejoin(tensor, rest)
            for tensor, (name, rest) in zip(tensors, ctx.call.operands.items(), strict=True)
        }
        call = dataclasses.replace(ctx.call, operands=operands)
        result = None if values is None else _rejoin(values, ctx.pattern)
        grad = _rejoin(outputs[0], ctx.pattern)
        gradients = RULES[call.rpc](Backward(ctx.client, call, result, grad, ctx.wanted))
        # An operand that the rule leaves out, such as a mask, has no effect on the result.
        return None, *(
            read_at(gradients[name], operands[name])
            if name in gradients
            else torch.zeros_like(calls.elements_of(operands[name]))
            for name in ctx.wanted
        )
