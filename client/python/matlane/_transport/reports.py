"""What the server reports about itself and about calls."""

import dataclasses
from contextvars import ContextVar
from typing import Any, TypeAlias


@dataclasses.dataclass(frozen=True)
class ServerInfo:
    """A server's device and limits. GetInfoReply in service.proto describes each field."""

    version: str
    backend: str
    device: str
    streams: int
    operators: list[str]
    max_rank: int
    max_message_bytes: int
    max_batch: int
    memory_limit_bytes: int
    memory_in_use_bytes: int
    device_memory_limit_bytes: int
    device_memory_in_use_bytes: int
    max_program_steps: int
    lease_seconds: float
    resident_limit_bytes: int
    resident_bytes: int
    preloaded: list[str]
    max_upload_parts: int
    lane_host: str
    preloaded_programs: list[str]


def server_info(reply: Any) -> ServerInfo:
    fields = {field.name: getattr(reply, field.name) for field in dataclasses.fields(ServerInfo)}
    for name in "operators", "preloaded", "preloaded_programs":
        fields[name] = list(fields[name])
    return ServerInfo(**fields)


@dataclasses.dataclass(frozen=True)
class CallStats:
    """How long a call queued, how long its whole batch computed, and that batch's calls."""

    queue_seconds: float
    compute_seconds: float
    batch_size: int
    request_id: str
    """The call's id in the server's log."""


RawStats: TypeAlias = tuple[float, float, int, int]
"""What every call records. Few callers ask for the CallStats, which take longer to make."""


def raw_stats(stats: Any) -> RawStats:
    return stats.queue_seconds, stats.compute_seconds, stats.batch_size, stats.request_id


latest: ContextVar[RawStats | CallStats | None] = ContextVar("matlane_stats", default=None)


def last_stats() -> CallStats | None:
    """The statistics of the last successful call made by this thread or asyncio task."""
    if isinstance(stats := latest.get(), tuple):
        stats = CallStats(*stats[:3], f"{stats[3]:016x}")
        latest.set(stats)
    return stats
