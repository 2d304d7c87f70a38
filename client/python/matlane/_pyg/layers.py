"""What each of PyG's layers asks of the server. Each follows that layer's own `forward`."""

from typing import Any

import torch
import torch_geometric.nn as pyg
from torch_geometric import EdgeIndex
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils.loop import compute_loop_attr

from .accelerated import Accelerated
from .call import LayerCall, is_customised
from .placement import Placement, UncoveredError
from .pooling import REDUCTIONS
from .settings import Settings

_STAGES = ("propagate", "message", "aggregate", "message_and_aggregate", "edge_update")
_HOOKS = tuple(f"_{stage}_forward{when}_hooks" for stage in _STAGES for when in ("_pre", ""))
_METHODS = ("forward", "message", "aggregate", "message_and_aggregate", "update", "edge_update")
# PyG generates these for each class.
_GENERATED = ("propagate", "edge_updater")
_FILLS = {"add": "sum", "sum": "sum", "mean": "mean", "max": "max", "min": "min"}


def overridden_method(layer: type, of: type) -> str | None:
    """One that a subclass has its own code for."""
    for name in _METHODS:
        if getattr(layer, name) is not getattr(of, name):
            return name
    for name in _GENERATED:
        method = getattr(layer, name)
        generated = method.__module__.endswith(f"_{name}")
        if not generated and method is not getattr(pyg.MessagePassing, name):
            return name
    return None


class _Layer(Accelerated):
    def _check_settings(self: Any) -> None:
        if self._explain:
            raise UncoveredError("it is being explained")
        for hooks in _HOOKS:
            if getattr(self, hooks):
                raise UncoveredError("it has hooks on its message passing")
        if self._decomposed_layers != 1 or self.node_dim not in (0, -2):
            raise UncoveredError("it has decomposed_layers or a node_dim of its own")
        for name in (*_METHODS[1:], *_GENERATED):
            if name in self.__dict__ and not self._is_restored(name):
                raise UncoveredError(f"its {name} was replaced")
        if type(self.aggr_module) not in REDUCTIONS or is_customised(self.aggr_module):
            raise UncoveredError("its aggregation is not a plain sum, mean, max or min")
        # Where PyG could generate no code, it pairs the two ends' operands another way.
        if self.flow != "source_to_target" and not hasattr(self, "collect"):
            raise UncoveredError("its flow is reversed")

    def _is_restored(self: Any, name: str) -> bool:
        """After an explanation, PyG leaves its class's `propagate` on the layer."""
        function = getattr(self.__dict__[name], "__func__", None)
        return name == "propagate" and function is type(self).propagate

    def _start(
        self: Any, placement: Placement, x: Any, edge_index: Any, size: Any = None
    ) -> tuple[LayerCall, Any, Any, Any]:
        """Also gives the sources' and the targets' features, and edge_index as a plain tensor."""
        self._check_settings()
        is_pair = isinstance(x, tuple | list)
        if is_pair and len(x) != 2:
            raise UncoveredError("x is not a pair")
        source, target = x if is_pair else (x, x)
        call = LayerCall(placement, source)
        edges = call.set_index("edge_index", edge_index, 2)
        if edges.size(0) != 2:
            raise UncoveredError("edge_index does not have two rows")
        if target is not None:
            call.set_targets(target)
        elif isinstance(edge_index, EdgeIndex):
            raise UncoveredError("an EdgeIndex came without the targets' features")
        elif size is not None and size[1] is not None:
            call.sizes = call.sizes[0], size[1]
        stated = [size, edge_index.sparse_size()] if isinstance(edge_index, EdgeIndex) else [size]
        for sizes in stated:
            if sizes is not None and (
                (sizes[0] is not None and sizes[0] != call.sizes[0])
                or (sizes[1] is not None and sizes[1] != call.sizes[1])
            ):
                raise UncoveredError("the graph's size is not that of the features")
        if self.flow != "source_to_target" and (target is None or target is not source):
            raise UncoveredError("its flow is reversed, on a bipartite graph")
        return call, source, target, edges

    def _settings(self: Any, kind: str, **others: Any) -> Settings:
        usual = {"reduce": REDUCTIONS[type(self.aggr_module)]}
        return Settings(kind, reverse=self.flow != "source_to_target", **{**usual, **others})


class Gcn(_Layer):
    _replaces = pyg.GCNConv

    def forward(self: Any, x: Any, edge_index: Any, edge_weight: Any = None) -> Any:
        y = self._attempt(x, edge_index, edge_weight)
        return super().forward(x, edge_index, edge_weight) if y is None else y  # type: ignore[misc]

    def _on_server(self: Any, placement: Placement, /, *arguments: Any) -> Any:
        x, edge_index, weight = arguments
        if isinstance(x, tuple | list):
            raise UncoveredError("GCNConv takes no pair of features")
        call, _, _, edges = self._start(placement, x, edge_index)
        by_degree = bool(self.normalize)
        if by_degree and (self.cached or self._cached_edge_index is not None):
            # PyG's own cache, which means the first graph for good, whatever is passed later.
            if self._cached_edge_index is None:
                self._cached_edge_index = gcn_norm(
                    edges, weight, x.size(0), self.improved, self.add_self_loops, self.flow, x.dtype
                )
            edges, weight = self._cached_edge_index
            edges, by_degree = call.set_index("edge_index", edges, 2), False
        layer = self._settings(
            "gcn",
            self_loops=by_degree and bool(self.add_self_loops),
            # Without weights, PyG's `improved` has no effect.
            loop_weight=2.0 if self.improved and weight is not None else 1.0,
            by_degree=by_degree,
            width=self.out_channels,
        )
        if weight is not None:
            _check_edge_rows("edge_weight", weight, edges, ranks=(1,))
            learnt = weight.requires_grad and torch.is_grad_enabled()
            if learnt or layer.reduce in ("max", "min"):
                call.add("edge_weight", weight)
            else:
                call.set_constant_weight(weight)
        call.project("source", self.lin)
        call.add("bias", self.bias)
        factor = x if weight is None and by_degree else weight
        return call.run(layer, _promoted(call.linear_dtype, factor, self.bias))


class _Neighbourhood(_Layer):
    def forward(self: Any, x: Any, edge_index: Any, size: Any = None) -> Any:
        y = self._attempt(x, edge_index, size)
        return super().forward(x, edge_index, size) if y is None else y  # type: ignore[misc]


class Sage(_Neighbourhood):
    _replaces = pyg.SAGEConv

    def _on_server(self: Any, placement: Placement, /, *arguments: Any) -> Any:
        call, source, target, _ = self._start(placement, *arguments)
        layer = self._settings("sage", unit_length=bool(self.normalize), width=self.out_channels)
        projects, width = self.project and hasattr(self, "lin"), source.size(1)
        if projects:
            call.project("project", self.lin)
        if layer.reduce in ("sum", "mean") and not projects and self.out_channels < width:
            call.project("before", self.lin_l, with_bias=False)
            call.add("bias", self.lin_l.bias)
        else:
            call.add_linear("after", self.lin_l, width)
            if not projects:
                call.send_features()
        if self.root_weight and target is not None:
            call.project("root", self.lin_r, "x_target")
        return call.run(layer, call.linear_dtype)


class Gin(_Neighbourhood):
    _replaces = pyg.GINConv

    def _on_server(self: Any, placement: Placement, /, *arguments: Any) -> Any:
        call, source, target, _ = self._start(placement, *arguments)
        call.send_features()
        if target is None:
            return self.nn(call.run(self._settings("gin"), source.dtype))
        if target.size(1) != source.size(1):
            raise UncoveredError("the sources' and the targets' features differ in width")
        call.send_features("x_target")
        call.add("eps", self.eps)
        return self.nn(call.run(self._settings("gin"), _promoted(source.dtype, target, self.eps)))


class _Attention(_Layer):
    def forward(
        self: Any,
        x: Any,
        edge_index: Any,
        edge_attr: Any = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        arguments = x, edge_index, edge_attr, return_attention_weights
        y = self._attempt(*arguments)
        return super().forward(*arguments) if y is None else y  # type: ignore[misc]

    def _check_settings(self: Any) -> None:
        super()._check_settings()
        if type(self.aggr_module) is not pyg.SumAggregation:
            raise UncoveredError("its aggregation is not a sum")
        if not 0 <= self.dropout <= 1:
            raise UncoveredError("its dropout is not a probability")

    def _attention(self: Any, kind: str, reduce: str = "", **others: Any) -> Settings:
        shape = {"heads": self.heads, "width": self.out_channels, "concat": bool(self.concat)}
        dropout = float(self.dropout) if self.training else 0.0
        settings: Settings = self._settings(kind, reduce=reduce, dropout=dropout, **shape, **others)
        return settings

    def _finish_additive(self: Any, kind: str, call: LayerCall, edges: Any, edge_attr: Any) -> Any:
        """What GATConv and GATv2Conv have in common."""
        reduce = ""
        if edge_attr is not None:
            _check_edge_rows("edge_attr", edge_attr, edges, ranks=(1, 2))
            if self.add_self_loops and isinstance(self.fill_value, str):
                if self.fill_value not in _FILLS:
                    raise UncoveredError("its fill_value is not a sum, mean, max or min")
                reduce = _FILLS[self.fill_value]
            elif self.add_self_loops:
                loops = compute_loop_attr(edges, edge_attr, min(call.sizes), False, self.fill_value)
                edge_attr = torch.cat([edge_attr, loops])
            edge_attr = edge_attr if edge_attr.dim() == 2 else edge_attr.unsqueeze(1)
            call.add_linear("edge", self.lin_edge, edge_attr.size(1))
            call.add("edge_attr", edge_attr)
        call.add("bias", self.bias)
        layer = self._attention(
            kind, reduce, self_loops=bool(self.add_self_loops), slope=float(self.negative_slope)
        )
        return call.run(layer, self.att_src.dtype if kind == "gat" else self.att.dtype)


class Gat(_Attention):
    _replaces = pyg.GATConv

    def forward(  # type: ignore[override]
        self: Any,
        x: Any,
        edge_index: Any,
        edge_attr: Any = None,
        size: Any = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        arguments = x, edge_index, edge_attr, size, return_attention_weights
        y = self._attempt(*arguments)
        return super(_Attention, self).forward(*arguments) if y is None else y  # type: ignore[misc]

    def _on_server(self: Any, placement: Placement, /, *arguments: Any) -> Any:
        x, edge_index, edge_attr, size, return_attention_weights = arguments
        _refuse_weights(return_attention_weights)
        call, source, target, edges = self._start(placement, x, edge_index, size)
        if target is not None and self.res is not None:
            call.project("root", self.res, "x_target")
        call.project("source", self.lin_src if self.lin is None else self.lin)
        call.add("att_src", self.att_src)
        if target is None:
            call.add("no_scores", source.new_zeros(call.sizes[1], self.heads))
        else:
            if self.lin is None or target is not source:
                call.project("target", self.lin_dst if self.lin is None else self.lin, "x_target")
            call.add("att_dst", self.att_dst)
        if self.lin_edge is None:
            edge_attr = None
        elif edge_attr is not None:
            call.add("att_edge", self.att_edge)
            if getattr(self.lin_edge, "bias", None) is not None:
                raise UncoveredError("its lin_edge has a bias")
        return self._finish_additive("gat", call, edges, edge_attr)


class Gatv2(_Attention):
    _replaces = pyg.GATv2Conv

    def _on_server(self: Any, placement: Placement, /, *arguments: Any) -> Any:
        x, edge_index, edge_attr, return_attention_weights = arguments
        _refuse_weights(return_attention_weights)
        call, source, target, edges = self._start(placement, x, edge_index)
        if target is None or (edge_attr is not None and self.lin_edge is None):
            raise UncoveredError("it lacks the targets' features, or has edge_attr but no edge_dim")
        if self.res is not None:
            call.project("root", self.res, "x_target")
        call.project("source", self.lin_l)
        if target is not source or self.lin_r is not self.lin_l:
            shares = self.share_weights and not isinstance(x, tuple | list)
            call.project("target", self.lin_l if shares else self.lin_r, "x_target")
        call.add("att", self.att)
        return self._finish_additive("gatv2", call, edges, edge_attr)


class Transformer(_Attention):
    _replaces = pyg.TransformerConv

    def _on_server(self: Any, placement: Placement, /, *arguments: Any) -> Any:
        x, edge_index, edge_attr, return_attention_weights = arguments
        # This layer returns them for False too.
        _refuse_weights(return_attention_weights is not None)
        call, _, target, edges = self._start(placement, x, edge_index)
        if target is None or (edge_attr is None) != (self.lin_edge is None):
            raise UncoveredError("it lacks the targets' features, or one of edge_attr and edge_dim")
        call.project("query", self.lin_query, "x_target")
        call.project("key", self.lin_key)
        call.project("value", self.lin_value)
        if edge_attr is not None:
            _check_edge_rows("edge_attr", edge_attr, edges, ranks=(2,))
            call.add_linear("edge", self.lin_edge, edge_attr.size(1))
            call.add("edge_attr", edge_attr)
        if self.root_weight:
            call.project("root", self.lin_skip, "x_target")
            if self.lin_beta is not None:
                width = self.out_channels * (self.heads if self.concat else 1)
                call.add_linear("beta", self.lin_beta, 3 * width)
        return call.run(self._attention("transformer"), call.linear_dtype)


LAYERS = (Gcn, Sage, Gin, Gat, Gatv2, Transformer)


def _refuse_weights(wanted: bool | None) -> None:
    if wanted:
        raise UncoveredError("it was asked for its attention weights")


def _check_edge_rows(name: str, x: Any, edges: Any, ranks: tuple[int, ...]) -> None:
    if not isinstance(x, torch.Tensor) or x.dim() not in ranks or x.size(0) != edges.size(1):
        raise UncoveredError(f"{name} does not have a row for each edge")


def _promoted(dtype: Any, *tensors: Any) -> Any:
    for tensor in tensors:
        if tensor is not None:
            dtype = torch.promote_types(dtype, tensor.dtype)
    return dtype
