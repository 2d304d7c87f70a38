"""Puts a call, or a program's run, into PyTorch's graph. Its backward pass is one more program."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from .._arrays import dense as arrays
from .._arrays import sparse
from .._arrays.dtypes import dtype_of
from .._arrays.sparse import SparseTensor
from .._arrays.tiles import CompressedWeights, TiledTensor
from .._calls import call as calls
from .._calls import gradients
from .._calls.call import Call, CallOptions
from .._calls.encoded_program import EncodedProgram
from .._calls.gradients import Run, Saved, Send
from .._calls.results import stops_gradient
from .._errors import InvalidArgument, Unimplemented
from .._torch_modes.compiler import never_compiled
from .._transport import wire
from .._transport.handle import Handle
from .._transport.request import Request
from .one_step import encode_one_step


@dataclasses.dataclass
class _Forward:
    send: Send
    # Gives the program, from its arguments.
    encode: Callable[[dict[str, Any]], EncodedProgram]
    arguments: dict[str, Any]
    # The arguments that require a gradient.
    wanted: list[str]
    options: CallOptions


def record_call(send: Send, call: Call, requires_grad: bool) -> list[Any]:
    """Makes a prepared call, and returns results through which gradients flow."""
    wanted = [
        name for name, x in call.operands.items() if arrays.needs_gradient(calls.elements_of(x))
    ]
    passes_gradient = not stops_gradient(call)
    if passes_gradient and not call.signature.differentiable:
        _refuse(call.operands, wanted, call.rpc)
    encode = functools.partial(encode_one_step, dataclasses.replace(call, operands={}))
    forward = _Forward(send, encode, call.operands, wanted * passes_gradient, call.options)
    keep = bool(call.options.get("keep"))
    if keep and not forward.wanted and requires_grad:
        raise Unimplemented("requires_grad is set, but no gradient flows through a handle")
    with torch.no_grad():
        request = calls.to_request(call, torch=True)
    _refuse_beforehand(forward, request)
    results = _attach(forward, send(request, False))
    values = calls.elements_of(results[0])
    if forward.wanted and not values.is_floating_point():
        _refuse(call.operands, wanted, "a result of tiles or integers")
    if requires_grad and not wanted:
        if not values.is_floating_point():
            raise InvalidArgument(f"requires_grad needs float values, not {dtype_of(values)}")
        values.requires_grad_()
    return results


def record_run(send: Send, run: Run) -> Any:
    # The graph must hold the arguments only as saved tensors, which backward() lets go of.
    encoded = run.encoded
    forward = _Forward(send, lambda _: encoded, run.tensors, run.wanted, run.options)
    with torch.no_grad():
        request = encoded.request(encoded.operands(run.tensors), run.options, run.kept)
    _refuse_beforehand(forward, request)
    results, saved = gradients.run_forward(send, encoded, request, run.wanted)
    results = _attach(forward, results, gradients.outputs_reached(encoded, run.wanted), saved)
    return results[0] if run.single else results


def _refuse(arguments: dict[str, Any], names: Sequence[str], where: str) -> None:
    for name in names:
        arrays.refuse_gradient(name, calls.elements_of(arguments[name]), where)


def _refuse_beforehand(forward: _Forward, request: Request) -> None:
    arguments, wanted = forward.arguments, forward.wanted
    if request.keep:
        _refuse(arguments, wanted, "a result that stays on the server")
    tiled = [
        name for name in wanted if isinstance(arguments[name], TiledTensor | CompressedWeights)
    ]
    _refuse(arguments, tiled, "tiles")


def _attach(
    forward: _Forward, results: list[Any], reached: int = -1, saved: Saved | None = None
) -> list[Any]:
    """Makes the results of floats that have a bit in `reached` depend on the wanted arguments."""
    arguments, wanted = forward.arguments, forward.wanted
    if not wanted:
        return results
    if any(isinstance(result, TiledTensor) for result in results):
        _refuse(arguments, wanted, "a result of tiles or integers")
    apply: Any = _ServerCall.apply
    state = forward, [calls.elements_of(result) for result in results], reached, saved
    attached = apply(state, *(calls.elements_of(arguments[name]) for name in wanted))
    return [
        sparse.with_values(result, values) if isinstance(result, SparseTensor) else values
        for result, values in zip(results, attached, strict=True)
    ]


def _set_aside(x: Any) -> tuple[Any, Any]:
    """Splits an argument into the tensor for PyTorch to save, if any, and the rest.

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
        forward, outputs, reached, saved = state
        tensors, rests = zip(*map(_set_aside, forward.arguments.values()), strict=True)
        rest = dict(zip(forward.arguments, rests, strict=True))
        ctx.forward = dataclasses.replace(forward, arguments=rest)
        # As a saved tensor's attribute, they go when PyTorch frees the graph.
        holder: Any = torch.empty(0)
        holder.matlane_saved = saved
        ctx.save_for_backward(holder, *tensors)
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(
            *(y for i, y in enumerate(outputs) if not (reached >> i & 1 and y.is_floating_point()))
        )
        return tuple(outputs)

    @staticmethod
    @never_compiled
    def backward(ctx: Any, *grads: Any) -> Any:
        if torch.is_grad_enabled():
            raise Unimplemented("create_graph is set, but the server's gradients have no gradient")
        forward: _Forward = ctx.forward
        holder, *tensors = ctx.saved_tensors
        arguments = {
            name: _rejoin(tensor, rest)
            for tensor, (name, rest) in zip(tensors, forward.arguments.items(), strict=True)
        }
        encoded, wanted = forward.encode(arguments), forward.wanted
        # A hook on saved tensors may have put another in the holder's place.
        saved = getattr(holder, "matlane_saved", None)
        totals = gradients.run_backward(
            forward.send, encoded, arguments, wanted, grads, saved, forward.options
        )
        # An argument that is only looked at, such as a mask, has no effect on the results.
        for name in gradients.reached_by(encoded, wanted, grads) - totals.keys():
            totals[name] = torch.zeros_like(calls.elements_of(arguments[name]))
        return None, *map(totals.get, wanted)
