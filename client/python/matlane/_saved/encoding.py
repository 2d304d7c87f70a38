"""Encodes a program's steps for a signature, in place of one run's arguments."""

import dataclasses
from collections.abc import Mapping
from typing import Any, cast

from .._arrays.dtypes import dtype_of
from .._calls.encoded_program import EncodedProgram
from .._calls.program_encoder import Encoder
from .._calls.saving import Saving
from .._errors import InvalidArgument, Unimplemented
from .._schema import DTYPES, LAYOUTS, message
from .._transport import wire
from .._transport.handle import Handle, Owner
from .inputs import Input

# Constants up to this size stay in their steps, where planning can read them on any device.
_TINY_BYTES = 64
# The most that those take together.
_ROOM_BYTES = 4 << 20
# An encoding may depend on an input's rank, as x.T does, or on which of its sums are scalars.
_USUAL_RANK = 2
_OTHER_RANKS = (1, 3, 8)
# Stands for a free dimension, in which any index may lie.
_FREE_SIZE = 2**62


class _Encoder(Encoder):
    """Makes an input of every constant but the tiny ones, so that it is stored once, and packed."""

    def _constant(self, source: Any, x: Any, altered: bool) -> wire.Pieces:
        if not isinstance(x, Handle) and (inline := wire.to_inline(x)).nbytes > _TINY_BYTES:
            return self._input((id(source), dtype_of(x), altered), inline)
        return super()._constant(source, x, altered)

    def output_dtypes(self, saving: Saving) -> dict[str, str]:
        return {name: self._given(node).dtype for name, node in saving.outputs.items()}


def encode(saving: Saving, inputs: Mapping[str, Input]) -> tuple[EncodedProgram, dict[str, str]]:
    """Also gives the outputs' dtypes. The inputs must have been `narrowed`."""
    stand_ins = {name: _stand_in(x) for name, x in inputs.items()}
    encoder = _Encoder(saving.steps, stand_ins | saving.parameters, _ROOM_BYTES)
    return encoder.encode(list(saving.outputs.values())), encoder.output_dtypes(saving)


def narrowed(saving: Saving, inputs: dict[str, Input]) -> dict[str, Input]:
    """Where the steps depend on a layout or a rank that is open, it becomes dense, or 2."""

    def steps(changed: Mapping[str, Input]) -> bytes | None:
        try:
            return encode(saving, {**inputs, **changed})[0].prepared.steps
        except (InvalidArgument, Unimplemented):
            return None

    def having(x: Input, **fields: Any) -> Input:
        return x._replace(spec=dataclasses.replace(x.spec, **fields))

    result = dict(inputs)
    for field, usual, others in (
        ("layout", "dense", ["csr"]),
        ("shape", [None] * _USUAL_RANK, [[None] * rank for rank in _OTHER_RANKS]),
    ):
        open_ones = [name for name, x in inputs.items() if getattr(x.spec, field) is None]
        expected = steps({}) if open_ones else None
        for names in [*([name] for name in open_ones), open_ones]:
            names = [name for name in names if getattr(result[name].spec, field) is None]
            if names and any(
                steps({name: having(inputs[name], **{field: other}) for name in names}) != expected
                for other in others
            ):
                result |= {name: having(result[name], **{field: usual}) for name in names}
    return result


def _stand_in(x: Input) -> Handle:
    """Like a saved program's inputs, a handle reaches the server as it is, with no cast."""
    shape = [None] * _USUAL_RANK if x.spec.shape is None else x.spec.shape
    description = message("ResidentTensor")(
        dtype=DTYPES.numbers[x.spec.dtype],
        layout=LAYOUTS.numbers[x.spec.layout or "dense"],
        shape=[size if isinstance(size, int) else _FREE_SIZE for size in shape],
    )
    return Handle(cast(Owner, None), description, None, x.torch)
