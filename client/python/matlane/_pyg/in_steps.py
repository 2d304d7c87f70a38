"""A graph's analysis as steps, for a saved program, which has no client to look at its inputs.

The counterpart of `analysis`, for inference. Steps cannot drop an edge, so a given self-loop stays
beside the new one, and is made to have no effect.
"""

from typing import Any

import numpy as np

from .analysis import Form
from .settings import Settings


class GraphSteps:
    def __init__(self, p: Any, form: Form, index: Any, sources: Any, targets: Any, loops: Any):
        """`index` has a `shape`. `loops` is the lesser of the two sizes."""
        self._p, self._form, self._index = p, form, index
        self._sources, self._targets, self._loops = sources, targets, loops
        self._count = index.shape[-1]

    def for_pooling(self) -> dict[str, Any]:
        places = self._p.arange(0, self._sources)
        return {"pattern": self._matrix(self._index, places, self._full(1, self._count))}

    def for_attention(self, layer: Settings, features: Any) -> dict[str, Any]:
        p, parts = self._p, {"edges": self._stack(*self._ends())}
        if not self._form.self_loops:
            return parts
        excluded = p.where(self._is_loop(), -np.inf, self._full(0, self._count))
        parts["edge_bias"] = p.concat([excluded, self._full(0, self._loops)])
        if "incoming" in self._form.parts:
            groups = p.where(self._is_loop(), self._scalar(self._loops), self._row(1))
            reduced = p.segment_reduce(features, groups, self._loops + 1, layer.reduce)
            parts["edge_attr"] = p.concat([features, p.slice(reduced, 0, 0, -1)])
        return parts

    def for_aggregation(self, layer: Settings, weight: Any) -> dict[str, Any]:
        """The parts hold the weights and the normalisation."""
        p, (sources, targets) = self._p, self._ends()
        entries = self._count + (self._loops if layer.self_loops else 0)
        values = self._full(1, self._count) if weight is None else weight
        counts = self._full(1, entries)
        if layer.self_loops:
            loop_weights = self._loop_weights(values, layer.loop_weight)
            # A given loop repeats the new one, which leaves a maximum as it is.
            values = p.where(self._is_loop(), p.take(loop_weights, self._row(0)), values)
            values = p.concat([values, loop_weights])
            given = p.where(self._is_loop(), 0.0, self._full(1, self._count))
            counts = p.concat([given, self._full(1, self._loops)])

        def totals(x: Any) -> Any:
            return p.segment_reduce(p.multiply(x, counts), targets, self._targets)

        if layer.by_degree:
            degree = totals(values)
            scale = p.where(p.equal(degree, 0.0), 0.0, p.rsqrt(degree))
            values = p.multiply(p.multiply(p.take(scale, sources), values), p.take(scale, targets))
        if layer.reduce in ("max", "min"):
            pattern = self._matrix(targets, p.arange(0, entries), values, entries)
            return {"pattern": pattern, "columns": sources}
        if layer.reduce == "mean":
            values = p.divide(values, p.take(totals(counts), targets))
        return {"adjacency": self._matrix(targets, sources, p.multiply(values, counts))}

    def _loop_weights(self, weights: Any, fill: float) -> Any:
        """That of each node's last self-loop, or else `fill`."""
        p = self._p
        places = p.where(self._is_loop(), p.arange(1, self._count + 1), 0)
        last = p.segment_reduce(
            p.convert(places, dtype="float64"), self._row(0), self._loops, "max"
        )
        return p.take(p.concat([self._full(fill, 1), weights]), p.convert(last, dtype="int64"))

    def _ends(self) -> list[Any]:
        """The sources and the targets, with the new loops last."""
        ends = [self._row(1), self._row(0)] if self._form.reverse else [self._row(0), self._row(1)]
        if self._form.self_loops:
            return [self._p.concat([end, self._p.arange(0, self._loops)]) for end in ends]
        return ends

    def _row(self, number: int) -> Any:
        return self._p.reshape(self._p.slice(self._index, 0, number, number + 1), [-1])

    def _is_loop(self) -> Any:
        return self._p.equal(self._row(0), self._row(1))

    def _scalar(self, size: Any) -> Any:
        return self._p.arange(size, size + 1)

    def _full(self, number: float, length: Any) -> Any:
        return self._p.broadcast_to(np.array([number], self._form.dtype), [length])

    def _stack(self, *rows: Any) -> Any:
        return self._p.concat([self._p.reshape(row, [1, -1]) for row in rows])

    def _matrix(self, rows: Any, columns: Any, values: Any, width: Any = None) -> Any:
        size = [self._targets, self._sources if width is None else width]
        return self._p.sparse_coo_tensor(self._stack(rows, columns), values, size)
