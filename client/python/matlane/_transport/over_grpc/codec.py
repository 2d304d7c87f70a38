"""Calls whose tensors travel inside their messages."""

from typing import Any

from .. import wire
from ..interface import Message, Reply


def encode(message: Message) -> wire.Pieces:
    name = f"{message.rpc}Request"
    pieces: wire.Pieces = list(message.fields)
    for field, x in message.operands:
        pieces += wire.nest(name, field, [x] if isinstance(x, bytes) else wire.encode(x))
    return pieces


def decode(reply: Any, message: Message) -> Reply:
    """From the OperatorReply to `message`."""
    sent = dict(message.operands)
    results = [
        result.resident if result.HasField("resident") else wire.decode(result, sent)
        for result in reply.results
    ]
    return Reply(results, reply.stats, reply.prepared_program)
