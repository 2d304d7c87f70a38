"""A call's request and reply, for every way that they travel."""

import functools
from collections.abc import Iterable
from typing import Any

from .._schema import CALL_FIELDS
from . import wire
from .message import Message, Reply


def encode(message: Message, offsets: Iterable[int] | None = None) -> bytes:
    """Its RPC's request. With `offsets`, one for each of its `arrays()`, those are only named."""
    name = f"{message.rpc}Request"
    places = None if offsets is None else iter(offsets)
    pieces: list[Any] = message.fields.copy()
    for field, x in message.operands:
        if isinstance(x, bytes):
            pieces += wire.field_head(name, field, len(x)), x
        elif places is None:
            pieces += wire.inline_field(name, field, x)
        else:
            pieces.append(wire.shared_field(name, field, x, places))
    return b"".join(pieces)


def as_execute_request(rpc: str, fields: bytes, request: bytes) -> bytes:
    """With one call, which has `request` for its work, and further serialised `fields`."""
    before_fields, before_request = _execute_heads(rpc, len(fields), len(request))
    return b"".join((before_fields, fields, before_request, request))


@functools.lru_cache(maxsize=1024)
def _execute_heads(rpc: str, fields_size: int, request_size: int) -> tuple[bytes, bytes]:
    if rpc == "RunProgram":
        work = wire.field_head("ExecuteCall", "program", request_size)
    else:
        inner = wire.field_head("OperatorCall", CALL_FIELDS[rpc], request_size)
        work = wire.field_head("ExecuteCall", "call", len(inner) + request_size) + inner
    return wire.field_head("ExecuteRequest", "calls", fields_size + len(work) + request_size), work


def decode(reply: Any, message: Message, shared: Any = None) -> Reply:
    """From the OperatorReply to `message`. `shared` is the buffer that its offsets refer to."""
    results = [
        result.resident
        if result.HasField("resident")
        else wire.decode(result, message.operands, shared=shared)
        # To iterate over a repeated field takes longer than to slice it.
        for result in reply.results[:]
    ]
    if message.rpc != "RunProgram":
        return Reply(results, reply.stats)
    return Reply(
        results, reply.stats, reply.prepared_program, reply.steps_worth_saving, reply.output_names
    )


def has_shared_arrays(reply: Any) -> bool:
    """Whether an OperatorReply, or any message inside it, has an array at an offset."""
    if reply.DESCRIPTOR.name == "DenseTensor":
        return bool(reply.offset)
    return any(
        has_shared_arrays(inner)
        for field, value in reply.ListFields()
        if field.message_type is not None
        for inner in ([value] if hasattr(value, "ListFields") else value)
    )
