"""A program with fixed outputs, for a caller whose arguments are always of the same kinds."""

import copy
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from .._arrays import dense as arrays
from .._errors import InvalidArgument
from .._transport import wire
from .._transport.handle import Handle
from .._transport.request import Request
from . import call as calls
from . import gradients
from .binding import Argument
from .call import Call
from .encoded_program import EncodedProgram, handle_name
from .gradients import Run, Saved, Send
from .node import Node
from .program_encoder import Encoder


def encode_for_kinds(
    steps: dict[int, Call], outputs: list[Node], examples: Mapping[str, Any], room: int
) -> EncodedProgram:
    """Takes nothing from autocast, from the examples' strides, or from which are the same."""
    torch = sys.modules["torch"]

    def stand_in(x: Any) -> Any:
        if arrays.is_torch(x):
            return torch.empty((1,) * x.ndim, dtype=x.dtype, device="cpu")
        return np.empty((1,) * x.ndim, x.dtype) if isinstance(x, np.ndarray) else copy.copy(x)

    arguments = {name: stand_in(x) for name, x in examples.items()}
    with torch.autocast("cpu", enabled=False):
        encoded = Encoder(steps, arguments, room).encode(outputs)
    encoded.torch = True
    return encoded


class BoundProgram:
    """From `Program._bind`. It checks nothing, and its results are PyTorch's.

    Arguments come in the order of the examples. Each must have its example's type, dtype and rank,
    and be on the CPU.
    """

    def __init__(
        self,
        send: Send,
        record: Callable[[Run], Any],
        encoded: EncodedProgram,
        names: list[str],
        parameters: Sequence[Handle],
    ) -> None:
        if len(set(parameters)) < len(parameters):
            raise InvalidArgument("a handle can stand for only one parameter")
        self._send = send
        self._record = record
        self._encoded = encoded
        self._names = names
        places = {x: place for place, x in enumerate(encoded.prepared.handles)}
        # One that no step reads has a name that nothing reaches.
        self._parameter_names = [handle_name(places.get(x, -1)) for x in parameters]
        positions = {name: i for i, name in enumerate(names)}
        self._inputs = [
            (x, positions[x.name] if isinstance(x, Argument) else -1) for x in encoded.inputs
        ]
        self._grad_enabled = sys.modules["torch"].is_grad_enabled
        self._tensor_type = sys.modules["torch"].Tensor

    def __call__(self, arguments: Sequence[Any], parameter_tensors: Sequence[Any] = ()) -> Any:
        """A list with the outputs, in PyTorch's graph.

        The handles `parameters` hold the values of `parameter_tensors`. Those get gradients, and
        their memory is never touched.
        """
        if self._grad_enabled():
            named = dict(zip(self._names, arguments, strict=True))
            named.update(zip(self._parameter_names, parameter_tensors, strict=False))
            reaches = self._encoded.reaches
            wanted = [
                name
                for name, x in named.items()
                if getattr(calls.elements_of(x), "requires_grad", False) and reaches.get(name)
            ]
            if wanted:
                tensors = self._tensors(arguments)
                tensors.update(zip(self._parameter_names, parameter_tensors, strict=False))
                return self._record(Run(self._encoded, tensors, wanted, {}, [], False))
        return self._send(self._request(arguments), False)

    def forward(
        self, arguments: Sequence[Any], wanted: Collection[str] = ()
    ) -> tuple[list[Any], Saved | None]:
        """The outputs outside PyTorch's graph, and what helps `backward` for the same `wanted`."""
        return gradients.run_forward(self._send, self._encoded, self._request(arguments), wanted)

    def backward(
        self,
        arguments: Sequence[Any],
        wanted: Collection[str],
        grads: Sequence[Any],
        saved: Saved | None = None,
    ) -> dict[str, Any]:
        """From the outputs' gradients, which may be None, to those of the arguments `wanted`.

        An argument that none of them flows to is left out.
        """
        tensors = self._tensors(arguments)
        return gradients.run_backward(self._send, self._encoded, tensors, wanted, grads, saved, {})

    def _tensors(self, arguments: Sequence[Any]) -> dict[str, Any]:
        return {
            name: x if isinstance(x, self._tensor_type) else calls.as_tensor(name, x)
            for name, x in zip(self._names, arguments, strict=True)
        }

    def _request(self, arguments: Sequence[Any]) -> Request:
        operands: list[tuple[str, wire.Inline | Handle]] = []
        for source, position in self._inputs:
            if isinstance(source, Argument):
                x = arguments[position]
                plain = isinstance(x, self._tensor_type)
                operands.append(
                    ("inputs", source.bind(x if plain else calls.as_tensor(source.name, x)))
                )
            else:
                operands.append(("inputs", source))
        return self._encoded.request(operands, {}, [])
