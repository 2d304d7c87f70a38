"""A program as it is sent, with the variants of it that gradients need."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from .._transport import wire
from .._transport.handle import Handle
from .._transport.request import PreparedProgram, Request
from .._transport.wire import Inline
from . import call as calls
from .binding import Argument
from .cache import LruCache
from .call import CallOptions

# For how many choices of gradients and of saved steps a program keeps its names on the server.
_VARIANTS = 16


def handle_name(place: int) -> str:
    """What one of a program's own handles is called where its gradient is wanted."""
    return f"handle {place}"


class EncodedProgram:
    """It holds none of the arguments that it was encoded for."""

    def __init__(
        self,
        prepared: PreparedProgram,
        inputs: list[Argument | Inline],
        torch: bool,
        reaches: dict[str, int],
        outputs: int,
    ) -> None:
        self.prepared = prepared
        # Those that follow the program's handles.
        self.inputs = inputs
        # Whether results are PyTorch's.
        self.torch = torch
        # For each argument and handle, a bit for each output whose gradient flows to it.
        self.reaches = reaches
        self.outputs = outputs
        # By the arguments wanted, what the latest backward pass found to be worth saving.
        self.steps_to_save: LruCache[list[int]] = LruCache(_VARIANTS)
        # After the server has had no room for saved results, so many runs save none.
        self.runs_without_saving = 0
        self._variants: LruCache[PreparedProgram] = LruCache(_VARIANTS)

    def operands(self, tensors: Mapping[str, Any]) -> list[tuple[str, Inline | Handle]]:
        return [
            ("inputs", x if isinstance(x, Inline) else x.bind(tensors[x.name])) for x in self.inputs
        ]

    def request(
        self, operands: list[tuple[str, Any]], options: CallOptions, kept: list[int]
    ) -> Request:
        """`kept` has the places of the outputs to leave on the server, if those are not all."""
        sent, deadline = calls.split_options(options)
        if kept:
            sent["keep_results"] = kept
        return Request("RunProgram", b"", operands, sent, deadline, self.torch, self.prepared)

    def saving(self, steps: Iterable[int]) -> PreparedProgram:
        """The program with those steps' results as further outputs."""
        return self._variant({"outputs": [{"step_result": {"step": step}} for step in steps]})

    def backward_pass(
        self, wanted: set[str], given: Sequence[bool], saved_steps: Sequence[int]
    ) -> tuple[PreparedProgram, list[Argument]]:
        """The program for the gradients of the arguments `wanted`, and its results' arguments.

        `given` says which outputs have a gradient. Those follow the other inputs, and then come
        the results of `saved_steps`.
        """
        handles = range(len(self.prepared.handles))
        inputs = [*(Argument(handle_name(i)) for i in handles), *self.inputs]
        arguments = {
            place: x
            for place, x in enumerate(inputs)
            if isinstance(x, Argument) and x.name in wanted and not x.mask
        }
        places = itertools.count(len(inputs))
        fields = {
            "output_gradients": [next(places) if has else -1 for has in given],
            "with_respect_to": list(arguments),
            "saved_steps": saved_steps,
        }
        return self._variant({"backward": fields}), list(arguments.values())

    def _variant(self, fields: dict[str, Any]) -> PreparedProgram:
        key = wire.serialize("RunProgramRequest", fields)
        return self._variants.get(key) or self._variants.add(
            key, PreparedProgram(self.prepared.steps + key, self.prepared.handles)
        )
