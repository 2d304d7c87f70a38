"""Has Ray place each shard's Host, and restart it."""

import contextlib
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import ray

from .._errors import DeadlineExceeded, Error, FailedPrecondition, InvalidArgument, Unavailable
from . import blocks
from .group import in_parallel
from .host import Host, Loaded
from .matrix import ShardedMatrix
from .shard import Shard

# How often loading a shard starts again because its actor has died.
_LOAD_RETRIES = 3


class _Actor:
    """It starts with nothing, so a restart needs no argument that could have been lost."""

    def __init__(self) -> None:
        self._host = Host(lambda x: ray.get(x) if isinstance(x, ray.ObjectRef) else x)

    def serve(
        self, pieces: Sequence[blocks.Piece], caller: str, flags: Mapping[str, object]
    ) -> Loaded:
        """`caller` is the IP address of the node that will use the server."""
        own = ray.util.get_node_ip_address()
        return self._host.serve(pieces, "127.0.0.1" if own == caller else own, flags)


def shard(
    matrix: Any, shards: int, timeout: float | None, flags: dict[str, object]
) -> ShardedMatrix:
    if not ray.is_initialized():
        raise FailedPrecondition("this process is not connected to Ray: call ray.init() first")
    resources = _resources(shards, flags)
    if not resources:
        flags = {**flags, "device": flags.get("device") or "cpu"}
    sources, summaries = _survey(matrix, shards, timeout)
    plans = blocks.plan(sources, summaries, shards)
    placed = ray.remote(_Actor).options(
        max_restarts=-1, max_task_retries=_LOAD_RETRIES, scheduling_strategy="SPREAD", **resources
    )
    actors = [placed.remote() for _ in plans]
    caller = ray.util.get_node_ip_address()

    def serve(i: int) -> Loaded:
        loaded: Loaded = _get(actors[i].serve.remote(plans[i], caller, flags), timeout)
        return loaded

    def stop() -> None:
        # After ray.shutdown() they are gone, and any call would start a new Ray.
        for actor in actors if ray.is_initialized() else ():
            with contextlib.suppress(ValueError, ray.exceptions.RayError):
                ray.kill(actor)

    try:
        connected = in_parallel(lambda i: Shard(plans[i], functools.partial(serve, i)), shards)
    except BaseException:
        stop()
        raise
    return ShardedMatrix(connected, summaries[0].columns, stop)


def _resources(shards: int, flags: Mapping[str, object]) -> dict[str, int]:
    """What each actor reserves. Ray shows it only its own GPU."""
    device = str(flags.get("device") or "auto")
    gpus = int(ray.cluster_resources().get("GPU", 0))
    if device in ("cpu", "reference") or (device == "auto" and not gpus):
        return {}
    if gpus < shards:
        raise InvalidArgument(
            f"shards is {shards}, but each needs a GPU and the cluster has {gpus}: "
            'use fewer shards, or device="cpu"'
        )
    return {"num_gpus": 1, "num_cpus": 0}


def _survey(
    matrix: Any, shards: int, timeout: float | None
) -> tuple[list[blocks.Source], list[blocks.Summary]]:
    """Blocks that are in this process go to Ray's object store, and the others stay away."""
    sources: list[blocks.Source] = []
    summaries: list[Any] = []
    summarize = ray.remote(blocks.summarize)
    for i, block in enumerate(_blocks_of(matrix, shards)):
        if callable(block) or isinstance(block, ray.ObjectRef):
            sources.append(block)
            summaries.append(summarize.remote(f"block {i}", block))
        else:
            block = blocks.read(f"block {i}", block)
            sources.append(ray.put(block))
            summaries.append(blocks.summarize(f"block {i}", block))
    if not sources:
        raise InvalidArgument("matrix has no blocks")
    return sources, [_get(x, timeout) if isinstance(x, ray.ObjectRef) else x for x in summaries]


def _blocks_of(matrix: Any, shards: int) -> Iterable[Any]:
    if callable(matrix) or isinstance(matrix, ray.ObjectRef):
        return [matrix]
    if isinstance(matrix, Iterable) and not (hasattr(matrix, "shape") or isinstance(matrix, str)):
        return matrix
    # So that each server's node fetches only its own rows.
    whole = blocks.read("matrix", matrix)
    cuts = blocks.balance(whole.indptr, shards)
    return (whole[start:stop] for start, stop in zip(cuts, cuts[1:], strict=False))


def _get(reference: Any, timeout: float | None) -> Any:
    """Raises this package's errors as they were raised."""
    try:
        return ray.get(reference, timeout=timeout)
    except ray.exceptions.GetTimeoutError:
        raise DeadlineExceeded(
            f"Ray has not placed and loaded it within the timeout of {timeout} s: "
            "`ray status` shows which resources are lacking"
        ) from None
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, Error):
            raise error.cause from None
        raise
    except ray.exceptions.RayError as error:
        raise Unavailable(f"Ray failed: {error}") from None
