"""Client for Matlane, a gRPC service for dense and sparse tensor operators.

Start with `matlane.connect`, or `matlane.aio.connect` under asyncio.
"""

from . import aio
from ._arrays.sparse import SparseTensor
from ._arrays.tiles import CompressedWeights, TiledTensor, compress
from ._calls.packed import packed
from ._calls.program import Program
from ._calls.program_encoder import Node
from ._client import Client, connect
from ._errors import (
    Aborted,
    AlreadyExists,
    Cancelled,
    DataLoss,
    DeadlineExceeded,
    Error,
    FailedPrecondition,
    Internal,
    InvalidArgument,
    LostHandle,
    NotFound,
    OutOfRange,
    PermissionDenied,
    ResourceExhausted,
    Unauthenticated,
    Unavailable,
    Unimplemented,
    Unknown,
)
from ._transport.handle import Handle
from ._transport.reports import CallStats, ServerInfo, last_stats

__all__ = [
    "Aborted",
    "AlreadyExists",
    "CallStats",
    "Cancelled",
    "Client",
    "CompressedWeights",
    "DataLoss",
    "DeadlineExceeded",
    "Error",
    "FailedPrecondition",
    "Handle",
    "Internal",
    "InvalidArgument",
    "LostHandle",
    "Node",
    "NotFound",
    "OutOfRange",
    "PermissionDenied",
    "Program",
    "ResourceExhausted",
    "ServerInfo",
    "SparseTensor",
    "TiledTensor",
    "Unauthenticated",
    "Unavailable",
    "Unimplemented",
    "Unknown",
    "aio",
    "compress",
    "connect",
    "last_stats",
    "packed",
]
