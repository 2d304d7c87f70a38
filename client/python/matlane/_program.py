"""Several operators that run as one call."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar

from . import _arrays as arrays
from . import _calls as calls
from . import _wire as wire
from ._calls import Call, CallOptions, StepResult
from ._errors import InvalidArgument, Unimplemented
from ._operators import Operators
from ._schema import CALL_FIELDS
from ._session import Request

Result = TypeVar("Result")


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Node:
    """A tensor inside a Program: one of its inputs, or a step's result."""

    _program: object
    # An input's name, or a step's number.
    _source: str | int
    _result: int = 0

    def __repr__(self) -> str:
        return f"Node({'input' if isinstance(self._source, str) else 'step'} {self._source!r})"

    def __array__(self, *arguments: object, **keywords: object) -> Any:
        raise TypeError("it is a Node, which only its own program's operators take")


class Program(Operators[Node, tuple[Node, ...]], Generic[Result]):
    """Records operators, and runs them in one call as often as wanted. From `Client.program`.

    An operand may be a Node, a Handle, or any tensor; the last travels with each run. Of the call
    options a step takes only `name`, which labels its errors.
    """

    def __init__(self, send: Callable[[Request, bool], Result]) -> None:
        self._send = send
        self._steps: list[Call] = []
        self._inputs: dict[str, Node] = {}

    def input(self, name: str) -> Node:
        """A tensor that each `run` supplies as the keyword argument `name`."""
        if name == "outputs" or name in CallOptions.__optional_keys__:
            raise InvalidArgument(f"an input cannot be named {name!r}, which is an option of run()")
        return self._inputs.setdefault(name, Node(self, name))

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
        for name, x in call.operands.items():
            if isinstance(x, Node):
                self._check(name, x)
        self._steps.append(call)
        return Node(self, len(self._steps) - 1)

    def _many(self, call: Call) -> tuple[Node, ...]:
        step = self._one(call)._source
        count = 2 if call.rpc == "SparseMatmulGrad" and "c" not in call.operands else 3
        return tuple(Node(self, step, result) for result in range(count))


def _reference(x: StepResult) -> dict[str, Any]:
    return {"step_result": {"step": x.step, "result": x.result}}


class _Run:
    """Builds one run's request. Only now are the inputs known, and so the dtypes of all steps."""

    def __init__(self, arguments: dict[str, Any]) -> None:
        self._arguments = arguments
        self._results: dict[int, StepResult] = {}
        self._inputs: list[Any] = []
        self._places: dict[object, int] = {}
        self._torch = False

    def request(self, steps: dict[int, Call], outputs: list[Node], options: CallOptions) -> Request:
        pieces = []
        for number, step in steps.items():
            try:
                serialized = self._step(number, step)
            except (InvalidArgument, Unimplemented) as error:
                label = step.options.get("name") or step.rpc
                raise type(error)(f"step {len(self._results)} ({label}): {error}") from None
            request = wire.nest("OperatorCall", CALL_FIELDS[step.rpc], [serialized])
            pieces += wire.nest("RunProgramRequest", "steps", request)
        for node in outputs:
            output = wire.serialize("Operand", _reference(self._given(node)))
            pieces += wire.nest("RunProgramRequest", "outputs", [output])
        inputs = [("inputs", x) for x in self._inputs]
        return calls.new_request("RunProgram", b"".join(pieces), inputs, options, self._torch)

    def _given(self, x: Any) -> Any:
        if not isinstance(x, Node):
            return x
        if isinstance(x._source, int):
            return dataclasses.replace(self._results[x._source], result=x._result)
        if x._source not in self._arguments:
            raise InvalidArgument(f"the input {x._source!r} is missing")
        return self._arguments[x._source]

    def _step(self, number: int, step: Call) -> bytes:
        given = {name: self._given(x) for name, x in step.operands.items()}
        call, dtype = calls.prepare(dataclasses.replace(step, operands=given))
        for name, x in call.operands.items():
            arrays.refuse_gradient(name, calls.elements_of(x), "a program")
        operands, fields = calls.lighten(call)
        for name, x in operands.items():
            altered = x is not call.operands[name]
            fields[name] = self._operand(given[name], x, altered)
        serialized = wire.serialize(f"{step.rpc}Request", {**fields, "options": step.options})
        self._results[number] = StepResult(len(self._results), 0, dtype)
        return serialized

    def _operand(self, given: Any, x: Any, altered: bool) -> dict[str, Any]:
        """Refers to `x`, which travels once however many steps use it in the same form."""
        if isinstance(x, StepResult):
            return _reference(x)
        self._torch |= calls.from_torch(given)
        place = self._places.setdefault((id(given), calls.dtype_of(x), altered), len(self._inputs))
        if place == len(self._inputs):
            self._inputs.append(x)
        return {"input": place}
