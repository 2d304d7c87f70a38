"""Gathers what one call of a layer needs, and makes it. torch.compile traces all of this."""

from typing import Any

import torch
from torch_geometric import EdgeIndex, Index
from torch_geometric.nn import Linear

from .._torch_modes.compiler import saving_a_program
from . import custom_op, runner
from .placement import Placement, UncoveredError
from .settings import Settings

_FLOATS = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
# Features that are more than this many times as wide as all their projections are projected in
# PyTorch, since sending them would take longer.
_WIDE = 4


class LayerCall:
    """Its methods raise UncoveredError for what the server cannot match, before any arithmetic."""

    def __init__(self, placement: Placement, x: Any) -> None:
        """`x` has the sources' features."""
        _check_modes()
        self._placement = placement
        self._features = {"x": features("x", x)}
        self._operands: dict[str, Any] = {}
        self._projections: dict[str, tuple[Any, str]] = {}
        self._dtype = x.dtype
        self._is_autocast = x.dtype != torch.float64 and torch.is_autocast_enabled("cpu")
        self._index: Any = None
        self._constant_weight: Any = None
        self._read_directly: list[str] = []
        self.sizes = x.size(0), x.size(0)
        # What a linear layer would give.
        self.linear_dtype = torch.get_autocast_dtype("cpu") if self._is_autocast else x.dtype

    def set_targets(self, x: Any) -> None:
        if x is not self._features["x"]:
            self._features["x_target"] = self._checked("x", features("x", x))
            self.sizes = self.sizes[0], x.size(0)

    def set_index(self, name: str, index: Any, rank: int) -> Any:
        """Returns it as a plain tensor."""
        if isinstance(index, EdgeIndex | Index):
            index = index.as_tensor()
        _check_plain(name, index)
        if index.dtype not in (torch.int64, torch.int32) or index.dim() != rank:
            raise UncoveredError(f"{name} is not of int64 or int32, with {rank} dimensions")
        self._index = index
        return index

    def set_constant_weight(self, weight: Any) -> None:
        """Edge weights that are analysed with the graph."""
        self._constant_weight = self._checked("edge_weight", weight)

    def add(self, name: str, operand: Any) -> None:
        if operand is not None:
            self._operands[name] = self._checked(name, operand)

    def send_features(self, of: str = "x") -> None:
        """For a layer that reads them other than through `project`."""
        self._read_directly.append(of)

    def add_linear(self, name: str, linear: Any, width: int, with_bias: bool = True) -> None:
        """A linear layer, of inputs this wide, that only the server can apply."""
        self._initialise(linear, width)
        if not is_plain_linear(linear):
            raise UncoveredError("one of its linear layers has hooks, or is of another class")
        if linear.weight.size(1) != width:
            raise UncoveredError("the features have the wrong width")
        self.add(f"{name}.weight", linear.weight)
        self.add(f"{name}.bias", linear.bias if with_bias else None)

    def project(self, name: str, linear: Any, of: str = "x", with_bias: bool = True) -> None:
        """A linear layer of the features "x" or "x_target". With its bias, it may be any module."""
        of = of if of in self._features else "x"
        self._initialise(linear, self._features[of].size(1))
        if is_plain_linear(linear) or not with_bias:
            self.add_linear(name, linear, self._features[of].size(1), with_bias)
        self._projections[name] = linear, of

    def run(self, layer: Settings, dtype: Any) -> Any:
        """The server computes in float32 or float64, and the result is cast to `dtype`."""
        working = torch.float64 if self._dtype == torch.float64 else torch.float32
        operands = {name: _cast(x, working) for name, x in self._apply_projections().items()}
        if layer.dropout:
            operands["seed"] = torch.randint(2**62, (), device="cpu")
        ties = layer.reduce in ("max", "min") and layer.kind != "pool_ranges"
        layer = layer._replace(
            names=" ".join(operands), zero_is_a_tie=ties and torch.is_grad_enabled()
        )
        server = self._placement.server
        arguments = list(operands.values()), self._index, self._constant_weight, *self.sizes
        if torch.compiler.is_compiling():
            return _cast(custom_op.graph_layer(*arguments, server.key, *layer), dtype)
        return _cast(runner.run(server, layer, *arguments), dtype)

    def _apply_projections(self) -> dict[str, Any]:
        """The operands, with the projections that PyTorch must apply, or is quicker for."""
        sent, operands = {}, dict(self._operands)
        for of, x in self._features.items():
            own = {name: use for name, use in self._projections.items() if use[1] == of}
            weights = [operands[f"{name}.weight"] for name in own if f"{name}.weight" in operands]
            # Under torch.compile the server may have computed the features itself.
            send = of in self._read_directly or (
                len(weights) > 0
                and (
                    torch.compiler.is_compiling()
                    or x.size(1) <= _WIDE * sum([weight.size(0) for weight in weights])
                )
            )
            if send:
                sent[of] = x
            for name, (linear, _) in own.items():
                if f"{name}.weight" not in operands:
                    operands[name] = linear(x)
                elif not send:
                    weight, bias = (
                        operands.pop(f"{name}.weight"),
                        operands.pop(f"{name}.bias", None),
                    )
                    operands[name] = torch.nn.functional.linear(x, weight, bias)
        return {**sent, **operands}

    def _initialise(self, linear: Any, width: int) -> None:
        if type(linear) is Linear and linear.in_channels <= 0:
            if torch.compiler.is_compiling():
                raise UncoveredError("its lazy parameters were not yet initialised")
            linear(self._features["x"].new_empty(0, width))

    def _checked(self, name: str, x: Any) -> Any:
        _check_plain(name, x)
        mixes = self._is_autocast and x.dtype in (torch.float32, self.linear_dtype)
        if x.dtype != self._dtype and not mixes:
            raise UncoveredError(f"{name} and x differ in dtype")
        return x


def features(name: str, x: Any) -> Any:
    _check_plain(name, x)
    if x.dim() != 2 or x.dtype not in _FLOATS:
        raise UncoveredError(f"{name} is not a matrix of floats")
    return x


def is_plain_linear(module: Any) -> bool:
    return type(module) in (Linear, torch.nn.Linear) and not is_customised(module)


def is_customised(module: Any) -> bool:
    """Whether calling it does more than its class's `forward`."""
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or "forward" in module.__dict__
    )


def _check_plain(name: str, x: Any) -> None:
    is_traced = torch.compiler.is_exporting() and isinstance(x, torch.Tensor)
    if (
        not (is_traced or type(x) in (torch.Tensor, torch.nn.Parameter))
        or x.layout != torch.strided
    ):
        raise UncoveredError(f"{name} is not a plain dense tensor")
    if not x.is_cpu:
        raise UncoveredError(f"{name} is not on the CPU")


def _check_modes() -> None:
    if torch.jit.is_tracing() or (torch.compiler.is_exporting() and not saving_a_program.get()):
        raise UncoveredError("it was being traced or exported, for use without Matlane")
    if torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0:
        raise UncoveredError("it ran under torch.func, or in forward mode")


def _cast(x: Any, dtype: Any) -> Any:
    return x if x.dtype == dtype else x.to(dtype)
