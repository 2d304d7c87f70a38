"""Several operators that run as one call."""

from __future__ import annotations

import dataclasses
import operator
import os
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from .._arrays import dense as arrays
from .._arrays.dtypes import Untyped, is_untyped
from .._errors import InvalidArgument, Unimplemented
from .._spelling import suggestion, suggests_keywords
from .._torch_modes.compiler import never_compiled
from .._transport import wire
from .._transport.handle import Handle
from .._transport.request import Request
from . import call as calls
from .binding import circumstances
from .bound_program import BoundProgram, encode_for_kinds
from .cache import LruCache
from .call import Call, CallOptions
from .encoded_program import EncodedProgram
from .expression import Expression, is_number
from .gradients import Run
from .node import Identity, Node
from .operators import Operators
from .parameters import Parameters
from .program_encoder import Encoder
from .saving import Saving, Seen, seen
from .size import Size, sizes_in

Result = TypeVar("Result")


# The sets of outputs, and of kinds of arguments, for which a program stays encoded.
_CACHE_ENTRIES = 32
# The constants inside steps take at most this, and at most a quarter of a message.
_CONSTANT_BYTES = 4 << 20


class _Needed(NamedTuple):
    """What leads to some outputs. Steps are only ever appended, so it never changes."""

    steps: dict[int, Call]
    inputs: list[str]


class Program(Operators[Node, tuple[Node, ...]], Generic[Result]):
    """Records operators, and runs them in one call as often as wanted. From `Client.program`.

    An operand may be a Node, a Handle, or any tensor. The last is copied as its step is added,
    unless it requires a gradient: a parameter is read at each run, and `backward()` reaches it.
    Of the call options a step takes only `name`, which labels its errors.

    The server keeps the steps, so later runs send only their arguments, the handles' tokens and
    any large tensors among the operands.
    """

    def __init__(
        self,
        send: Callable[[Request, bool], Result],
        record: Callable[[Run], Result],
        request_limit: Callable[[], int],
        save: Callable[[Saving], Result],
    ) -> None:
        """`record` takes the place of `send` for a run through which gradients flow."""
        self._send = send
        self._record = record
        self._request_limit = request_limit
        self._save = save
        self._identity = Identity()
        self._identity.programs.add(self)
        self._steps: list[Call] = []
        self._inputs: dict[str, Node] = {}
        # What each input was in its latest run.
        self._latest: dict[str, Seen] = {}
        self._parameters = Parameters()
        # The latest copy of each operand, by the id of what was passed.
        self._copies: dict[int, Any] = {}
        self._needs: LruCache[_Needed] = LruCache(_CACHE_ENTRIES)
        self._encodings: LruCache[EncodedProgram] = LruCache(_CACHE_ENTRIES)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._identity.programs.add(self)

    def input(self, name: str) -> Node:
        """A tensor that each `run` supplies as the keyword argument `name`."""
        if name == "outputs" or name in CallOptions.__optional_keys__:
            raise InvalidArgument(f"an input cannot be named {name!r}, which is an option of run()")
        return self._inputs.setdefault(name, Node(self._identity, name))

    def size(self, x: Node, axis: int) -> Size:
        """The length of an input along an axis, which steps take in place of an integer."""
        self._check("x", x)
        if not isinstance(name := x._source, str):
            raise InvalidArgument(f"size() takes one of the program's inputs, but x is {x}")
        return Size(self._identity, "dimension", name, operator.index(axis), frozenset([name]))

    @never_compiled
    def run(self, /, *, outputs: Node | Iterable[Node], **arguments: Any) -> Result:
        """Gives a list with each of `outputs`, or just the tensor if that is a single Node.

        The other arguments are the inputs by name, and the call options. Here `keep` may also list
        the outputs to leave on the server.
        """
        options: Any = {
            name: arguments.pop(name) for name in CallOptions.__optional_keys__ & arguments.keys()
        }
        self._check_inputs(arguments, calls.OPTIONS)
        single = isinstance(outputs, Node)
        nodes: list[Any] = [outputs] if isinstance(outputs, arrays.NotAnArray) else list(outputs)
        self._check_outputs(nodes)
        kept = _kept_outputs(options, nodes)
        encoded, tensors, operands = self._encode(nodes, arguments | self._parameters.tensors)
        wanted = []
        if encoded.torch:
            reaches = encoded.reaches
            wanted = [name for name, x in tensors.items() if name in reaches and _needs_gradient(x)]
            self._parameters.check(tensors, wanted)
        if wanted:
            result = self._record(Run(encoded, tensors, wanted, options, kept, single))
        else:
            result = self._send(encoded.request(operands, options, kept), single)
        for name in arguments.keys() & tensors.keys():
            self._latest[name] = seen(arguments[name], tensors[name])
        return result

    @never_compiled
    @suggests_keywords
    def save(
        self,
        path: str | os.PathLike[str],
        *,
        outputs: Mapping[str, Node],
        inputs: Mapping[str, Any] | None = None,
        output_specs: Mapping[str, Any] | None = None,
    ) -> Result:
        """Writes the steps and their weights as a .safetensors file, for a server's --preload.

        outputs: the results, under the names that callers will see.
        inputs: an example tensor or a TensorSpec for any of the inputs. The others are taken to be
            as in the latest run, or else get a dtype from the steps that read them.
        output_specs: a TensorSpec for any of the outputs. The others' come from a few trial runs.
        """
        if not (isinstance(outputs, Mapping) and outputs):
            raise InvalidArgument("outputs must be a dict from names to nodes, with at least one")
        for name, given in ("inputs", inputs), ("output_specs", output_specs):
            if not isinstance(given, Mapping | None):
                raise InvalidArgument(f"{name} must be a dict, by name")
        self._check_outputs(nodes := list(outputs.values()))
        self._check_inputs(inputs or {})
        needed = self._needed(nodes)
        self._parameters.check(needed.inputs, [])
        return self._save(
            Saving(
                path=Path(path),
                steps=needed.steps,
                outputs=dict(outputs),
                input_names=[name for name in self._inputs if name in needed.inputs],
                parameters=dict(self._parameters.tensors),
                latest=self._latest,
                inputs=inputs or {},
                output_specs=output_specs or {},
            )
        )

    def _bind(
        self,
        outputs: list[Node],
        example_arguments: Mapping[str, Any],
        parameters: Sequence[Handle] = (),
    ) -> BoundProgram:
        """For the integrations with PyTorch, and a blocking client's programs.

        `parameters` are handles among the steps' operands that are to get gradients.
        """
        self._check_outputs(outputs)
        steps = self._needed(outputs).steps
        encoded = encode_for_kinds(steps, outputs, example_arguments, self._room())
        return BoundProgram(self._send, self._record, encoded, list(example_arguments), parameters)

    def _room(self) -> int:
        return min(self._request_limit() // 4, _CONSTANT_BYTES)

    def _encode(
        self, outputs: list[Node], arguments: dict[str, Any]
    ) -> tuple[EncodedProgram, dict[str, Any], list[tuple[str, Any]]]:
        """Also gives the arguments that the outputs need, as tensors and as they travel."""
        results = tuple([(node._source, node._result) for node in outputs])
        needed = self._needs.get(results) or self._needs.add(results, self._needed(outputs))
        room = self._room()
        try:
            tensors = {name: calls.as_tensor(name, arguments[name]) for name in needed.inputs}
            key = results, room, circumstances(arguments, tensors), _repeats(arguments, tensors)
            encoded = self._encodings.get(key)
            operands = encoded.operands(tensors) if encoded else []
        except (KeyError, InvalidArgument, Unimplemented):
            # The encoder meets the same fault, and says at which step.
            Encoder(needed.steps, arguments, room).encode(outputs)
            raise
        if encoded is None:
            encoded = Encoder(needed.steps, arguments, room).encode(outputs)
            encoded = self._encodings.add(key, encoded)
            operands = encoded.operands(tensors)
        return encoded, tensors, operands

    def _check(self, name: str, node: object) -> None:
        if not isinstance(node, Node) or node._program is not self._identity:
            raise InvalidArgument(f"{name} must come from this program")

    def _check_inputs(self, given: Mapping[str, Any], other_names: Iterable[str] = ()) -> None:
        if unknown := given.keys() - self._inputs.keys():
            hint = suggestion(min(unknown), [*self._inputs, *other_names])
            raise InvalidArgument(f"the program has no input named {min(unknown)!r}{hint}")

    def _check_outputs(self, outputs: list[Node]) -> None:
        for node in outputs:
            self._check("outputs", node)
            if isinstance(node._source, str):
                raise InvalidArgument(f"an output must be a step's result, but is {node}")

    def _needed(self, outputs: list[Node]) -> _Needed:
        needed = {node._source for node in outputs}
        for number in reversed(range(len(self._steps))):
            if number in needed:
                operands = self._steps[number].operands.values()
                needed.update(x._source for x in operands if isinstance(x, Node))
                for *_, size in sizes_in(self._steps[number].parameters):
                    needed |= size._inputs
        steps = {number: step for number, step in enumerate(self._steps) if number in needed}
        return _Needed(steps, sorted(name for name in needed if isinstance(name, str)))

    def _one(self, call: Call, requires_grad: bool = False) -> Node:
        if requires_grad:
            raise Unimplemented("a step cannot make a leaf: give it values that require a gradient")
        if others := call.options.keys() - {"name"}:
            raise InvalidArgument(f"{min(others)} is an option of run(), not of a step")
        for name, _, size in sizes_in(call.parameters):
            if size._program is not self._identity:
                raise InvalidArgument(f"{name} has a size of another program")
        for name in call.signature.learnable:
            arrays.refuse_gradient(name, call.operands.get(name), "a parameter of a program's step")
        operands = {name: self._capture(name, x) for name, x in call.operands.items()}
        self._steps.append(dataclasses.replace(call, operands=operands))
        return Node(self._identity, len(self._steps) - 1)

    def _express(self, expression: Expression) -> Node:
        """Adds a Node's operator, whose steps depend on whether a run's operands are sparse."""
        operands = {
            name: x if is_number(x) else self._capture(name, x)
            for name, x in expression.operands.items()
        }
        self._steps.append(dataclasses.replace(expression, operands=operands))
        return Node(self._identity, len(self._steps) - 1)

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
        if getattr(calls.elements_of(x), "requires_grad", False):
            return Node(self._identity, self._parameters.add(given))
        earlier = self._copies.get(id(given))
        if earlier is None or not _same(earlier, x):
            self._copies[id(given)] = calls.snapshot(x)
        return self._copies[id(given)]

    def _many(self, call: Call) -> tuple[Node, ...]:
        step = self._one(call)._source
        return tuple(Node(self._identity, step, result) for result in range(len(call.results())))


def _kept_outputs(options: dict[str, Any], outputs: list[Node]) -> list[int]:
    """Takes a `keep` that names outputs out of the options, and gives their places."""
    keep = options.get("keep")
    if not isinstance(keep, Node | list | tuple | set):
        return []
    del options["keep"]
    kept = {keep} if isinstance(keep, Node) else set(keep)
    if strangers := kept - set(outputs):
        raise InvalidArgument(f"keep has {strangers.pop()!r}, which is not among the outputs")
    return [i for i, node in enumerate(outputs) if node in kept]


def _repeats(arguments: dict[str, Any], names: Iterable[str]) -> Hashable:
    """Each argument's first name. An array that is passed under several names travels once."""
    first_names: dict[int, str] = {}
    return tuple(
        [
            name if type(x := arguments[name]) is Handle else first_names.setdefault(id(x), name)
            for name in names
        ]
    )


def _needs_gradient(x: Any) -> bool:
    return arrays.needs_gradient(calls.elements_of(x))


def _same(a: Any, b: Any) -> bool:
    return calls.from_torch(a) == calls.from_torch(b) and wire.to_inline(a).equals(
        wire.to_inline(b)
    )
