"""Copies large arrays on several cores, since one alone gets only part of the memory's speed."""

import contextlib
import functools
import os
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeAlias

from numpy.typing import NDArray

Copy: TypeAlias = tuple[NDArray[Any], NDArray[Any]]
"""A target, which is contiguous, and a source of the same shape."""

# A smaller share takes less time than waking a thread does.
_LEAST_SHARE_BYTES = 3 << 19
_MOST_THREADS = 4


@functools.cache
def _helpers(process: int) -> ThreadPoolExecutor:
    """By process, since threads do not survive fork()."""
    return ThreadPoolExecutor(_MOST_THREADS - 1, "matlane-copy")


class _Share:
    """Copied once, by whichever thread comes first."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.copies: list[Copy] = []

    def finish(self) -> None:
        with self._lock:
            for target, source in self.copies:
                target[...] = source
            self.copies = []


def _divide(copies: Sequence[Copy], total_bytes: int, count: int) -> Iterator[_Share]:
    """Into `count` shares of about equal size, by cutting arrays along their first axis."""
    share, room = _Share(), total_bytes // count + 1
    for target, source in copies:
        if source.flags.c_contiguous:
            target, source = target.reshape(-1), source.reshape(-1)
        while count > 1 and target.nbytes > room:
            rows = room * len(target) // target.nbytes
            share.copies.append((target[:rows], source[:rows]))
            yield share
            total_bytes -= sum([part.nbytes for part, _ in share.copies])
            target, source, count = target[rows:], source[rows:], count - 1
            share, room = _Share(), total_bytes // count + 1
        share.copies.append((target, source))
        room -= target.nbytes
    yield share


def copy_all(copies: Sequence[Copy]) -> None:
    total_bytes = sum([target.nbytes for target, _ in copies])
    count = total_bytes // _LEAST_SHARE_BYTES
    if count < 2 or (count := min(count, _MOST_THREADS, len(os.sched_getaffinity(0)))) < 2:
        for target, source in copies:
            target[...] = source
        return
    shares = list(_divide(copies, total_bytes, count))
    # While the interpreter exits, the pool takes no work.
    with contextlib.suppress(RuntimeError):
        for share in shares[1:]:
            _helpers(os.getpid()).submit(share.finish)
    for share in shares:
        share.finish()
