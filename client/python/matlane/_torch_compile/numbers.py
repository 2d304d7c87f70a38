"""Computes symbolic sizes, and other numbers, in a graph that PyTorch runs."""

from typing import Any

import torch
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

from .lowering import SYMBOLIC
from .recording import Recorded, Traced, example_of


class Numbers:
    def __init__(self, graph: Any) -> None:
        self._graph = graph
        self._tracer = torch.fx.proxy.GraphAppendingTracer(graph)
        # For each symbol: an input, and the method of it that gives the symbol, if one is needed.
        self._sources: dict[Any, tuple[Any, str | None, tuple[int, ...]]] = {}

    def add_input(self, node: Any, recorded: Recorded) -> None:
        found: list[tuple[Any, str | None, tuple[int, ...]]] = [(recorded.result, None, ())]
        if isinstance(x := recorded.result, Traced):
            found += [(size, "size", (axis,)) for axis, size in enumerate(x.shape)]
            found += [(step, "stride", (axis,)) for axis, step in enumerate(x.strides)]
            # Dynamo passes a float as a tensor.
            found.append((getattr(example_of(recorded.node), "item_memo", None), "item", ()))
        for number, method, arguments in found:
            if isinstance(number, SYMBOLIC):
                self._sources.setdefault(number.node.expr, (node, method, arguments))

    def node_for_symbol(self, symbol: Any) -> Any:
        node, method, arguments = self._sources[symbol]
        return self._graph.call_method(method, (node, *arguments)) if method else node

    def node_for(self, number: Any) -> Any:
        """A node, or else a plain number."""
        expression = number.node.expr
        if not expression.free_symbols:
            return number.node.pytype(expression)
        symbols = {
            symbol: torch.fx.Proxy(self.node_for_symbol(symbol), self._tracer)
            for symbol in expression.free_symbols
        }
        return sympy_interp(PythonReferenceAnalysis, symbols, expression).node
