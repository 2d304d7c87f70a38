"""Makes a layer part of the program that the backend "matlane", or `matlane.export`, is writing."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .._arrays.dense import dtype_name
from .._client import Client
from .._torch_compile.lowering import Builder, Unsupported, Value, lowers
from .analysis import Form, analyse, form_for
from .arithmetic import LAYERS
from .custom_op import graph_layer
from .graph_cache import analysed, to_numpy
from .in_steps import GraphSteps
from .settings import Settings


@functools.cache
def _analyser(form: Form) -> Callable[..., list[Any]]:
    """One function for each form, so that layers share its calls."""

    def analyser(client: Client | None, sources: int, targets: int, *tensors: Any) -> list[Any]:
        if client is None:
            arrays = [to_numpy(x) for x in tensors if x is not None]
            return analyse(form, (sources, targets), *arrays)
        return analysed(client, form, sources, targets, *tensors)

    return analyser


@lowers(graph_layer)
def _(
    p: Builder,
    operands: Sequence[Value],
    index: Value,
    weight: Value | None,
    sources: Any,
    targets: Any,
    server: str,
    *settings: Any,
) -> Any:
    """The program's own server takes the place of `server`."""
    layer = Settings(*settings)
    form = form_for(layer, dtype_name(operands[0].dtype))
    named: dict[str, Any] = dict(zip(layer.names.split(), operands, strict=True))
    if p.has_host(index, weight):
        parts = p.on_host(_analyser(form), sources, targets, index, weight, results=len(form.parts))
        return LAYERS[layer.kind](p, layer, named | dict(zip(form.parts, parts, strict=True)))

    steps = GraphSteps(p, form, index, sources, targets, torch.sym_min(sources, targets))
    if layer.kind == "pool_ranges":
        raise Unsupported("it pools by ptr: pass the index instead")
    if layer.kind == "pool":
        named |= steps.for_pooling()
    elif "edges" in form.parts:
        named |= steps.for_attention(layer, named.get("edge_attr"))
    else:
        constant = None if weight is None else p.convert(weight, dtype=form.dtype)
        named |= steps.for_aggregation(layer, named.pop("edge_weight", constant))
    return LAYERS[layer.kind](p, layer._replace(by_degree=False), named)
