"""Runs a saved program from the server's --preload folder."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar

from .._arrays import dense as arrays
from .._arrays import dtypes
from .._calls import call as calls
from .._calls.call import CallOptions
from .._errors import InvalidArgument
from .._torch_modes.compiler import never_compiled
from .._transport import wire
from .._transport.deadline import Deadline
from .._transport.handle import Handle
from .._transport.request import Request
from .._transport.session import Session
from . import specs
from .specs import TensorSpec

Result = TypeVar("Result")


def describe(session: Session, name: str, deadline: Deadline) -> Any:
    """The DescribeProgramReply."""
    request = wire.serialize("DescribeProgramRequest", {"name": name})
    return session.replaying(lambda at: at.call("DescribeProgram", request, deadline), deadline)


class PreloadedProgram(Generic[Result]):
    """A saved program that every replica has. From `Client.preloaded_program`.

    Each run takes the file's newest version. `inputs`, `outputs` and `version` describe the one
    that was the newest when this object was made.
    """

    def __init__(
        self, name: str, description: Any, send: Callable[[Request, bool], Result]
    ) -> None:
        self.name = name
        self.version: str = description.version
        self.inputs = _specs(description.signature.inputs)
        self.outputs = _specs(description.signature.outputs)
        self._send = send

    @never_compiled
    def run(self, /, **arguments: Any) -> Result:
        """Gives a dict of the outputs, by name.

        The arguments are the inputs by name, and the call options. Here `keep` may also list the
        names of the outputs to leave on the server. A list or a number takes its input's dtype.
        """
        options: Any = {
            name: arguments.pop(name) for name in CallOptions.__optional_keys__ & arguments.keys()
        }
        kept: tuple[str, ...] = ()
        if isinstance(keep := options.get("keep"), str | list | tuple | set):
            kept = (keep,) if isinstance(keep, str) else tuple(keep)
            del options["keep"]
        tensors = [self._tensor(name, x) for name, x in arguments.items()]
        request = Request(
            "RunProgram",
            _naming(self.name, tuple(arguments), kept),
            [("inputs", x if isinstance(x, Handle) else wire.to_inline(x)) for x in tensors],
            *calls.split_options(options),
            any(map(calls.from_torch, arguments.values())),
            kept_outputs=kept,
        )
        return self._send(request, True)

    def _tensor(self, name: str, given: Any) -> Any:
        x = calls.as_tensor(name, given)
        arrays.refuse_gradient(name, calls.elements_of(x), "a saved program")
        if dtypes.is_untyped(given) and name in self.inputs:
            return dtypes.cast_list(name, x, self.inputs[name].dtype)
        return x

    def __repr__(self) -> str:
        return f"PreloadedProgram({self.name!r}, {list(self.inputs)} -> {list(self.outputs)})"


def _specs(messages: Iterable[Any]) -> dict[str, TensorSpec]:
    return {spec.name: specs.from_message(spec) for spec in messages}


@functools.lru_cache(maxsize=256)
def _naming(name: str, inputs: tuple[str, ...], kept: tuple[str, ...]) -> bytes:
    if not all(isinstance(output, str) for output in kept):
        raise InvalidArgument("keep must be True, or list outputs by their names")
    fields = {"name": name, "input_names": inputs, "keep": kept}
    return wire.serialize("RunProgramRequest", {"preloaded": fields})
