"""Turns PyG's indices into what the server's operators take.

This is NumPy's work, since PyTorch's would leave its threads spinning beside the server's.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._arrays.sparse import SparseTensor
from .._errors import InvalidArgument
from .settings import Settings

Array: TypeAlias = NDArray[Any]
# The number of sources and of targets. Pooling may leave the second to its index, with -1.
Sizes: TypeAlias = tuple[int, int]

_MOST_NODES = 2**31 - 1


class Form(NamedTuple):
    """One way to analyse a graph. Layers that ask for the same form share the result."""

    # Takes the form, the sizes, the index and any constant edge weights.
    make: Callable[..., list[Any]]
    # The names of its results.
    parts: tuple[str, ...]
    dtype: str = ""
    reverse: bool = False
    self_loops: bool = False
    loop_weight: float = 1.0
    by_degree: bool = False
    mean: bool = False


@functools.lru_cache(256)
def form_for(layer: Settings, dtype: str) -> Form:
    names = layer.names.split()
    reverse, loops = layer.reverse, layer.self_loops
    if layer.kind in ("pool", "pool_ranges"):
        return Form(_groups if layer.kind == "pool" else _ranges, ("pattern",), dtype)
    if layer.kind in ("gat", "gatv2", "transformer"):
        parts = ["edges"]
        if loops and "edge_attr" in names:
            parts += ["order", "incoming"] if layer.reduce else ["order"]
        return Form(_edges, tuple(parts), dtype, reverse, loops)
    if layer.reduce in ("sum", "mean") and "edge_weight" not in names:
        weighting = layer.loop_weight, layer.by_degree, layer.reduce == "mean"
        return Form(_adjacency, ("adjacency",), dtype, reverse, loops, *weighting)
    parts = ["pattern", "columns"]
    if "edge_weight" in names:
        parts += ["order", "overwritten"] if loops else ["order"]
    return Form(_entries, tuple(parts), dtype, reverse, loops)


def analyse(form: Form, sizes: Sizes, *arrays: Array) -> list[Any]:
    if max(sizes) > _MOST_NODES:
        raise InvalidArgument(f"the graph has {max(sizes)} nodes, but may have {_MOST_NODES}")
    return form.make(form, sizes, *arrays)


def _edges(form: Form, sizes: Sizes, edge_index: Array) -> list[Any]:
    """For attention: `edges`, and for features beside self-loops two more.

    `order` gives each edge's row among the given features, which the loops' follow. `incoming` has
    a row for each loop, with an entry for each edge whose features make the loop's.
    """
    edges, kept = _directed(form, sizes, edge_index)
    parts: list[Any] = [edges]
    count, loops = edge_index.shape[1], min(sizes)
    if "order" in form.parts:
        parts.append(np.concatenate([kept, np.arange(count, count + loops)]))
    if "incoming" in form.parts:
        # PyG takes row 1 here, whatever the flow.
        nodes = edge_index[1].take(kept)
        _check("edge_index", nodes, loops, "the nodes that get self-loops")
        parts.append(_ones(nodes, kept, (loops, count), form.dtype))
    return parts


def _adjacency(
    form: Form, sizes: Sizes, edge_index: Array, weight: Array | None = None
) -> list[Any]:
    """For a sum or mean with constant weights: a matrix, which is fully normalised.

    The server sorts it, and adds up parallel edges.
    """
    (sources, targets), kept = _directed(form, sizes, edge_index)
    if weight is None:
        values = np.ones(len(sources))
    elif form.self_loops:
        order, _ = _weight_order(edge_index, kept, min(sizes))
        values = np.append(weight, form.loop_weight).take(order)
    else:
        values = weight
    with np.errstate(all="ignore"):
        if form.by_degree:
            degree = np.bincount(targets, values, sizes[1])
            scale = np.where(degree == 0, 0, 1 / np.sqrt(degree))
            values = scale.take(sources) * values * scale.take(targets)
        if form.mean:
            values = values / np.bincount(targets).take(targets)
        values = values.astype(form.dtype)
    return [SparseTensor("coo", sizes[::-1], values, indices=np.stack([targets, sources]))]


def _entries(form: Form, sizes: Sizes, edge_index: Array) -> list[Any]:
    """For learnt weights, and for maxima and minima: a `pattern` with an entry for every edge.

    So an edge that repeats another has a column of its own, and `columns` gives each column's
    source. `order` gives each entry's place among the weights, which a new loop's follows.
    `overwritten` joins a node's loop to the weights of all but the last of its given ones.
    """
    (sources, targets), kept = _directed(form, sizes, edge_index)
    pairs = targets.astype(np.int64) << 32 | sources
    order = np.argsort(pairs)
    pairs = pairs.take(order)
    repeats = np.flatnonzero(pairs[1:] == pairs[:-1]) + 1
    columns = np.concatenate([np.arange(sizes[0]), sources.take(order.take(repeats))])
    if len(repeats):
        pairs[repeats] = pairs[repeats] >> 32 << 32 | np.arange(sizes[0], len(columns))
        # Few are out of place, which a stable sort is quick for.
        moves = np.argsort(pairs, kind="stable")
        pairs, order = pairs.take(moves), order.take(moves)
    pattern = _ones(pairs >> 32, pairs & 0xFFFFFFFF, (sizes[1], len(columns)), form.dtype)
    if "order" not in form.parts:
        return [pattern, columns]
    if not form.self_loops:
        return [pattern, columns, order]
    weights, lost = _weight_order(edge_index, kept, min(sizes))
    entries = np.empty_like(order)
    entries[order] = np.arange(len(order))
    loops = entries[len(kept) :].take(edge_index[0].take(lost))
    overwritten = _ones(loops, lost, (len(order), edge_index.shape[1]), form.dtype)
    return [pattern, columns, weights.take(order), overwritten]


def _groups(form: Form, sizes: Sizes, index: Array) -> list[Any]:
    """For pooling: a `pattern` with a row for each group."""
    nodes, groups = sizes
    if groups < 0:
        groups = min(int(index.max()) + 1, _MOST_NODES) if nodes else 0
    _check("the pooling's index", index, groups, "its groups")
    return [_ones(index, np.arange(nodes), (groups, nodes), form.dtype)]


def _ranges(form: Form, sizes: Sizes, offsets: Array) -> list[Any]:
    """The same for groups of consecutive nodes."""
    nodes, groups = sizes
    lengths = np.diff(offsets)
    if offsets[0] < 0 or offsets[-1] > nodes or (lengths < 0).any():
        raise InvalidArgument(f"ptr must never fall, and must lie between 0 and {nodes}")
    rows = np.repeat(np.arange(groups), lengths)
    return [_ones(rows, np.arange(offsets[0], offsets[-1]), (groups, nodes), form.dtype)]


def _directed(form: Form, sizes: Sizes, edge_index: Array) -> tuple[Array, Array]:
    """The sources and targets, and which of the given edges precede any self-loops."""
    edges = edge_index[::-1] if form.reverse else edge_index
    _check("edge_index", edges[0], sizes[0], "the source nodes")
    _check("edge_index", edges[1], sizes[1], "the target nodes")
    edges = edges.astype(np.int32, order="C")
    if not form.self_loops:
        return edges, np.arange(edges.shape[1])
    kept = np.flatnonzero(edges[0] != edges[1])
    loops = np.arange(min(sizes), dtype=np.int32)
    return np.concatenate([edges.take(kept, axis=1), [loops, loops]], axis=1), kept


def _weight_order(edge_index: Array, kept: Array, nodes: int) -> tuple[Array, Array]:
    """Each edge's place among the weights, which a new loop's follows, and the places left out.

    A node's last self-loop keeps its weight.
    """
    given = np.flatnonzero(edge_index[0] == edge_index[1])
    last = np.full(nodes, -1)
    np.maximum.at(last, edge_index[0].take(given), given)
    lost = given[last.take(edge_index[0].take(given)) != given]
    return np.concatenate([kept, np.where(last < 0, edge_index.shape[1], last)]), lost


def _ones(rows: Array, columns: Array, shape: tuple[int, int], dtype: str) -> SparseTensor:
    indices = np.array([rows, columns], np.int32 if max(shape) <= _MOST_NODES else np.int64)
    return SparseTensor("coo", shape, np.ones(len(rows), dtype), indices=indices)


def _check(name: str, index: Array, limit: int, of: str) -> None:
    """Raises what PyG would."""
    for found in (index.min(), index.max()) if index.size else ():
        if not 0 <= found < limit:
            raise IndexError(f"{name} has {found}, but {of} are in the interval [0, {limit})")
