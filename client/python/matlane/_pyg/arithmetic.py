"""Each layer's arithmetic, as steps of a program `p`.

`t` has the layer's operands by name, and the parts of its graph's form. A linear layer `name` is
there as `name.weight` and maybe `name.bias`, or as its result `name` if PyTorch has applied it.
"""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from .settings import Settings

Operands: TypeAlias = Mapping[str, Any]


def _gcn(p: Any, layer: Settings, t: Operands) -> Any:
    return _plus(p, _aggregate(p, layer, t, _linear(p, t, "source", t.get("x"))), t.get("bias"))


def _sage(p: Any, layer: Settings, t: Operands) -> Any:
    x = t.get("x")
    if _has(t, "project"):
        x = p.relu(_linear(p, t, "project", x))
    # The neighbours' linear layer comes before the aggregation if that is the same, and narrower.
    if _has(t, "before"):
        y = _plus(p, _aggregate(p, layer, t, _linear(p, t, "before", x)), t.get("bias"))
    else:
        y = _linear(p, t, "after", _aggregate(p, layer, t, x))
    if _has(t, "root"):
        y = p.add(y, _linear(p, t, "root", _targets(t)))
    if layer.unit_length:
        squares = p.sum(p.square(y), axis=1, keepdims=True)
        y = p.divide(y, p.sqrt(p.maximum(squares, 1e-24)))
    return y


def _gin(p: Any, layer: Settings, t: Operands) -> Any:
    y = _aggregate(p, layer, t, t["x"])
    return p.add(y, p.multiply(p.add(t["eps"], 1.0), _targets(t))) if "eps" in t else y


def _pool(p: Any, layer: Settings, t: Operands) -> Any:
    return _reduce(p, layer, t["pattern"], t["pattern"], t["x"])


def _gat(p: Any, layer: Settings, t: Operands) -> Any:
    def by_head(name: str) -> Any:
        """[heads, heads * width], with each head's vector on the diagonal."""
        diagonal = np.eye(layer.heads, dtype=bool)[:, :, None]
        return p.reshape(p.where(diagonal, t[name], 0.0), [layer.heads, layer.heads * layer.width])

    source, target = _both_ends(p, t)
    k = p.gemm(source, by_head("att_src"), trans_b=True)
    q = p.gemm(target, by_head("att_dst"), trans_b=True) if "att_dst" in t else t["no_scores"]
    edge_k = None
    if "edge_attr" in t:
        folded = p.gemm(by_head("att_edge"), t["edge.weight"])
        edge_k = p.gemm(_edge_features(p, layer, t), folded, trans_b=True)
    y = _attend(p, layer, t, q, k, source, score="gat", negative_slope=layer.slope, edge_k=edge_k)
    return _with_residual(p, t, y)


def _gatv2(p: Any, layer: Settings, t: Operands) -> Any:
    source, target = _both_ends(p, t)
    edge_k = _linear(p, t, "edge", _edge_features(p, layer, t)) if "edge_attr" in t else None
    scoring = {"score": "gatv2", "negative_slope": layer.slope, "weight": t["att"]}
    y = _attend(p, layer, t, target, source, source, edge_k=edge_k, **scoring)
    return _with_residual(p, t, y)


def _transformer(p: Any, layer: Settings, t: Operands) -> Any:
    q = _linear(p, t, "query", _targets(t))
    k, v = (_linear(p, t, name, t.get("x")) for name in ("key", "value"))
    edge = _linear(p, t, "edge", t.get("edge_attr")) if _has(t, "edge") else None
    y = _attend(p, layer, t, q, k, v, edge_k=edge, edge_v=edge)
    if not _has(t, "root"):
        return y
    root = _linear(p, t, "root", _targets(t))
    if not _has(t, "beta"):
        return p.add(y, root)
    difference = p.subtract(y, root)
    beta = p.sigmoid(_linear(p, t, "beta", p.concat([y, root, difference], axis=1)))
    return p.subtract(y, p.multiply(beta, difference))


LAYERS: dict[str, Callable[[Any, Settings, Operands], Any]] = {
    "gcn": _gcn,
    "sage": _sage,
    "gin": _gin,
    "gat": _gat,
    "gatv2": _gatv2,
    "transformer": _transformer,
    "pool": _pool,
    "pool_ranges": _pool,
}


def _has(t: Operands, linear: str) -> bool:
    return linear in t or f"{linear}.weight" in t


def _linear(p: Any, t: Operands, name: str, x: Any) -> Any:
    if name in t:
        return t[name]
    return p.gemm(x, t[f"{name}.weight"], bias=t.get(f"{name}.bias"), trans_b=True)


def _plus(p: Any, y: Any, term: Any) -> Any:
    return y if term is None else p.add(y, term)


def _targets(t: Operands) -> Any:
    return t.get("x_target", t.get("x"))


def _aggregate(p: Any, layer: Settings, t: Operands, x: Any) -> Any:
    """Combines the rows of `x` that each target's edges come from."""
    if "adjacency" in t:
        return p.sparse_matmul(t["adjacency"], x)
    matrix = t["pattern"]
    if "edge_weight" in t:
        matrix = p.with_values(matrix, _entry_weights(p, layer, t))
    if not layer.by_degree:
        return _reduce(p, layer, t["pattern"], matrix, p.take(x, t["columns"]))
    degree = p.sum(matrix, axis=1, keepdims=True)
    isolated = p.equal(degree, 0.0)
    # The inner choice keeps infinity out of the gradient.
    scale = p.where(isolated, 0.0, p.rsqrt(p.where(isolated, 1.0, degree)))
    scaled = p.take(p.multiply(x, scale), t["columns"])
    return p.multiply(_reduce(p, layer, t["pattern"], matrix, scaled), scale)


def _entry_weights(p: Any, layer: Settings, t: Operands) -> Any:
    given = t["edge_weight"]
    if not layer.self_loops:
        return p.take(given, t["order"])
    # Of a node's several self-loops only the last counts, yet PyG gives each the same gradient.
    zeros = p.sparse_matmul(t["overwritten"], p.subtract(given, p.stop_gradient(given)))
    extended = p.concat([given, np.array([layer.loop_weight], np.int8)])
    return p.add(p.take(extended, t["order"]), zeros)


def _reduce(p: Any, layer: Settings, pattern: Any, matrix: Any, x: Any) -> Any:
    """`pattern` is `matrix` with ones for values."""
    y = p.sparse_matmul(matrix, x, reduce=layer.reduce)
    if not layer.zero_is_a_tie:
        return y
    # PyG reduces into zeros, and PyTorch counts those among the ties that share a gradient.
    ties = p.maximum(p.sparse_matmul(pattern, p.equal(x, 0.0)), 1.0)
    return p.multiply(y, p.where(p.equal(y, 0.0), p.divide(ties, p.add(ties, 1.0)), 1.0))


def _both_ends(p: Any, t: Operands) -> tuple[Any, Any]:
    source = _linear(p, t, "source", t.get("x"))
    return source, _linear(p, t, "target", _targets(t)) if _has(t, "target") else source


def _edge_features(p: Any, layer: Settings, t: Operands) -> Any:
    features = t["edge_attr"]
    if "incoming" in t:
        features = p.concat([features, _reduce(p, layer, t["incoming"], t["incoming"], features)])
    return p.take(features, t["order"]) if "order" in t else features


def _attend(p: Any, layer: Settings, t: Operands, q: Any, k: Any, v: Any, **scoring: Any) -> Any:
    dropping = {"dropout": layer.dropout, "seed": t["seed"]} if "seed" in t else {}
    edges, bias = t["edges"], t.get("edge_bias")
    y = p.graph_attention(q, k, v, edges, heads=layer.heads, bias=bias, **dropping, **scoring)
    if layer.concat or layer.heads == 1:
        return y
    return p.mean(p.reshape(y, [-1, layer.heads, layer.width]), axis=1)


def _with_residual(p: Any, t: Operands, y: Any) -> Any:
    if _has(t, "root"):
        y = p.add(y, _linear(p, t, "root", _targets(t)))
    return _plus(p, y, t.get("bias"))
