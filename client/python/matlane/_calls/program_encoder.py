"""Serialises a program's steps, once for all the runs whose arguments are of the same kinds.

What is the same in every run goes in the steps, which the server keeps. Handles, the run's
arguments and large constants are the request's `inputs`.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping
from typing import Any

from .._arrays.dense import FLOATS
from .._arrays.dtypes import StepResult, dtype_of
from .._errors import InvalidArgument, Unimplemented
from .._schema import CALL_FIELDS, DTYPES
from .._transport import wire
from .._transport.handle import Handle
from .._transport.request import PreparedProgram
from .._transport.wire import Inline
from . import call as calls
from . import results
from .binding import Argument, argument_for
from .call import Call
from .encoded_program import EncodedProgram, handle_name
from .expression import Expression
from .lowering import Lowering
from .node import Node
from .size_encoder import SizeEncoder

# A constant is repeated in each step that reads it. It goes there if the copies take no more than
# this together, or if it is tiny.
_SMALL_BYTES = 64 << 10
_TINY_BYTES = 64


class Encoder:
    """Encodes a program once. Only a run's arguments tell the dtypes of all its steps."""

    def __init__(self, steps: dict[int, Call], arguments: Mapping[str, Any], room: int) -> None:
        """`room` is the most that constants may add to the steps, in bytes."""
        self._steps = steps
        self._arguments = arguments
        self._room = room
        operands = [x for step in steps.values() for x in step.operands.values()]
        self._uses = Counter(map(id, operands))
        # The operands that lowering makes up, which must outlive the use of their ids.
        self._made_up: list[Any] = []
        self._handles = list(dict.fromkeys(x for x in operands if isinstance(x, Handle)))
        self._inputs: list[Argument | Inline] = []
        # Each input's index.
        self._places: dict[Hashable, int] = {x: i for i, x in enumerate(self._handles)}
        self._first_names: dict[int, str] = {}
        # The steps as they are sent, and the results of each of the program's.
        self._sent: wire.Pieces = []
        self._count = 0
        self._sizes = SizeEncoder()
        # For each of those, the steps, arguments and handles that its gradient flows to.
        self._flows: list[list[int | str]] = []
        # The first form in which each argument travels.
        self._forms: dict[str, Argument] = {}
        self._results: dict[int, list[StepResult]] = {}
        self._torch = False

    def encode(self, outputs: list[Node]) -> EncodedProgram:
        for number, step in self._steps.items():
            try:
                self._results[number] = self._add(step)
            except (InvalidArgument, Unimplemented) as error:
                label = step.options.get("name") or step.rpc
                raise type(error)(f"step {self._count} ({label}): {error}") from None
        for node in outputs:
            self._sent += wire.nest("RunProgramRequest", "outputs", _reference(self._given(node)))
        self._sent.append(self._sizes.encode(self._locate))
        prepared = PreparedProgram(b"".join(self._sent), self._handles)
        reaches = self._reaches([self._given(node) for node in outputs])
        return EncodedProgram(prepared, self._inputs, self._torch, reaches, len(outputs))

    def _reaches(self, outputs: list[StepResult]) -> dict[str, int]:
        bits: dict[int | str, int] = defaultdict(int)
        for i, y in enumerate(outputs):
            bits[y.step] |= (y.dtype in FLOATS) << i
        for step in reversed(range(self._count)):
            if own := bits.pop(step, 0):
                for source in self._flows[step]:
                    bits[source] |= own
        return {str(name): own for name, own in bits.items()}

    def _locate(self, name: str, axis: int) -> tuple[int, int]:
        """Where an argument's axis is among the request's inputs."""
        given = self._given(Node(None, name))
        self._torch |= calls.from_torch(given)
        name = self._first_name(name)
        argument = self._forms.setdefault(name, Argument(name))
        self._input(argument, argument)
        if argument.transposed:
            rank = given.ndim
            axis = {-1: -2, -2: -1, rank - 1: -2, rank - 2: -1}.get(axis, axis)
        return self._places[argument], axis

    def _first_name(self, name: str) -> str:
        """Of those under which the same array was passed."""
        given = self._arguments[name]
        return name if isinstance(given, Handle) else self._first_names.setdefault(id(given), name)

    def _given(self, x: Any) -> Any:
        if not isinstance(x, Node):
            return x
        if isinstance(x._source, int):
            return self._results[x._source][x._result]
        if x._source not in self._arguments:
            raise InvalidArgument(f"the input {x._source!r} is missing")
        return self._arguments[x._source]

    def _add(self, step: Call) -> list[StepResult]:
        if isinstance(step, Expression):
            return [_InProgram(self).lower(step)]
        operands = {name: self._given(x) for name, x in step.operands.items()}
        given = Call(step.rpc, operands, step.parameters, step.options)
        call, conversions = calls.prepare(given)
        for name, target in conversions.items():
            parameters = {"dtype": DTYPES.numbers[target]}
            conversion = Call("Convert", {"x": step.operands[name]}, parameters, step.options)
            (call.operands[name],) = self._add(conversion)
        lightened, fields = calls.lighten(call)
        request = f"{step.rpc}Request"
        self._sizes.take_out(self._count, fields)
        pieces = [wire.serialize(request, {**fields, "options": step.options})]
        flows: list[int | str] = []
        for name, x in lightened.items():
            source = step.operands[name]
            if isinstance(x, StepResult):
                operand = _reference(x)
                flows += [x.step] * (x.dtype in FLOATS)
            elif isinstance(source, Node):
                operand = self._argument(str(source._source), call, name, x)
                flows.append(self._first_name(str(source._source)))
            else:
                operand = self._constant(source, x, altered=x is not call.operands[name])
                flows += [handle_name(self._places[x])] if isinstance(x, Handle) else []
            self._torch |= calls.from_torch(operands[name])
            pieces += wire.nest(request, name, operand)
        pieces = wire.nest("OperatorCall", CALL_FIELDS[step.rpc], pieces)
        self._sent += wire.nest("RunProgramRequest", "steps", pieces)
        self._count += 1
        self._flows.append([] if results.stops_gradient(call) else flows)
        torch = calls.wants_torch(given)
        return [
            StepResult(
                self._count - 1,
                i,
                results.dtype(call, result),
                results.form(call, result),
                results.rank(call, result),
                torch,
            )
            for i, result in enumerate(step.results())
        ]

    def _argument(self, name: str, call: Call, operand: str, lightened: Any) -> wire.Pieces:
        """Refers to an argument, which travels once however many steps use it in the same form."""
        given, name = self._arguments[name], self._first_name(name)
        argument = argument_for(name, given, calls.as_tensor(name, given), call, operand, lightened)
        self._forms.setdefault(name, argument)
        return self._input(argument, argument)

    def _constant(self, source: Any, x: Any, altered: bool) -> wire.Pieces:
        if isinstance(x, Handle):
            return [wire.serialize("Operand", {"input": self._places[x]})]
        inline, key = wire.to_inline(x), (id(source), dtype_of(x), altered)
        small = inline.nbytes <= max(_SMALL_BYTES // self._uses[id(source)], _TINY_BYTES)
        if small and inline.size <= self._room:
            self._room -= inline.size
            return wire.encode(inline)
        return self._input(key, inline)

    def _input(self, key: Hashable, x: Argument | Inline) -> wire.Pieces:
        if key not in self._places:
            self._places[key] = len(self._places)
            self._inputs.append(x)
        return [wire.serialize("Operand", {"input": self._places[key]})]


class _InProgram(Lowering):
    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder

    def _given(self, x: Any) -> Any:
        return self._encoder._given(x)

    def _one(self, call: Call, requires_grad: bool = False) -> StepResult:
        for x in call.operands.values():
            if id(x) not in self._encoder._uses:
                self._encoder._uses[id(x)] = 1
                self._encoder._made_up.append(x)
        return self._encoder._add(call)[0]


def _reference(x: StepResult) -> wire.Pieces:
    return [wire.serialize("Operand", {"step_result": {"step": x.step, "result": x.result}})]
