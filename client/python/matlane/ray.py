"""Splits a sparse matrix over servers that Ray places and restarts. See docs/sharding.md.

It needs the extra `matlane[ray]`, which is imported at the first call.
"""

import importlib.util
import numbers
from typing import Any

from ._errors import FailedPrecondition, InvalidArgument
from ._sharding.host import check_flags
from ._sharding.matrix import ShardedMatrix, ShardInfo

__all__ = ["ShardInfo", "ShardedMatrix", "shard"]

_MOST_SHARDS = 1024


def shard(
    matrix: Any, shards: int = 4, *, timeout: float | None = 600.0, **flags: object
) -> ShardedMatrix:
    """Starts a server for each shard, and gives each consecutive rows with equally many entries.

    matrix: a sparse matrix, or an iterable of its row blocks from the top. A block is a sparse
        matrix, a Ray ObjectRef to one, or a function that reads one. Functions run on the cluster,
        more than once, and must always give the same block.
    shards: the number of servers. If the cluster has GPUs, each takes one unless `device="cpu"`.
    timeout: seconds to wait for Ray to read a block, or to place and load a shard, also after a
        failure.
    flags: each server's, as for `matlane.serve`.
    """
    if not (isinstance(shards, numbers.Integral) and 1 <= shards <= _MOST_SHARDS):
        raise InvalidArgument(f"shards is {shards!r}, but must be from 1 to {_MOST_SHARDS}")
    check_flags(flags)
    for package in "ray", "scipy", "cryptography":
        if importlib.util.find_spec(package) is None:
            raise FailedPrecondition(f"{package} is not installed: install matlane[ray]")
    from ._sharding import actors

    return actors.shard(matrix, int(shards), timeout, flags)
