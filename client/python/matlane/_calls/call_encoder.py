"""Makes an operator's request, and remembers how for later calls that differ only in elements."""

import marshal
import sys
from collections.abc import Hashable
from typing import Any, NamedTuple

from .._transport import wire
from .._transport.request import Request
from . import call as calls
from .binding import Argument, argument_for, circumstances
from .call import Call

_CACHE_ENTRIES = 512
# Longer parameters are lists that describe one batch.
_LONGEST_KEY_BYTES = 4096


class _EncodedCall(NamedTuple):
    """It holds none of the tensors that it was encoded for."""

    parameters: bytes
    arguments: list[Argument]
    # Whether results are PyTorch's.
    torch: bool


# Threads share it with no lock, which a fork could leave held. It is emptied when it is full.
_encodings: dict[Hashable, _EncodedCall] = {}


def encode(call: Call) -> Request | None:
    """For a call as the user made it. None if it takes more than one request.

    Those are the calls through which gradients flow, and those whose handles autocast converts.
    """
    if "torch" in sys.modules and calls.needs_gradient(call):
        return None
    tensors = calls.tensors_of(call)
    key = _key(call, tensors)
    if (encoded := _encodings.get(key)) is not None:
        operands = [(x.name, x.bind(tensors[x.name])) for x in encoded.arguments]
    else:
        prepared, conversions = calls.prepare(call, tensors)
        if conversions:
            return None
        lightened, parameters = calls.lighten(prepared)
        operands = calls.travelling(lightened)
        arguments = [
            argument_for(name, call.operands[name], tensors[name], prepared, name, x)
            for name, x in lightened.items()
        ]
        serialized = wire.serialize(f"{call.rpc}Request", parameters)
        encoded = _EncodedCall(serialized, arguments, calls.wants_torch(call))
        if key is not None:
            if len(_encodings) >= _CACHE_ENTRIES:
                _encodings.clear()
            _encodings[key] = encoded
    options, deadline = calls.split_options(call.options)
    return Request(call.rpc, encoded.parameters, operands, options, deadline, encoded.torch)


def _key(call: Call, tensors: dict[str, Any]) -> Hashable | None:
    """All that the encoding depends on, or None if it is not to be remembered."""
    try:
        # Unlike equality, this tells 1 from 1.0 and True, and 0.0 from -0.0. Later versions of the
        # format also depend on reference counts.
        parameters = marshal.dumps(call.parameters, 2)
    except ValueError:
        return None
    if len(parameters) > _LONGEST_KEY_BYTES:
        return None
    # A transposed view travels as a flag only if the product's shapes agree.
    shapes = tuple([x.shape for x in tensors.values()]) if call.signature.transposed_by else None
    return call.rpc, parameters, tuple(tensors), circumstances(call.operands, tensors), shapes
