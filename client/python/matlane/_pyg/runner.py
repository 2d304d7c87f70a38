"""Runs a layer as one program, and its gradient as one more."""

from collections.abc import Sequence
from typing import Any

import torch

from .._client import Client
from .._torch_modes.compiler import never_compiled
from .analysis import Form, form_for
from .arithmetic import LAYERS
from .graph_cache import analysed
from .in_pytorch import PyTorchOperators
from .placement import Server
from .settings import Settings


class LayerProgram:
    """Its arguments are the layer's operands and then its graph's parts.

    `wanted` has the places of those that need a gradient.
    """

    def __init__(self, client: Client, layer: Settings, form: Form, examples: list[Any]) -> None:
        self._client, self._layer = client, layer
        self._names = [*layer.names.split(), *form.parts]
        p = client.program()
        y = LAYERS[layer.kind](p, layer, {name: p.input(name) for name in self._names})
        self._bound = p._bind([y], dict(zip(self._names, examples, strict=True)))

    def forward(self, arguments: list[Any], wanted: Sequence[int]) -> tuple[Any, Any]:
        """The result, and what the server has saved for `backward`."""
        with torch.no_grad():
            (y,), saved = self._bound.forward(arguments, [self._names[i] for i in wanted])
        return y, saved

    def backward(
        self, arguments: list[Any], wanted: Sequence[int], grad: Any, saved: Any
    ) -> list[Any]:
        names = [self._names[i] for i in wanted]
        with torch.no_grad():
            gradients = self._bound.backward(arguments, names, [grad], saved)
        return [gradients[name] for name in names]

    def backward_in_pytorch(
        self, operands: Sequence[Any], parts: list[Any], wanted: Sequence[int], grad: Any
    ) -> Any:
        """For gradients of gradients, which the server lacks."""
        p, create_graph = PyTorchOperators(self._client), torch.is_grad_enabled()
        with torch.enable_grad(), torch.autocast("cpu", enabled=False):
            # One operand may follow from another, and each needs only its direct share.
            views = [x.view_as(x) for x in operands]
            named = dict(zip(self._names, [*views, *map(p.local, parts)], strict=True))
            y = LAYERS[self._layer.kind](p, self._layer, named)
        return torch.autograd.grad(y, [views[i] for i in wanted], grad, create_graph=create_graph)


def prepare(
    server: Server,
    layer: Settings,
    operands: Sequence[Any],
    index: Any,
    weight: Any,
    sources: int,
    targets: int,
) -> tuple[LayerProgram, list[Any]]:
    """A layer's program, and its arguments."""
    client = server.client()
    form = form_for(layer, str(operands[0].dtype).removeprefix("torch."))
    parts = analysed(client, form, sources, targets, index, weight)
    arguments = [*operands, *parts]
    key = client, layer, form.dtype, *map(type, parts)
    program = server.programs.get(key)
    return program or server.programs.add(
        key, LayerProgram(client, layer, form, arguments)
    ), arguments


@never_compiled
def run(server: Server, layer: Settings, operands: Sequence[Any], *graph: Any) -> Any:
    """Takes what `prepare` does."""
    program, arguments = prepare(server, layer, operands, *graph)
    if torch.is_grad_enabled() and any(x.requires_grad for x in operands):
        return _Layer.apply((program, arguments[len(operands) :]), *operands)
    return program.forward(arguments, wanted=())[0]


class _Layer(torch.autograd.Function):  # type: ignore[misc,unused-ignore]
    @staticmethod
    def forward(ctx: Any, prepared: tuple[LayerProgram, list[Any]], *operands: Any) -> Any:
        ctx.program, parts = prepared
        ctx.wanted = [i for i, needed in enumerate(ctx.needs_input_grad[1:]) if needed]
        y, saved = ctx.program.forward([*operands, *parts], ctx.wanted)
        ctx.on_server = parts, saved
        ctx.save_for_backward(*operands)
        return y

    @staticmethod
    @never_compiled
    def backward(ctx: Any, grad: Any) -> Any:
        operands = ctx.saved_tensors
        parts, saved = ctx.on_server
        # A loss that is kept for a log must not keep its batch's graph.
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            ctx.on_server = None
        if torch.is_grad_enabled() or not torch._C._has_storage(grad):
            results = ctx.program.backward_in_pytorch(operands, parts, ctx.wanted, grad)
        else:
            results = ctx.program.backward([*operands, *parts], ctx.wanted, grad, saved)
        gradients = dict(zip(ctx.wanted, results, strict=True))
        return None, *(gradients.get(i) for i in range(len(operands)))
