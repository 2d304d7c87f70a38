"""Client for Matlane, a gRPC service for dense and sparse tensor operators.

Start with `matlane.serve` for a server of your own, or `matlane.connect` for a running one.
`matlane.aio` has both for asyncio.
"""

from . import _evaluation, aio, pyg, ray  # noqa: F401  (_evaluation serves array operators)
from ._arrays.sparse import SparseTensor
from ._arrays.tiles import CompressedWeights, TiledTensor, compress
from ._calls.node import Node
from ._calls.packed import packed
from ._calls.program import Program
from ._calls.size import Size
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
from ._export import export
from ._placement import Placement, placements
from ._saved.preloaded import PreloadedProgram
from ._saved.specs import Dimension, TensorSpec
from ._serve import serve
from ._transport.handle import Handle
from ._transport.reports import CallStats, ServerInfo, last_stats

__version__ = "0.1.0"

__all__ = [
    "Aborted",
    "AlreadyExists",
    "CallStats",
    "Cancelled",
    "Client",
    "CompressedWeights",
    "DataLoss",
    "DeadlineExceeded",
    "Dimension",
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
    "Placement",
    "PreloadedProgram",
    "Program",
    "ResourceExhausted",
    "ServerInfo",
    "Size",
    "SparseTensor",
    "TensorSpec",
    "TiledTensor",
    "Unauthenticated",
    "Unavailable",
    "Unimplemented",
    "Unknown",
    "aio",
    "compress",
    "connect",
    "export",
    "last_stats",
    "packed",
    "placements",
    "pyg",
    "ray",
    "serve",
]
