"""A call that is ready to be sent to any replica, as often as need be."""

import dataclasses
import functools
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

from .._errors import Error, FailedPrecondition, InvalidArgument
from . import wire
from .deadline import Deadline
from .handle import Handle, identify
from .leases import Lease, Place
from .message import Message, Reply
from .replica import Replica
from .wire import Inline

# What a server without prepared programs makes of a request that has only a program's name.
_NO_STEPS = "the program has no outputs"
_PATTERN_KNOWN = wire.serialize("Operand", {"pattern_known": True})


def encode_handle(handle: Handle) -> bytes:
    """As an Operand."""
    place = handle._lease.place if handle._lease else None
    if (encoded := handle._encoded) is None or encoded[0] is not place:
        encoded = handle._encoded = place, wire.serialize("Operand", {"resident": identify(handle)})
    return encoded[1]


class _EncodedHandles(NamedTuple):
    places: list[Place]
    replicas: set[Replica]
    inputs: bytes


class PreparedProgram:
    """What all the runs of a program share. Threads may share it too.

    `steps` is a serialised RunProgramRequest with steps and outputs, and `handles` are the first
    of its inputs.
    """

    def __init__(self, steps: bytes, handles: list[Handle]) -> None:
        self.steps = steps
        self.handles = handles
        self.leases = [x._lease for x in handles if x._lease is not None]
        self.owners = {x._session for x in handles if x._lease is not None}
        # From its latest run, if it is a backward pass.
        self.steps_worth_saving: Sequence[int] = ()
        self._encoded: _EncodedHandles | None = None
        # The request's field that names the steps, for each replica that has said it keeps them.
        self._names: weakref.WeakKeyDictionary[Replica, bytes] = weakref.WeakKeyDictionary()

    def name_or_steps(self, replica: Replica) -> bytes:
        return self._names.get(replica, self.steps)

    def remember(self, replica: Replica, reply: Reply) -> None:
        self.steps_worth_saving = reply.steps_worth_saving[:]
        # It is empty unless the server has just kept the steps.
        if name := reply.prepared_program:
            self._names[replica] = wire.serialize("RunProgramRequest", {"prepared_program": name})

    def forget(self, replica: Replica) -> None:
        self._names.pop(replica, None)

    def inputs_at(self, replica: Replica) -> bytes | None:
        """The handles as a request's `inputs`, or None if any is on another replica."""
        # A handle that is restored gets a new place.
        places = [lease.place for lease in self.leases]
        if (encoded := self._encoded) is None or encoded.places != places:
            inputs = b"".join(
                piece
                for x in self.handles
                for piece in wire.nest("RunProgramRequest", "inputs", [encode_handle(x)])
            )
            replicas = {place.replica for place in places}
            encoded = self._encoded = _EncodedHandles(places, replicas, inputs)
        return encoded.inputs if encoded.replicas <= {replica} else None


@dataclasses.dataclass(repr=False, slots=True)
class Request:
    rpc: str
    # An operator's serialised fields, apart from the operands and the options.
    parameters: bytes
    operands: list[tuple[str, Inline | Handle]]
    # Fields of CallOptions.
    options: dict[str, Any]
    deadline: Deadline
    # Whether results are PyTorch's.
    torch: bool
    # For RunProgram. Its handles come before the operands, unless they are listed among them.
    program: PreparedProgram | None = None
    handles_listed: bool = False
    # For a saved program: the names of the outputs that are to stay on the server.
    kept_outputs: tuple[str, ...] = ()
    # By field, the indices that a message has said it has. Their handles may since have let go.
    known_patterns: dict[str, wire.Indices] = dataclasses.field(default_factory=dict)

    @property
    def keep(self) -> bool:
        """Whether any result is to stay on the server."""
        options = self.options
        return bool(options.get("keep") or options.get("keep_results") or self.kept_outputs)

    def keeps(self, reply: Reply, result: int) -> bool:
        if self.kept_outputs:
            return reply.output_names[result] in self.kept_outputs
        return bool(self.options.get("keep")) or result in self.options.get("keep_results", ())

    @property
    def leases(self) -> list[Lease]:
        leases = [x._lease for _, x in self.operands if isinstance(x, Handle) and x._lease]
        return self.program.leases + leases if self.program and not self.handles_listed else leases

    def borrows(self, session: object) -> bool:
        """Whether it has a handle of a client other than `session`'s."""
        if self.program and not self.program.owners <= {session}:
            return True
        return any(
            [x._session is not session for _, x in self.operands if type(x) is Handle and x._lease]
        )

    def with_handles_listed(self) -> "Request":
        """A copy in whose operands any handle can be replaced."""
        own = self.program.handles if self.program and not self.handles_listed else []
        operands = [*(("inputs", x) for x in own), *self.operands]
        return dataclasses.replace(self, operands=operands, handles_listed=True)

    def copy_operands(self) -> None:
        """So that the caller may change them before the request is sent."""
        self.operands = [
            (field, x.copy() if type(x) is Inline else x) for field, x in self.operands
        ]

    def message(self, replica: Replica) -> Message | None:
        """What `replica` is sent, or None if a handle is on another one."""
        program, limit = self.program, replica.request_limit
        fields = [
            program.name_or_steps(replica) if program else self.parameters,
            _options(self.rpc, limit, self.options) if self.options else _defaults(self.rpc, limit),
        ]
        if program and not self.handles_listed:
            if (inputs := program.inputs_at(replica)) is None:
                return None
            fields.append(inputs)
        operands: list[tuple[str, Inline | bytes]] = []
        for field, x in self.operands:
            if isinstance(x, Inline):
                operands.append((field, x))
            elif x._lease and x._lease.place.replica is not replica:
                return None
            elif (pattern := x._pattern) is None:
                operands.append((field, encode_handle(x)))
            else:
                self.known_patterns[field] = pattern
                operands.append((field, encode_handle(x) + _PATTERN_KNOWN))
        return Message(self.rpc, fields, operands)

    def pattern_for(self, result: Inline) -> wire.Indices | None:
        """The indices that a sparse result has in common with a handle, which keeps them."""
        if not result.pattern_of:
            return None
        if (known := self.known_patterns.get(result.pattern_of)) is not None:
            return known
        if not isinstance(handle := dict(self.operands).get(result.pattern_of), Handle):
            return None
        handle._pattern = pattern = wire.indices_of(result)
        return pattern

    def add_lost_steps(self, message: Message, replica: Replica, error: Error) -> bool:
        """Whether `error` says that `replica` lacks the steps that `message` only named.

        If so, they are put in the place of their name.
        """
        lost = isinstance(error, FailedPrecondition) or (
            isinstance(error, InvalidArgument) and _NO_STEPS in str(error)
        )
        if not (lost and self.program and message.fields[0] is not self.program.steps):
            return False
        self.program.forget(replica)
        message.fields[0] = self.program.steps
        return True


def _options(rpc: str, keep_above_bytes: int, options: dict[str, Any]) -> bytes:
    fields = {**options, "keep_above_bytes": keep_above_bytes, "omit_known_pattern": True}
    return b"".join(wire.nest(f"{rpc}Request", "options", [wire.serialize("CallOptions", fields)]))


@functools.lru_cache(maxsize=256)
def _defaults(rpc: str, keep_above_bytes: int) -> bytes:
    return _options(rpc, keep_above_bytes, {})
