"""Several operators that run as one call."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar

from .. import _operator_tables as tables
from .._arrays import dense as arrays
from .._arrays.dtypes import StepResult, Untyped, dtype_of, is_untyped
from .._errors import InvalidArgument, Unimplemented
from .._schema import CALL_FIELDS, DTYPES
from .._torch_modes.compiler import never_compiled
from .._transport import wire
from .._transport.session import Request
from . import call as calls
from .call import Call, CallOptions
from .operators import Operators

Result = TypeVar("Result")


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Node(arrays.NotAnArray):
    """A tensor inside a Program: one of its inputs, or a step's result."""

    _ADVICE = "only its own program's operators take it"

    _program: object
    # An input's name, or a step's number.
    _source: str | int
    _result: int = 0

    def __repr__(self) -> str:
        return f"Node({'input' if isinstance(self._source, str) else 'step'} {self._source!r})"


class Program(Operators[Node, tuple[Node, ...]], Generic[Result]):
    """Records operators, and runs them in one call as often as wanted. From `Client.program`.

    An operand may be a Node, a Handle, or any tensor. The last is copied as its step is added,
    and travels with each run. Of the call options a step takes only `name`, which labels its
    errors.
    """

    def __init__(self, send: Callable[[Request, bool], Result]) -> None:
        self._send = send
        self._steps: list[Call] = []
        self._inputs: dict[str, Node] = {}
        # The latest copy of each operand, by the id of what was passed.
        self._copies: dict[int, Any] = {}

    def input(self, name: str) -> Node:
        """A tensor that each `run` supplies as the keyword argument `name`."""
        if name == "outputs" or name in CallOptions.__optional_keys__:
            raise InvalidArgument(f"an input cannot be named {name!r}, which is an option of run()")
        return self._inputs.setdefault(name, Node(self, name))

    @never_compiled
    def run(self, /, *, outputs: Node | Iterable[Node], **arguments: Any) -> Result:
        """Gives a list with each of `outputs`, or just the tensor if that is a single Node.

        The other arguments are the inputs by name, and the call options.
        """
        options: Any = {
            name: arguments.pop(name) for name in CallOptions.__optional_keys__ & arguments.keys()
        }
        if unknown := arguments.keys() - self._inputs.keys():
            raise InvalidArgument(f"the program has no input named {min(unknown)!r}")
        wanted = [outputs] if isinstance(outputs, Node) else list(outputs)
        for node in wanted:
            self._check("outputs", node)
            if isinstance(node._source, str):
                raise InvalidArgument(f"an output must be a step's result, but is {node}")
        request = _Run(arguments).request(self._needed(wanted), wanted, options)
        return self._send(request, isinstance(outputs, Node))

    def _check(self, name: str, node: object) -> None:
        if not isinstance(node, Node) or node._program is not self:
            raise InvalidArgument(f"{name} must come from this program")

    def _needed(self, outputs: list[Node]) -> dict[int, Call]:
        """The steps that lead to `outputs`, in order."""
        needed = {node._source for node in outputs}
        for number in reversed(range(len(self._steps))):
            if number in needed:
                operands = self._steps[number].operands.values()
                needed.update(x._source for x in operands if isinstance(x, Node))
        return {number: step for number, step in enumerate(self._steps) if number in needed}

    def _one(self, call: Call, requires_grad: bool = False) -> Node:
        if requires_grad:
            raise Unimplemented("requires_grad is set, but no gradient flows through a program")
        calls.check_options(call.options)
        if others := call.options.keys() - {"name"}:
            raise InvalidArgument(f"{min(others)} is an option of run(), not of a step")
        operands = {name: self._capture(name, x) for name, x in call.operands.items()}
        self._steps.append(dataclasses.replace(call, operands=operands))
        return Node(self, len(self._steps) - 1)

    def _capture(self, name: str, given: Any) -> Any:
        """An operand as it is now. Steps that are passed it unchanged share one copy."""
        if isinstance(given, Node):
            self._check(name, given)
            return given
        x = calls.as_tensor(name, given)
        if calls.is_remote(x):
            return x
        if is_untyped(given):
            return Untyped(x)
        earlier = self._copies.get(id(given))
        if earlier is None or not _same(earlier, x):
            self._copies[id(given)] = _constant(x)
        return self._copies[id(given)]

    def _many(self, call: Call) -> tuple[Node, ...]:
        step = self._one(call)._source
        return tuple(
            Node(self, step, result)
            for result in range(tables.result_count(call.rpc, call.operands))
        )


def _constant(x: Any) -> Any:
    """A copy that requires a gradient if `x` does, so that `run` can refuse it."""
    copy = calls.snapshot(x)
    if _requires_grad(x):
        calls.elements_of(copy).detach_().requires_grad_()
    return copy


def _requires_grad(x: Any) -> bool:
    return bool(getattr(calls.elements_of(x), "requires_grad", False))


def _same(a: Any, b: Any) -> bool:
    alike = all(trait(a) == trait(b) for trait in (calls.from_torch, _requires_grad))
    return alike and wire.to_inline(a).equals(wire.to_inline(b))


def _reference(x: StepResult) -> dict[str, Any]:
    return {"step_result": {"step": x.step, "result": x.result}}


class _Run:
    """Builds one run's request. Only now are the inputs known, and so the dtypes of all steps."""

    def __init__(self, arguments: dict[str, Any]) -> None:
        self._arguments = arguments
        # The steps as they are sent, and the results of each of the program's.
        self._sent: wire.Pieces = []
        self._count = 0
        self._results: dict[int, list[StepResult]] = {}
        self._inputs: list[Any] = []
        self._places: dict[object, int] = {}
        self._torch = False

    def request(self, steps: dict[int, Call], outputs: list[Node], options: CallOptions) -> Request:
        for number, step in steps.items():
            try:
                operands = {name: self._given(x) for name, x in step.operands.items()}
                self._results[number] = self._add(dataclasses.replace(step, operands=operands))
            except (InvalidArgument, Unimplemented) as error:
                label = step.options.get("name") or step.rpc
                raise type(error)(f"step {self._count} ({label}): {error}") from None
        for node in outputs:
            output = wire.serialize("Operand", _reference(self._given(node)))
            self._sent += wire.nest("RunProgramRequest", "outputs", [output])
        inputs = [("inputs", x) for x in self._inputs]
        return calls.new_request("RunProgram", b"".join(self._sent), inputs, options, self._torch)

    def _given(self, x: Any) -> Any:
        if not isinstance(x, Node):
            return x
        if isinstance(x._source, int):
            return self._results[x._source][x._result]
        if x._source not in self._arguments:
            raise InvalidArgument(f"the input {x._source!r} is missing")
        return self._arguments[x._source]

    def _add(self, step: Call) -> list[StepResult]:
        call, dtype, conversions = calls.prepare(step)
        for name, target in conversions.items():
            parameters = {"dtype": DTYPES.numbers[target]}
            conversion = Call("Convert", {"x": step.operands[name]}, parameters, step.options)
            (call.operands[name],) = self._add(conversion)
        for name, x in call.operands.items():
            arrays.refuse_gradient(name, calls.elements_of(x), "a program")
        operands, fields = calls.lighten(call)
        for name, x in operands.items():
            altered = x is not call.operands[name]
            fields[name] = self._operand(step.operands[name], x, altered)
        serialized = wire.serialize(f"{step.rpc}Request", {**fields, "options": step.options})
        request = wire.nest("OperatorCall", CALL_FIELDS[step.rpc], [serialized])
        self._sent += wire.nest("RunProgramRequest", "steps", request)
        self._count += 1
        return [
            StepResult(
                self._count - 1, i, dtype, calls.result_form(call, i), calls.wants_torch(step)
            )
            for i in range(tables.result_count(step.rpc, step.operands))
        ]

    def _operand(self, given: Any, x: Any, altered: bool) -> dict[str, Any]:
        """Refers to `x`, which travels once however many steps use it in the same form."""
        if isinstance(x, StepResult):
            return _reference(x)
        self._torch |= calls.from_torch(given)
        place = self._places.setdefault((id(given), dtype_of(x), altered), len(self._inputs))
        if place == len(self._inputs):
            self._inputs.append(x)
        return {"input": place}
