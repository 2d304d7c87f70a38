"""One call to the server in a compiled graph."""

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch

from .._calls.bound_program import BoundProgram
from .._client import Client
from .._errors import LostHandle
from .._torch_resident.watch import address_of
from .._torch_resident.weights import Weight, lock, weight_for
from .lowering import Step, Value
from .program_writer import write_program

# For how many sets of weights, such as those of a model's identical layers, it stays encoded.
_MOST_BINDINGS = 256


@dataclasses.dataclass
class Body:
    """What a call computes. Its arguments are `inputs`, then a size for each of `symbols`."""

    steps: list[Step]
    outputs: list[Value]
    inputs: list[Value]
    weights: list[Value]
    # For a symbol that is the size of an input: which input, and which axis.
    axes: dict[Any, tuple[int, int]]
    symbols: list[Any]

    @property
    def differentiates(self) -> bool:
        return any(x.requires_grad for x in self.outputs)


@dataclasses.dataclass(eq=False)
class _Binding:
    """The program for one set of weights."""

    client: Client
    weights: list[Weight]
    # Places among those: of the ones that travel with each run, those that do only while they
    # change, those that must be compared with their copies, and resident ones that get gradients.
    travelling: list[int]
    settling: list[int]
    compared: list[int]
    trained: list[int]
    # By the kinds of the arguments that host functions give.
    programs: dict[Hashable, BoundProgram]
    handles: list[Any]

    def is_current(self, tensors: Sequence[Any]) -> bool:
        """Given that the tensors have the addresses that it was made for."""
        settled = [self.weights[i].has_settled(tensors[i]) for i in self.settling]
        return not any(settled) and all(
            (watch := self.weights[i].watch) and watch.holds(tensors[i]) for i in self.compared
        )


class ServerCall:
    def __init__(self, body: Body, client: Callable[[], Client]) -> None:
        self._body = body
        self._client = client
        self._differentiates = body.differentiates
        self._from_host = [i for i, x in enumerate(body.inputs) if x.is_from_host]
        # By steadiness, and the addresses of the weights. A resident one moves when it is written.
        self._bindings: dict[tuple[int, ...], _Binding] = {}
        self._latest: list[Weight | None] = [None] * len(body.weights)

    def __call__(self, arguments: list[Any], numbers: list[int], weights: list[Any]) -> list[Any]:
        if torch.is_grad_enabled() != self._differentiates:
            # The graph's own modes are in the steps.
            with torch.set_grad_enabled(self._differentiates):
                return self(arguments, numbers, weights)
        if numbers:
            arguments = arguments + [torch.empty(max(n, 0), max(-n, 0), 0) for n in numbers]
        steady = self._differentiates and _may_be_repeated()
        binding = self._bindings.get((steady, *map(address_of, weights)))
        if (
            binding is None
            or binding.client is not self._client()
            or not binding.is_current(weights)
        ):
            with lock:
                binding = self._bind(weights, steady)
        try:
            return self._run(binding, arguments, weights)
        except LostHandle:
            # The server has restarted.
            with lock:
                for weight in binding.weights:
                    weight.drop()
                binding = self._bind(weights, steady)
            return self._run(binding, arguments, weights)

    def forget(self, weight: Weight) -> None:
        for addresses, binding in list(self._bindings.items()):
            if weight in binding.weights:
                self._bindings.pop(addresses, None)

    def _bind(self, tensors: list[Any], steady: bool) -> _Binding:
        """If it is `steady`, earlier calls have no say: trained weights travel, and no others."""
        client = self._client()
        weights = [weight_for(client, x, old) for x, old in zip(tensors, self._latest, strict=True)]
        handles: list[Any] = [None] * len(weights)
        for i, tensor in enumerate(tensors):
            if steady and tensor.requires_grad:
                weights[i].drop_if_stale(tensor)
            else:
                handles[i] = weights[i].refresh(tensor, at_once=steady)
        settling = [] if steady else [i for i, handle in enumerate(handles) if handle is None]
        self._latest = list(weights)
        # Two parameters that share their memory each need a gradient of their own.
        trained: dict[Any, int] = {}
        for i, x in enumerate(self._body.weights):
            if x.requires_grad and self._differentiates and handles[i] is not None:
                handles[i] = handles[i] if trained.setdefault(handles[i], i) == i else None
        binding = _Binding(
            client,
            weights,
            travelling=[i for i, handle in enumerate(handles) if handle is None],
            settling=settling,
            compared=[
                i
                for i, x in enumerate(weights)
                if handles[i] is not None and not (x.watch and x.watch.is_free)
            ],
            trained=list(trained.values()),
            programs={},
            handles=handles,
        )
        for other in list(self._bindings.values()):
            if other.client is client and other.handles == handles:
                binding.programs = other.programs
        for weight in weights:
            weight.users.add(self)
        if len(self._bindings) >= _MOST_BINDINGS:
            self._bindings.pop(next(iter(self._bindings)), None)
        # Becoming resident may have moved them, and so may another thread's write since then.
        addresses = [
            weight.watch.address if weight.watch else address_of(x)
            for weight, x in zip(weights, tensors, strict=True)
        ]
        self._bindings[(steady, *addresses)] = binding
        return binding

    def _run(self, binding: _Binding, arguments: list[Any], weights: list[Any]) -> list[Any]:
        if binding.travelling:
            arguments = arguments + [weights[i] for i in binding.travelling]
        kinds = tuple([_kind_of(arguments[i]) for i in self._from_host])
        if (program := binding.programs.get(kinds)) is None:
            program = binding.programs[kinds] = self._encode(binding, arguments)
        results: list[Any] = program(arguments, [weights[i] for i in binding.trained])
        return results

    def _encode(self, binding: _Binding, arguments: list[Any]) -> BoundProgram:
        body, program = self._body, binding.client.program()
        names = [f"input {i}" for i in range(len(arguments))]
        nodes = [program.input(name) for name in names]
        given: dict[Value, Any] = dict(zip(body.inputs, nodes, strict=False))
        carriers = dict(zip(body.symbols, nodes[len(body.inputs) :], strict=False))
        travelling = iter(nodes[len(body.inputs) + len(body.symbols) :])
        for value, handle in zip(body.weights, binding.handles, strict=True):
            given[value] = next(travelling) if handle is None else handle

        def size_of(symbol: Any) -> Any:
            if symbol in carriers:
                return program.size(carriers[symbol], 0) - program.size(carriers[symbol], 1)
            place, axis = body.axes[symbol]
            return program.size(nodes[place], axis)

        return program._bind(
            write_program(program, body.steps, body.outputs, given, size_of),
            dict(zip(names, arguments, strict=True)),
            [binding.handles[i] for i in binding.trained],
        )


def _may_be_repeated() -> bool:
    """Whether a checkpoint may repeat the call, which must then save the same tensors in order."""
    return torch._C._autograd._top_saved_tensors_default_hooks(False) is not None


def _kind_of(x: Any) -> Hashable:
    return type(x), x.dtype, len(x.shape), getattr(x, "layout", None)
