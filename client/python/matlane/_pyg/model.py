"""Goes through a model's modules, to accelerate them or to say where they compute."""

from collections.abc import Iterator
from typing import Any

import torch
import torch_geometric.nn as pyg

from .._client import Client
from .._errors import InvalidArgument
from . import lowering  # noqa: F401  (it registers itself)
from .accelerated import Accelerated, joined
from .layers import LAYERS, overridden_method
from .placement import Placement, Server, UncoveredError, server_for
from .pooling import REDUCTIONS, Aggregation, PoolingScope


def accelerate(model: Any, given: Client | str | None) -> None:
    server = server_for(given)
    for _, module in _layers(model):
        if not isinstance(module, Accelerated):
            try:
                original = module.__class__
                module.__class__ = joined(_replacement(original), original)
            except UncoveredError:
                continue
        _place(module, server)
    for module in _callers_of_pooling(model, outermost=True):
        if not isinstance(vars(module).get("_matlane"), PoolingScope):
            module._matlane = scope = PoolingScope(server)
            module.register_forward_pre_hook(scope.enter)
            module.register_forward_hook(scope.leave, always_call=True)
        _place(module, server)


def report(model: Any) -> dict[str, str]:
    places = {name: _where(module) for name, module in _layers(model)}
    for name, module in model.named_modules():
        scope = vars(module).get("_matlane")
        if isinstance(scope, PoolingScope) and scope.reason:
            places[f"{name}.global_pool".removeprefix(".")] = f"PyG: {scope.reason}"
    return places


def _place(module: Any, server: Server) -> None:
    if placement := vars(module).get("_matlane"):
        placement.server = server
    else:
        module._matlane = Placement(server)


def _layers(model: Any) -> list[tuple[str, Any]]:
    """Those that pass messages, and those that pool. A layer's own aggregation is part of it."""
    if not isinstance(model, torch.nn.Module):
        raise InvalidArgument(f"model must be a torch.nn.Module, but is a {type(model).__name__}")
    parts = set()
    for module in model.modules():
        if isinstance(module, pyg.MessagePassing) and module.aggr_module is not None:
            parts.update(module.aggr_module.modules())
        elif isinstance(module, pyg.Aggregation):
            parts.update(x for x in module.modules() if x is not module and type(x) in REDUCTIONS)
    return [
        (name, module)
        for name, module in model.named_modules()
        if isinstance(module, pyg.MessagePassing | pyg.Aggregation) and module not in parts
    ]


def _replacement(original: type) -> Any:
    if original in REDUCTIONS:
        return Aggregation
    for layer in LAYERS:
        if issubclass(original, layer._replaces):
            if method := overridden_method(original, layer._replaces):
                raise UncoveredError(f"{original.__name__} has its own {method}")
            return layer
    raise UncoveredError(f"Matlane has no {original.__name__}")


def _callers_of_pooling(module: Any, outermost: bool) -> Iterator[Any]:
    """The model, and those parts of it that are models too, since they may be called alone."""
    if isinstance(module, pyg.MessagePassing | Accelerated | torch.jit.ScriptModule):
        return
    # PyTorch's own modules call no function of PyG's, and its containers may never be called.
    is_own = not type(module).__module__.startswith("torch.")
    if is_own and (outermost or any(isinstance(x, pyg.MessagePassing) for x in module.modules())):
        yield module
    for child in module.children():
        yield from _callers_of_pooling(child, outermost and not is_own)


def _where(module: Any) -> str:
    try:
        if not isinstance(module, Accelerated):
            _replacement(type(module))
        if not isinstance(module, Accelerated) or module._matlane is None:
            return "PyG: it has not been accelerated"
        module._check_settings()
    except UncoveredError as error:
        return f"PyG: {error}"
    return f"PyG: {module._matlane.reason}" if module._matlane.reason else "Matlane"
