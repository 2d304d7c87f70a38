"""A call, and its answer, as every way of reaching a server sees them."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from .._arrays.dense import Raw
from .wire import Inline

# More than a field's tag and length take.
_FIELD_BYTES = 8


def operand_size(x: Inline | bytes) -> int:
    """An upper bound on what it adds to a message."""
    return _FIELD_BYTES + (x.size if isinstance(x, Inline) else len(x))


@dataclasses.dataclass(repr=False, slots=True)
class Message:
    """The request of an operator or a program, with its tensors still in the caller's memory."""

    rpc: str
    # Serialised fields. They come before the operands.
    fields: list[bytes]
    # By field name. One that is on the server is a serialised Operand.
    operands: list[tuple[str, Inline | bytes]]

    @property
    def size(self) -> int:
        """An upper bound on what it takes when it is serialised with its tensors."""
        return sum(map(len, self.fields)) + sum([operand_size(x) for _, x in self.operands])

    def arrays(self) -> list[Raw]:
        """Those of all its tensors, in order."""
        return [raw for _, x in self.operands if type(x) is Inline for raw in x.parts.values()]


@dataclasses.dataclass(repr=False, slots=True)
class Reply:
    # An Inline, or a ResidentTensor for a result that stayed on the server.
    results: list[Any]
    # A CallStats message.
    stats: Any
    prepared_program: bytes = b""
    steps_worth_saving: Sequence[int] = ()
    # Empty unless a saved program ran.
    output_names: Sequence[str] = ()
