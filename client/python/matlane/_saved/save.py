"""Program.save."""

from collections.abc import Mapping
from typing import Any

from .._calls import call as calls
from .._calls.binding import Argument
from .._calls.encoded_program import EncodedProgram
from .._calls.saving import Saving
from .._errors import InvalidArgument
from .._schema import message
from .._transport import wire
from .._transport.deadline import Deadline
from .._transport.handle import Handle
from .._transport.session import Session
from .._transport.wire import Inline
from . import encoding, specs, trials
from .file import ProgramFile, check_path
from .inputs import known_inputs
from .specs import TensorSpec

# As the server's limits.
_MOST_INPUTS_OR_OUTPUTS = 1024
_MOST_STEPS = 16_384


class PendingSave:
    """A program as it is now. With `copy`, its parameters and examples may change afterwards."""

    def __init__(self, saving: Saving, copy: bool = False) -> None:
        check_path(saving.path)
        self._path = saving.path
        self._given_outputs = _checked_output_specs(saving)
        self._inputs = encoding.narrowed(saving, known_inputs(saving))
        for name in (*self._inputs, *saving.outputs):
            _check_name(name)
        _check_count("inputs", len(self._inputs), _MOST_INPUTS_OR_OUTPUTS)
        _check_count("outputs", len(saving.outputs), _MOST_INPUTS_OR_OUTPUTS)
        self._encoded, self._output_dtypes = encoding.encode(saving, self._inputs)
        # The program's inputs in order: weights, and the names of those that a run supplies.
        self._sources = _sources(self._encoded, saving.parameters, copy)
        for name, x in self._inputs.items():
            if copy and x.example is not None:
                self._inputs[name] = x._replace(example=calls.snapshot(x.example))

    def finish(self, session: Session | None) -> None:
        """Without a session there are no trials, and handles are downloaded by their own."""
        file = ProgramFile()
        names = list(self._inputs)
        inputs = [
            {"argument": names.index(x)}
            if isinstance(x, str)
            else {
                "weight": file.add_weight(
                    (session or x._session).get(x, Deadline(None)) if isinstance(x, Handle) else x
                )
            }
            for x in self._sources
        ]
        program = message("RunProgramRequest").FromString(self._encoded.prepared.steps)
        _check_count("steps", len(program.steps), _MOST_STEPS)
        signature = {
            side: [specs.to_fields(name, spec) for name, spec in named.items()]
            for side, named in self._signature(session)._asdict().items()
        }
        file.write(self._path, {"signature": signature, "program": program, "inputs": inputs})

    def _signature(self, session: Session | None) -> trials.Signature:
        all_given = self._given_outputs.keys() == self._output_dtypes.keys() and all(
            x.seen is None for x in self._inputs.values()
        )
        found = None
        if session is not None and not all_given:
            found = trials.find_signature(
                self._inputs, lambda tensors: self._try(session, tensors), self._weight_sizes()
            )
        inputs, outputs = found or (
            {name: x.spec for name, x in self._inputs.items()},
            {name: TensorSpec(dtype, None, None) for name, dtype in self._output_dtypes.items()},
        )
        return trials.Signature(inputs, outputs | self._given_outputs)

    def _weight_sizes(self) -> set[int]:
        shapes = [
            x.shape
            if isinstance(x, Handle)
            else x.header.get("shape") or x.parts["dense"].data.shape
            for x in self._sources
            if not isinstance(x, str)
        ]
        return {size for shape in shapes for size in shape}

    def _try(self, session: Session, tensors: dict[str, Any]) -> dict[str, TensorSpec]:
        given = [tensors[x] if isinstance(x, str) else x for x in self._sources]
        operands = [
            ("inputs", x if isinstance(x, Inline | Handle) else wire.to_inline(x))
            for x in given[len(self._encoded.prepared.handles) :]
        ]
        request = self._encoded.request(operands, {"keep": True}, [])
        outputs = {}
        for name, kept in zip(self._output_dtypes, session.run(request)[0], strict=True):
            with kept:
                outputs[name] = TensorSpec(kept.dtype, kept.shape, kept.layout)
        return outputs


def _checked_output_specs(saving: Saving) -> dict[str, TensorSpec]:
    for name, spec in saving.output_specs.items():
        if name not in saving.outputs:
            raise InvalidArgument(f"output_specs has {name!r}, which is not among the outputs")
        if not isinstance(spec, TensorSpec):
            raise InvalidArgument(f"output_specs[{name!r}] must be a TensorSpec")
    return dict(saving.output_specs)


def _check_count(what: str, count: int, most: int) -> None:
    if count > most:
        raise InvalidArgument(f"the program has {count} {what}; a saved one may have {most}")


def _check_name(name: object) -> None:
    if not (specs.is_plain_text(name) and name):
        raise InvalidArgument(
            f"{name!r} cannot name an input or an output, "
            f"which takes 1 to {specs.LONGEST_NAME_BYTES} bytes of printable text"
        )


def _sources(
    encoded: EncodedProgram, parameters: Mapping[str, Any], copy: bool
) -> list[Handle | Inline | str]:
    def source(x: Argument | Inline) -> Handle | Inline | str:
        if isinstance(x, Inline):
            return x
        if x.name not in parameters:
            return x.name
        weight = x.bind(calls.as_tensor(x.name, parameters[x.name]))
        return weight.copy() if copy and isinstance(weight, Inline) else weight

    return [*encoded.prepared.handles, *map(source, encoded.inputs)]
