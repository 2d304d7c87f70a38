"""Turns recorded operations into steps.

PyTorch's tensors change in place and share memory, and a program's values do neither. So each
tensor is either a root, which has memory of its own and a value at each moment, or a view, which is
worked out from its root whenever it is read. A write gives the root a new value.
"""

from collections import Counter
from collections.abc import Collection, Hashable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from . import sizes
from .lowering import LOWERINGS, Builder, Input, Unsupported, Value
from .ops.shapes import WRITTEN_BACK
from .recording import Kind, Operation, Recorded, Traced, tensors_in

aten = torch.ops.aten

# The memory of the tensors that may overlap one another without the recording showing it.
_ANY_MEMORY = "any"


class Translation:
    """Follows a graph node by node. Each goes to `on_server`, or else to `in_pytorch`."""

    def __init__(
        self, recording: list[Recorded], weights: Collection[Any], runs_beside_pytorch: bool
    ) -> None:
        """`weights` are the nodes of parameters and buffers."""
        self.builder = Builder(runs_beside_pytorch)
        self._written: set[Hashable] = set()
        self._unknown: set[Hashable] = set()
        for recorded in recording:
            self._written.update(x.storage for x in recorded.written)
            if recorded.kind is Kind.OPAQUE:
                touched = tensors_in((recorded.arguments, recorded.result))
                self._unknown.update(x.storage for x in touched)
                self._written.add(_ANY_MEMORY)
        self._weights: set[Traced] = set()
        changing = self._written | self._unknown
        for recorded in recording:
            for x in tensors_in(recorded.result) if recorded.kind is Kind.INPUT else ():
                if recorded.node in weights and x.storage not in changing:
                    self._weights.add(x)
                else:
                    self._unknown.add(x.storage)
        self._written = {_ANY_MEMORY if x in self._unknown else x for x in self._written}
        self._differentiates = any(o.grad_enabled for r in recording for o in r.operations)
        self.views: dict[Traced, Operation] = {}
        # The roots whose latest values the server computes.
        self._values: dict[Traced, Value] = {}
        # Those of them that PyTorch has been given, and which only it may write from then on.
        self._handed_over: set[Traced] = set()
        self._writes: Counter[Hashable] = Counter()
        self._inputs: dict[tuple[Traced, int], Value] = {}

    def memory_of(self, x: Traced) -> Hashable:
        return _ANY_MEMORY if x.storage in self._unknown else x.storage

    def is_ever_written(self, x: Traced) -> bool:
        return self.memory_of(x) in self._written

    def on_server(self, recorded: Recorded) -> list[Value]:
        """Gives the values that it computes. If it raises Unsupported, it has had no effect."""
        if recorded.kind is not Kind.RECORDED or recorded.obstacle:
            raise Unsupported(recorded.obstacle or "")
        earlier: dict[Traced, Value | None] = {}
        try:
            for operation in recorded.operations:
                for root, value in self._apply(operation):
                    earlier.setdefault(root, self._values.get(root))
                    self._values[root] = value
        except Unsupported as reason:
            for x in tensors_in([done.result for done in recorded.operations]):
                if self.views.get(x) in [o for o in recorded.operations if o.result is x]:
                    del self.views[x]
            for root, before in earlier.items():
                if before is None:
                    del self._values[root]
                else:
                    self._values[root] = before
            raise Unsupported(f"{operation.operator}, because {reason}") from None
        return [self._values[root] for root in earlier]

    def hand_over(self, root: Traced) -> Value:
        self._handed_over.add(root)
        return self._values[root]

    def in_pytorch(self, recorded: Recorded) -> set[Hashable]:
        """Gives the memory that it may write. Its arguments have been handed over."""
        written = set(map(self.memory_of, recorded.written))
        if recorded.kind is Kind.OPAQUE:
            written.add(_ANY_MEMORY)
        self._writes.update(written)
        for root in (
            [x for x in self._handed_over if self.memory_of(x) in written] if written else ()
        ):
            self._values.pop(root, None)
        return written

    def read(self, x: Traced) -> Value:
        """Its value at this point of the graph."""
        if view := self.views.get(x):
            value: Value = self._lower(view)
            return value
        if x in self._values:
            return self._values[x]
        writes = self._writes[self.memory_of(x)]
        if (x, writes) not in self._inputs:
            source = Input(x, writes, x in self._weights)
            self._inputs[x, writes] = Value(source, shape=x.shape, dtype=x.dtype)
        value = self._inputs[x, writes]
        value.requires_grad |= x.requires_grad and self._differentiates
        return value

    def _apply(self, operation: Operation) -> list[tuple[Traced, Value]]:
        """The roots that it makes or writes, with their new values."""
        sizes.check((operation.arguments, operation.keywords, _shapes(operation.result)))
        result, first = operation.result, next(iter(operation.arguments), None)
        if operation.operator is aten.copy_.default:
            return [self._write(operation)]
        if result is first:
            return []
        if isinstance(first, Traced) and getattr(result, "storage", None) == first.storage:
            self._lower(operation)
            self.views[result] = operation
            return []
        values = self._lower(operation)
        return list(zip(tensors_in(result), tree_leaves(values), strict=False))

    def _lower(self, operation: Operation) -> Any:
        builder = self.builder

        def operand(x: Traced) -> Value:
            value = self.read(x)
            if value.requires_grad and not operation.grad_enabled:
                return _described(builder.stop_gradient(value), x)
            return value

        arguments, keywords = tree_map_only(
            Traced, operand, (operation.arguments, operation.keywords)
        )
        builder.result = operation.result
        values = LOWERINGS[operation.operator](builder, *arguments, **keywords)
        for value, x in zip(tree_leaves(values), tensors_in(operation.result), strict=False):
            _described(value, x)
        return values

    def _write(self, operation: Operation) -> tuple[Traced, Value]:
        target: Traced = operation.arguments[0]
        views = []
        while view := self.views.get(target):
            views.append(view)
            target = view.arguments[0]
        if target not in self._values or target in self._handed_over:
            raise Unsupported("it writes to a tensor that PyTorch holds")
        hidden = any(not o.grad_enabled or o.operator is aten.detach.default for o in views)
        value: Value = self._lower(operation)
        if (self._values[target].requires_grad or value.requires_grad) and (
            hidden or not operation.grad_enabled
        ):
            raise Unsupported("it writes to a tensor behind autograd's back")
        for view in views:
            if view.operator not in WRITTEN_BACK:
                raise Unsupported(f"it writes through {view.operator}")
            base, *parameters = view.arguments
            restore = WRITTEN_BACK[view.operator]
            value = restore(self.builder, value, self.read(base), *parameters, **view.keywords)
            _described(value, base)
        if self._values[target].requires_grad and not value.requires_grad:
            raise Unsupported("it overwrites all of a tensor that requires a gradient")
        target.requires_grad |= value.requires_grad
        return target, value


def _shapes(result: Any) -> list[Any]:
    return [x.shape for x in tensors_in(result)]


def _described(value: Value, x: Traced) -> Value:
    value.shape, value.dtype = x.shape, x.dtype
    value.requires_grad &= x.dtype.is_floating_point
    return value
