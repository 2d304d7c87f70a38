"""Client for Matlane, a gRPC service for dense and sparse tensor operators.

Start with `matlane.connect`, or `matlane.aio.connect` under asyncio.
"""

from . import aio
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
from ._handle import Handle
from ._packed import packed
from ._program import Node, Program
from ._reports import CallStats, ServerInfo, last_stats
from ._sparse import SparseTensor
from ._tiles import CompressedWeights, TiledTensor, compress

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
