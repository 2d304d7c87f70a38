"""The operators that `arithmetic` uses, in PyTorch, whose gradients can be differentiated again."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch_geometric.utils import scatter, softmax

from .._arrays import sparse
from .._arrays.sparse import SparseTensor
from .._client import Client
from .._transport.handle import Handle


@dataclasses.dataclass
class _Matrix:
    rows: Any
    columns: Any
    values: Any
    height: int


class PyTorchOperators:
    """Stands in for a program. Like PyG, it makes arrays of edges x width."""

    add, subtract, multiply, divide = torch.add, torch.sub, torch.mul, torch.div
    relu, sigmoid, square, sqrt = torch.relu, torch.sigmoid, torch.square, torch.sqrt
    rsqrt, equal, maximum, mean = torch.rsqrt, torch.eq, torch.clamp_min, torch.mean
    reshape, stop_gradient = torch.reshape, torch.detach

    def __init__(self, client: Client) -> None:
        self._client = client

    def local(self, part: Any) -> Any:
        """A part of a graph, as these operators take it."""
        part = self._client.get(part) if isinstance(part, Handle) else part
        if not isinstance(part, SparseTensor):
            return torch.tensor(part).long()
        rows, columns = torch.tensor(np.array(sparse.coordinates(part))).long()
        return _Matrix(rows, columns, torch.tensor(part.values), part.shape[0])

    def gemm(self, a: Any, b: Any, bias: Any = None, trans_b: bool = False) -> Any:
        return torch.nn.functional.linear(a, b if trans_b else b.T, bias)

    def where(self, condition: Any, a: Any, b: Any) -> Any:
        return torch.where(torch.as_tensor(condition), a, b)

    def concat(self, tensors: Sequence[Any], axis: int = 0) -> Any:
        return torch.cat([torch.as_tensor(x) for x in tensors], axis)

    def take(self, x: Any, indices: Any) -> Any:
        return x.index_select(0, indices)

    def sum(self, x: Any, axis: int, keepdims: bool) -> Any:
        if isinstance(x, _Matrix):
            x = scatter(x.values[:, None], x.rows, 0, x.height)
        return x.sum(axis, keepdims)

    def with_values(self, x: _Matrix, values: Any) -> _Matrix:
        return dataclasses.replace(x, values=values)

    def sparse_matmul(self, a: _Matrix, b: Any, reduce: str = "sum") -> Any:
        terms = self.take(b, a.columns) * (a.values[:, None] if b.dim() == 2 else a.values)
        if reduce in ("sum", "mean"):
            return scatter(terms, a.rows, 0, a.height, reduce)
        # Reduced into NaN, which ties with nothing.
        nothing = terms.new_full((a.height, terms.size(1)), torch.nan)
        rows = a.rows[:, None].expand_as(terms)
        y = nothing.scatter_reduce(0, rows, terms, f"a{reduce}", include_self=False)
        return torch.where(torch.bincount(a.rows, minlength=a.height)[:, None] > 0, y, 0)

    def graph_attention(self, q: Any, k: Any, v: Any, edges: Any, heads: int, **given: Any) -> Any:
        def by_edge(x: Any, end: int, term: Any = None) -> Any:
            x = self.take(x, edges[end])
            return (x if term is None else x + term).unflatten(1, (heads, -1))

        queries, keys = by_edge(q, 1), by_edge(k, 0, given.get("edge_k"))
        if "score" in given:
            terms = torch.nn.functional.leaky_relu(queries + keys, given["negative_slope"])
            scores = (terms * given.get("weight", 1)).sum(2)
        else:
            scores = (queries * keys).sum(2) / queries.size(2) ** 0.5
        weights = softmax(scores, edges[1], num_nodes=len(q))
        if "seed" in given:
            ones = torch.ones_like(weights)
            weights = weights * self._client.dropout(ones, given["dropout"], seed=given["seed"])
        messages = weights[:, :, None] * by_edge(v, 0, given.get("edge_v"))
        return scatter(messages, edges[1], 0, len(q)).flatten(1)
