"""Puts a call, or a program's run, into PyTorch's graph. Its backward pass is one more program."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch

from .._arrays import dense as arrays
from .._arrays import sparse
from .._arrays.dtypes import dtype_of
from .._arrays.sparse import SparseTensor
from .._arrays.tiles import CompressedWeights, TiledTensor
from .._calls import call as calls
from .._calls.call import Call, CallOptions
from .._calls.program import Run
from .._calls.program_encoder import EncodedProgram
from .._calls.results import is_predicate
from .._errors import InvalidArgument, Unimplemented
from .._transport import wire
from .._transport.handle import Handle
from .._transport.request import Request
from .one_step import encode_one_step

Send: TypeAlias = Callable[[Request, bool], Any]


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
    signature = call.signature
    gives_floats = not signature.results[0].dtype and not is_predicate(call)
    if gives_floats and not signature.differentiable:
        _refuse(call.operands, wanted, call.rpc)
    encode = functools.partial(encode_one_step, dataclasses.replace(call, operands={}))
    forward = _Forward(send, encode, call.operands, wanted * gives_floats, call.options)
    keep = bool(call.options.get("keep"))
    if keep and not forward.wanted and requires_grad:
        raise Unimplemented("requires_grad is set, but no gradient flows through a handle")
    with torch.no_grad():
        request = calls.to_request(call, torch=True)
    results = _attach(forward, request)
    values = calls.elements_of(results[0])
    if forward.wanted and not values.is_floating_point():
        _refuse(call.operands, wanted, "a result of tiles or integers")
    if requires_grad and not wanted:
        if not values.is_floating_point():
            raise InvalidArgument(f"requires_grad needs float values, not {dtype_of(values)}")
        values.requires_grad_()
    return results


def record_run(send: Send, run: Run) -> Any:
    with torch.no_grad():
        request = run.request()
    # The graph must hold the arguments only as saved tensors, which backward() lets go of.
    encoded = run.encoded
    results = _attach(
        _Forward(send, lambda _: encoded, run.tensors, run.wanted, run.options), request
    )
    return results[0] if run.single else results


def _refuse(arguments: dict[str, Any], names: Sequence[str], where: str) -> None:
    for name in names:
        arrays.refuse_gradient(name, calls.elements_of(arguments[name]), where)


def _attach(forward: _Forward, request: Request) -> list[Any]:
    """Sends the forward request. Its results of floats then depend on the wanted arguments."""
    arguments, wanted = forward.arguments, forward.wanted
    if request.keep:
        _refuse(arguments, wanted, "a result that stays on the server")
    tiled = [
        name for name in wanted if isinstance(arguments[name], TiledTensor | CompressedWeights)
    ]
    _refuse(arguments, tiled, "tiles")
    results: list[Any] = forward.send(request, False)
    if not wanted:
        return results
    if any(isinstance(result, TiledTensor) for result in results):
        _refuse(arguments, wanted, "a result of tiles or integers")
    apply: Any = _ServerCall.apply
    state = forward, [calls.elements_of(result) for result in results]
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
        forward, outputs = state
        tensors, rests = zip(*map(_set_aside, forward.arguments.values()), strict=True)
        rest = dict(zip(forward.arguments, rests, strict=True))
        ctx.forward = dataclasses.replace(forward, arguments=rest)
        ctx.save_for_backward(*tensors)
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(*(y for y in outputs if not y.is_floating_point()))
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        if torch.is_grad_enabled():
            raise Unimplemented("create_graph is set, but the server's gradients have no gradient")
        forward: _Forward = ctx.forward
        arguments = {
            name: _rejoin(tensor, rest)
            for tensor, (name, rest) in zip(
                ctx.saved_tensors, forward.arguments.items(), strict=True
            )
        }
        needed = zip(forward.wanted, ctx.needs_input_grad[1:], strict=True)
        totals = _gradients(forward, arguments, {name for name, needs in needed if needs}, grads)
        # An argument that is only looked at, such as a mask, has no effect on the results.
        return None, *(
            totals[name] if name in totals else torch.zeros_like(calls.elements_of(arguments[name]))
            for name in forward.wanted
        )


def _gradients(
    forward: _Forward, arguments: dict[str, Any], wanted: set[str], grads: Sequence[Any]
) -> dict[str, Any]:
    """Runs the backward program. `grads` has None for an output that nothing depends on."""
    encoded = forward.encode(arguments)
    prepared, sources = encoded.backward_pass(wanted, [grad is not None for grad in grads])
    if not sources:
        return {}
    operands = encoded.operands(arguments)
    operands += [
        ("inputs", wire.to_inline(calls.as_tensor("grad", g))) for g in grads if g is not None
    ]
    options, deadline = calls.split_options(forward.options)
    results = forward.send(
        Request("RunProgram", b"", operands, options, deadline, True, prepared), False
    )
    totals: dict[str, Any] = {}
    for source, result in zip(sources, results, strict=True):
        dtype = calls.elements_of(arguments[source.name]).dtype
        gradient = (result.mT if source.transposed else result).to(dtype)
        totals[source.name] = totals[source.name] + gradient if source.name in totals else gradient
    return totals
