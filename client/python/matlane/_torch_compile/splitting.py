"""Splits a graph into calls to the server, and the nodes that stay in PyTorch.

The nodes that stay keep their order. A value is computed only when one of them, or the graph's
output, needs it: by the latest call if that has all that it takes, and otherwise by a new one.
Views are made again on either side, so PyTorch's share memory as they would without Matlane.
"""

import dataclasses
import operator
from collections import Counter
from collections.abc import Callable, Collection, Hashable
from typing import Any

import torch
from torch.utils._pytree import tree_flatten_with_path, tree_leaves, tree_map

from .._client import Client
from .lowering import SYMBOLIC, Constant, HostCall, Input, Step, Unsupported, Value
from .numbers import Numbers
from .ops.shapes import permute
from .program_writer import steps_behind
from .recording import Kind, Operation, Recorded, Traced, key_of, name_of
from .server_call import Body, ServerCall
from .translation import Translation

aten = torch.ops.aten

# A call that has none of these costs more than it saves.
_WORTH_A_CALL = {"gemm", "sparse_matmul", "attention", "graph_attention", "segment_reduce"}
# Each call that needs one of these on the graph's inputs does it again, so it need not travel.
_FREE_TO_REPEAT = {"reshape", "permute_dims", "slice", "broadcast_to", "convert", "arange"}
_TOO_LITTLE = "which is too little work for a call"


@dataclasses.dataclass(eq=False)
class _Call:
    node: Any
    position: int
    outputs: list[Value] = dataclasses.field(default_factory=list)


def split(
    module: Any,
    recording: list[Recorded],
    weights: Collection[Any],
    client: Callable[[], Client],
    strict: bool,
) -> "Split":
    """Unless it is `strict`, or all the graph is, the server gets only what is worth a call."""
    kept: set[Recorded] = set()
    while True:
        attempt = Split(module, recording, weights, client, kept)
        slight = set() if strict or not attempt.in_pytorch else attempt.nodes_of_slight_calls()
        if slight <= kept:
            return attempt
        kept |= slight


class Split:
    def __init__(
        self,
        module: Any,
        recording: list[Recorded],
        weights: Collection[Any],
        client: Callable[[], Client],
        kept: Collection[Recorded],
    ) -> None:
        """The nodes `kept` stay in PyTorch, even if the server could do them."""
        self._client = client
        self._translation = Translation(recording, weights, runs_beside_pytorch=True)
        self._graph = torch.fx.Graph()
        self._numbers = Numbers(self._graph)
        # The nodes that stay, as they are in the new graph, and what holds each tensor there.
        self._copies: dict[Any, Any] = {}
        self._holders: dict[Traced, Any] = {}
        # Positions count the new graph's calls and the nodes that stay.
        self._position = 0
        self._made_at: dict[Traced | HostCall, int] = {}
        # The node and the position of each write to some memory.
        self._writes: dict[Hashable, list[tuple[Any, int]]] = {}
        self._calls: list[_Call] = []
        self._call_of: dict[Step, _Call] = {}
        self._repeatable: dict[Step, bool] = {}
        # What holds a value for the server's sake, or a host function's, and is never written.
        self._private: dict[Value | HostCall, Any] = {}
        self._given_out: set[Any] = set()
        self._computed_by: dict[Recorded, list[Value]] = {}
        self.in_pytorch: Counter[str] = Counter()
        for recorded in recording:
            self._place(recorded, recorded in kept)
        # A later call may ask an earlier one for more outputs.
        self.bodies = [self._finish(call) for call in reversed(self._calls)][::-1]
        self.module = torch.fx.GraphModule(module, self._graph)

    def nodes_of_slight_calls(self) -> set[Recorded]:
        slight = {
            part
            for body in self.bodies
            if _WORTH_A_CALL.isdisjoint(step.operator for step in body.steps)
            for part in [*body.steps, *(x.source for x in body.outputs)]
        }
        return {
            recorded
            for recorded, values in self._computed_by.items()
            if not recorded.reshapes and any(x.source in slight for x in values)
        }

    def _place(self, recorded: Recorded, is_kept: bool) -> None:
        if recorded.kind is Kind.NUMBERS:
            return
        obstacle = f"{name_of(recorded.node)}, {_TOO_LITTLE}"
        if not is_kept:
            try:
                self._computed_by[recorded] = self._translation.on_server(recorded)
                return
            except Unsupported as reason:
                obstacle = str(reason) or name_of(recorded.node)
        if recorded.computes:
            self.in_pytorch[obstacle] += 1
        arguments = {node: self._argument(node, x) for node, x in recorded.arguments.items()}
        node = self._copies[recorded.node] = self._graph.node_copy(recorded.node, arguments.get)
        node.type = None
        self._position += 1
        for memory in self._translation.in_pytorch(recorded):
            self._writes.setdefault(memory, []).append((node, self._position))
        for path, x in tree_flatten_with_path(recorded.result)[0]:
            if isinstance(x, Traced) and x not in self._holders:
                holder = node
                for key in path:
                    get = getattr if hasattr(key, "name") else operator.getitem
                    holder = self._graph.call_function(get, (holder, key_of(key)))
                self._holders[x], self._made_at[x] = holder, self._position
        if recorded.kind is Kind.INPUT:
            self._numbers.add_input(node, recorded)

    def _argument(self, node: Any, result: Any) -> Any:
        # A tensor that was reshaped in place is now a view of what the node gave.
        is_reshaped = isinstance(result, Traced) and result in self._translation.views
        return (
            self._in_pytorch(result)
            if is_reshaped or node not in self._copies
            else self._copies[node]
        )

    def _in_pytorch(self, tree: Any) -> Any:
        """With nodes of the new graph in place of tensors, values and symbols."""

        def held(x: Any) -> Any:
            if isinstance(x, Traced):
                return self._tensor(x)
            if isinstance(x, Value):
                return self._value(x)
            return self._numbers.node_for(x) if isinstance(x, SYMBOLIC) else x

        if isinstance(tree, torch.Size):
            return self._graph.call_function(torch.Size, ([held(x) for x in tree],))
        return tree_map(held, tree)

    def _tensor(self, x: Traced) -> Any:
        if x not in self._holders:
            if view := self._translation.views.get(x):
                self._holders[x] = self._view(view)
            else:
                self._holders[x] = self._root(x)
            self._made_at[x] = self._position
        return self._holders[x]

    def _view(self, view: Operation) -> Any:
        arguments, keywords = self._in_pytorch((view.arguments, view.keywords))
        if not view.arguments[0].requires_grad:
            return self._graph.call_function(view.operator, arguments, keywords)
        arguments = (view.grad_enabled, view.operator, *arguments)
        return self._graph.call_function(_in_grad_mode, arguments, keywords)

    def _root(self, x: Traced) -> Any:
        """A tensor that the server computes, with the strides that PyTorch would give it."""
        order = _memory_order(x)
        value = permute(self._translation.builder, self._translation.hand_over(x), order)
        shared = not self._translation.is_ever_written(x) and isinstance(value.source, Step)
        if not shared or (node := self._value(value)) in self._given_out:
            node = self._output(value)
        self._given_out.add(node)
        if order == sorted(order):
            return node
        back = sorted(range(len(order)), key=order.__getitem__)
        return self._graph.call_function(_in_grad_mode, (True, aten.permute.default, node, back))

    def _value(self, value: Value) -> Any:
        if isinstance(value.source, Input):
            return self._input(value.source)
        if value not in self._private:
            if isinstance(value.source, HostCall):
                node = self._host_call(value.source)
                self._private[value] = self._graph.call_function(
                    operator.getitem, (node, value.result)
                )
            else:
                self._private[value] = self._output(value)
        return self._private[value]

    def _input(self, source: Input, reader: _Call | None = None, keeps: bool = False) -> Any:
        """What holds it for a call, or else for the next node: a copy, if it is written meanwhile.

        A call that `keeps` it for a backward pass also needs a copy if it is written later.
        """
        holder = self._holders[source.tensor]
        later = self._writes.get(self._translation.memory_of(source.tensor), [])[source.writes :]
        if not later:
            return holder
        before, written_at = later[0]
        if reader and written_at > reader.position:
            if not keeps:
                return holder
            before = reader.node
        with self._graph.inserting_before(before):
            return self._graph.call_function(_in_grad_mode, (True, aten.clone.default, holder))

    def _host_call(self, call: HostCall) -> Any:
        if call not in self._private:
            function = _OnHost(call.function, self._client).__call__
            self._private[call] = self._graph.call_function(
                function, self._in_pytorch(call.arguments)
            )
            self._position += 1
            self._made_at[call] = self._position
        return self._private[call]

    def _available_at(self, value: Value) -> int:
        if isinstance(source := value.source, Input):
            writes = self._writes.get(self._translation.memory_of(source.tensor), [])
            written_at = writes[source.writes - 1][1] if source.writes else 0
            return max(self._made_at[source.tensor], written_at)
        if isinstance(source, HostCall):
            return self._made_at[source]
        assert isinstance(source, Step)
        return self._call_of[source].position

    def _output(self, value: Value) -> Any:
        """A new output of the call that computes the value."""
        if (call := self._call_of.get(value.source)) is None:  # type: ignore[arg-type]
            for x in steps_behind([value], self._is_computed)[1]:
                if x.is_from_host:
                    self._value(x)
            steps, given = steps_behind([value], self._is_computed)
            ready = max(map(self._available_at, given), default=0)
            if not self._calls or self._calls[-1].position < ready:
                self._position += 1
                self._calls.append(_Call(self._graph.call_function(print), self._position))
            call = self._calls[-1]
            self._call_of.update((step, call) for step in steps if not self._is_repeatable(step))
        call.outputs.append(value)
        with self._graph.inserting_after(call.node):
            return self._graph.call_function(operator.getitem, (call.node, len(call.outputs) - 1))

    def _is_computed(self, value: Value) -> bool:
        return value.source in self._call_of

    def _is_repeatable(self, step: Step) -> bool:
        """Its operands' steps have been asked about before."""
        if step not in self._repeatable:
            self._repeatable[step] = step.operator in _FREE_TO_REPEAT and all(
                self._repeatable[x.source]
                if isinstance(x.source, Step)
                else x.is_weight or isinstance(x.source, Constant)
                for x in step.operands
            )
        return self._repeatable[step]

    def _finish(self, call: _Call) -> Body:
        def is_from_earlier_call(value: Value) -> bool:
            return self._call_of.get(value.source, call) is not call  # type: ignore[arg-type]

        def holder(value: Value) -> Any:
            if isinstance(value.source, Input):
                return self._input(value.source, call, keeps=body.differentiates)
            return self._value(value)

        steps, given = steps_behind(call.outputs, is_from_earlier_call)
        inputs = [x for x in given if not x.is_weight]
        weights = [x for x in given if x.is_weight]
        axes = {
            size.node.expr: (place, axis)
            for place, x in reversed(list(enumerate(inputs)))
            for axis, size in enumerate(x.shape or ())
            if isinstance(size, torch.SymInt)
        }
        mentioned = (
            [(step.arguments, step.keywords) for step in steps],
            [x.shape for x in call.outputs],
        )
        sizes = [x.node.expr for x in tree_leaves(mentioned) if isinstance(x, torch.SymInt)]
        symbols = sorted({s for size in sizes for s in size.free_symbols} - axes.keys(), key=str)
        body = Body(steps, call.outputs, inputs, weights, axes, symbols)
        with self._graph.inserting_before(call.node):
            numbers = [self._numbers.node_for_symbol(symbol) for symbol in symbols]
        call.node.target = ServerCall(body, self._client).__call__
        call.node.args = list(map(holder, inputs)), numbers, list(map(holder, weights))
        return body


def _memory_order(x: Traced) -> list[int]:
    """Its axes from the slowest to the fastest. Those of length 1 stay where they are."""

    def hint(size: Any) -> Any:
        return size.node.hint if isinstance(size, torch.SymInt) else size

    axes = [axis for axis, size in enumerate(x.shape) if hint(size) != 1]
    by_stride = iter(sorted(axes, key=lambda axis: -hint(x.strides[axis])))
    return [next(by_stride) if axis in axes else axis for axis in range(len(x.shape))]


def _in_grad_mode(enabled: bool, function: Any, *arguments: Any, **keywords: Any) -> Any:
    with torch.set_grad_enabled(enabled):
        return function(*arguments, **keywords)


@dataclasses.dataclass
class _OnHost:
    function: Callable[..., Any]
    client: Callable[[], Client]

    def __call__(self, *arguments: Any) -> Any:
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            return self.function(self.client(), *arguments)
