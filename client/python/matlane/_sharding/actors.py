"""Has Ray place each shard's Host, and restart it."""

import functools
import math
import time
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import ray
from ray.util.placement_group import placement_group, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from .._errors import DeadlineExceeded, Error, FailedPrecondition, InvalidArgument, Unavailable
from . import blocks
from .group import in_parallel
from .host import Host, Loaded
from .matrix import ShardedMatrix
from .shard import Shard

# How often loading a shard starts again because its actor has died.
_LOAD_RETRIES = 3
# Until Ray has noticed that a node is dead, which takes up to a minute, its actors are only
# unavailable, and their tasks soon use up their retries.
_NOTICE_SECONDS = 90.0
_UNAVAILABLE_PAUSE_SECONDS = 0.5
# An actor that is still loading, or not yet placed, is killed after this.
_CLOSE_SECONDS = 5.0
# What a shard reserves of a node: an index and a value for each entry, twice over while it loads.
_ENTRY_BYTES = 24
_LEAST_BYTES = 1 << 20


class MatlaneShard:
    """It starts with nothing, so a restart needs no argument that could have been lost."""

    def __init__(self) -> None:
        self._host = Host(lambda x: ray.get(x) if isinstance(x, ray.ObjectRef) else x)

    def serve(
        self, pieces: Sequence[blocks.Piece], caller: str, flags: Mapping[str, object]
    ) -> Loaded:
        """`caller` is the IP address of the node that will use the server."""
        own = ray.util.get_node_ip_address()
        return self._host.serve(pieces, "127.0.0.1" if own == caller else own, flags)

    def close(self) -> None:
        self._host.close()


class _Actors:
    """One for each shard. They end on `close()`, or when this is garbage collected."""

    def __init__(self, plans: Sequence[Sequence[blocks.Piece]], gpus: bool) -> None:
        self._session = _session()
        self._caller = ray.util.get_node_ip_address()
        self._plans = plans
        # A group is spread evenly, which actors that each ask for SPREAD are not.
        bundles = [{"GPU": 1} if gpus else {"memory": _bytes_of(pieces)} for pieces in plans]
        selectors = None if gpus else [_with_cpus()] * len(plans)
        group = placement_group(bundles, "SPREAD", bundle_label_selector=selectors)
        finalizer: Any = weakref.finalize(self, _remove, group, self._session)
        # The group ends with this process's job.
        finalizer.atexit = False
        self._remove = finalizer
        actor = ray.remote(MatlaneShard).options
        self._actors = [
            actor(
                num_cpus=0,
                num_gpus=int(gpus),
                max_restarts=-1,
                max_task_retries=_LOAD_RETRIES,
                scheduling_strategy=PlacementGroupSchedulingStrategy(group, i),
            ).remote()
            for i in range(len(plans))
        ]

    def serve(self, i: int, flags: Mapping[str, object], timeout: float | None) -> Loaded:
        if _session() != self._session:
            raise FailedPrecondition("its servers have ended with ray.shutdown()")
        give_up = time.monotonic() + min(_NOTICE_SECONDS, math.inf if timeout is None else timeout)
        while True:
            serving = self._actors[i].serve.remote(self._plans[i], self._caller, flags)
            try:
                loaded: Loaded = _get(serving, timeout)
                return loaded
            except Unavailable as error:
                is_away = isinstance(error.__context__, ray.exceptions.ActorUnavailableError)
                if not is_away or time.monotonic() > give_up:
                    raise
            time.sleep(_UNAVAILABLE_PAUSE_SECONDS)

    def close(self) -> None:
        if _session() == self._session:
            closing = [actor.close.remote() for actor in self._actors]
            ray.wait(closing, num_returns=len(closing), timeout=_CLOSE_SECONDS)
        self._remove()


def shard(
    matrix: Any, shards: int, timeout: float | None, flags: dict[str, object]
) -> ShardedMatrix:
    if not ray.is_initialized():
        raise FailedPrecondition("this process is not connected to Ray: call ray.init() first")
    if not (gpus := _uses_gpus(shards, flags)):
        flags = {**flags, "device": flags.get("device") or "cpu"}
    sources, summaries = _survey(matrix, shards, timeout)
    plans = blocks.plan(sources, summaries, shards)
    actors = _Actors(plans, gpus)
    try:
        connected = in_parallel(
            lambda i: Shard(plans[i], functools.partial(actors.serve, i, flags, timeout)), shards
        )
    except BaseException:
        actors.close()
        raise
    return ShardedMatrix(connected, summaries[0].columns, actors.close)


def _session() -> tuple[str, str] | None:
    """It changes at ray.shutdown(), which ends the actors. Using one then would start a new Ray."""
    if not ray.is_initialized():
        return None
    context = ray.get_runtime_context()
    return context.get_node_id(), context.get_job_id()


def _remove(group: Any, session: object) -> None:
    """Its actors end with it."""
    if _session() == session:
        remove_placement_group(group)


def _uses_gpus(shards: int, flags: Mapping[str, object]) -> bool:
    device = str(flags.get("device") or "auto")
    gpus = int(ray.cluster_resources().get("GPU", 0))
    if device in ("cpu", "reference") or (device == "auto" and not gpus):
        return False
    if gpus < shards:
        raise InvalidArgument(
            f"shards is {shards}, but each needs a GPU and the cluster has {gpus}: "
            'use fewer shards, or device="cpu"'
        )
    return True


def _bytes_of(pieces: Sequence[blocks.Piece]) -> int:
    return max(_ENTRY_BYTES * sum(piece.entries for piece in pieces), _LEAST_BYTES)


def _with_cpus() -> dict[str, str]:
    """Selects nodes, also those yet to come. A head node is given no CPUs to keep work away."""
    idle = [x["NodeID"] for x in ray.nodes() if x["Alive"] and not x["Resources"].get("CPU")]
    return {"ray.io/node-id": f"!in({','.join(idle)})"} if idle else {}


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
