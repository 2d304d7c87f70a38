"""A layer as one of PyTorch's operators, which torch.compile keeps whole."""

from collections.abc import Sequence
from typing import Any

import torch

from . import runner
from .placement import servers
from .settings import Settings

_ARGUMENTS = ", ".join(
    [
        "Tensor[] operands, Tensor index, Tensor? weight, SymInt sources, SymInt targets",
        "str server",
        *(f"{kind.__name__} {name}" for name, kind in Settings.__annotations__.items()),
    ]
)
# How many of those are the graph's.
_GRAPH = 4


def _program(operands: Sequence[Any], rest: Sequence[Any]) -> tuple[runner.LayerProgram, list[Any]]:
    """Also gives its arguments."""
    server, *settings = rest[_GRAPH:]
    return runner.prepare(servers[server], Settings(*settings), operands, *rest[:_GRAPH])


def _forward(operands: Sequence[Any], *rest: Any) -> Any:
    program, arguments = _program(operands, rest)
    return program.forward(arguments, wanted=())[0]


def _forward_shape(
    operands: Sequence[Any], index: Any, weight: Any, sources: Any, targets: Any, *rest: Any
) -> Any:
    layer = Settings(*rest[1:])
    if isinstance(targets, int) and targets < 0:
        targets = torch.library.get_ctx().new_dynamic_size()
    width = layer.width * (layer.heads if layer.concat else 1) or operands[0].size(1)
    return operands[0].new_empty(targets, width)


def _backward(grad: Any, wanted: Sequence[int], operands: Sequence[Any], *rest: Any) -> list[Any]:
    program, arguments = _program(operands, rest)
    return program.backward(arguments, tuple(wanted), grad, saved=None)


def _backward_shapes(
    grad: Any, wanted: Sequence[int], operands: Sequence[Any], *rest: Any
) -> list[Any]:
    return [operands[i].new_empty(operands[i].shape) for i in wanted]


def _remember(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
    operands, index, weight, *ctx.rest = inputs
    ctx.save_for_backward(index, weight, *operands)


def _differentiate(ctx: Any, grad: Any) -> tuple[Any, ...]:
    index, weight, *operands = ctx.saved_tensors
    wanted = [i for i, needed in enumerate(ctx.needs_input_grad[0]) if needed]
    results = graph_layer_backward(grad, wanted, operands, index, weight, *ctx.rest)
    gradients = dict(zip(wanted, results, strict=True))
    return [gradients.get(i) for i in range(len(operands))], *[None] * (2 + len(ctx.rest))


def _define(name: str, function: Any, shapes: Any, schema: str) -> Any:
    torch.library.custom_op(
        f"matlane::{name}", function, mutates_args=(), device_types="cpu", schema=schema
    ).register_fake(shapes)
    return getattr(torch.ops.matlane, name).default


graph_layer = _define("graph_layer", _forward, _forward_shape, f"({_ARGUMENTS}) -> Tensor")
graph_layer_backward = _define(
    "graph_layer_backward",
    _backward,
    _backward_shapes,
    f"(Tensor grad, int[] wanted, {_ARGUMENTS}) -> Tensor[]",
)
torch.library.register_autograd(graph_layer, _differentiate, setup_context=_remember)
