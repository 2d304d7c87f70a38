"""Global pooling: PyG's aggregation modules, and its functions within an accelerated model."""

import sys
import threading
from typing import Any

import torch
import torch_geometric.nn as pyg
from torch._dynamo.eval_frame import skip_code
from torch.fx.experimental.symbolic_shapes import guard_or_false
from torch_geometric.nn.pool import glob
from torch_geometric.utils import scatter

from .accelerated import Accelerated
from .call import LayerCall
from .placement import Placement, Server, UncoveredError
from .settings import Settings

REDUCTIONS = {
    pyg.SumAggregation: "sum",
    pyg.MeanAggregation: "mean",
    pyg.MaxAggregation: "max",
    pyg.MinAggregation: "min",
}


def _pool(
    placement: Placement, x: Any, index: Any, ptr: Any, size: Any, dim: int, reduce: str
) -> Any:
    call = LayerCall(placement, x)
    if dim not in (0, -2):
        raise UncoveredError("it pools along another dimension than the first")
    call.send_features()
    if index is None:
        call.sizes = x.size(0), call.set_index("ptr", ptr, 1).size(0) - 1
        return call.run(Settings("pool_ranges", reduce=reduce), x.dtype)
    if call.set_index("the index", index, 1).size(0) != x.size(0):
        raise UncoveredError("the index does not have an element for each row")
    if size is not None and (isinstance(size, torch.Tensor) or guard_or_false(size < 0)):
        raise UncoveredError("the size is not a natural number")
    call.sizes = x.size(0), -1 if size is None else size
    return call.run(Settings("pool", reduce=reduce), x.dtype)


class Aggregation(Accelerated):
    def forward(
        self: Any,
        x: Any,
        index: Any = None,
        ptr: Any = None,
        dim_size: int | None = None,
        dim: int = -2,
    ) -> Any:
        y = self._attempt(x, index, ptr, dim_size, dim, REDUCTIONS[self._joined[1]])
        return super().forward(x, index, ptr, dim_size, dim) if y is None else y  # type: ignore[misc]

    def _on_server(self, placement: Placement, /, *arguments: Any) -> Any:
        return _pool(placement, *arguments)


class PoolingScope(Placement):
    """Sends `global_add_pool` and its kin to the server while a module runs, by the module's hooks.

    Users import those functions by name, so they cannot be replaced. But each calls `scatter` of
    its own Python module, and that can. Outside a scope, the replacement only calls the original.
    """

    def __init__(self, server: Server) -> None:
        super().__init__(server)
        glob.scatter = _scatter_in_scope

    def __reduce__(self) -> tuple[Any, ...]:
        # Loading a model in another process must replace `scatter` there.
        return PoolingScope, (self.server,)

    def enter(self, module: Any, arguments: Any) -> None:
        if _open_scope() is None:
            _thread.open.scope = self

    def leave(self, module: Any, arguments: Any, result: Any) -> None:
        if _thread.open.scope is self:
            _thread.open.scope = None


class _Open:
    def __init__(self) -> None:
        self.scope: PoolingScope | None = None


class _Thread(threading.local):
    """torch.compile can follow a write to a plain object, but not to a thread's own attribute."""

    def __init__(self) -> None:
        self.open = _Open()


_thread = _Thread()


def _open_scope() -> PoolingScope | None:
    scope = _thread.open.scope
    if scope is None or torch.compiler.is_compiling() or _is_running(scope):
        return scope
    _thread.open.scope = None
    return None


def _is_running(scope: PoolingScope) -> bool:
    """PyTorch calls no hook after a KeyboardInterrupt, so a scope may have been left open."""
    frame: Any = sys._getframe()
    while frame := frame.f_back:
        is_call = frame.f_code is torch.nn.Module._call_impl.__code__
        if is_call and vars(frame.f_locals["self"]).get("_matlane") is scope:
            return True
    return False


def _scatter_in_scope(
    src: Any, index: Any, dim: int = 0, dim_size: int | None = None, reduce: str = "sum"
) -> Any:
    scope = _open_scope()
    y = scope and scope.attempt(_pool, scope, src, index, None, dim_size, dim, reduce)
    return scatter(src, index, dim, dim_size, reduce) if y is None else y


# torch.compile follows these from their callers. Compiled alone, as the outermost module's hooks
# would be, each kind of model would use up one of their few recompilations.
for _function in PoolingScope.enter, PoolingScope.leave, _open_scope, _is_running:
    skip_code(_function.__code__)
# TorchScript compiles the original in its place.
vars(_scatter_in_scope)["__prepare_scriptable__"] = lambda: scatter
