"""Copies large arrays on several cores, since one alone gets only part of the memory's speed."""

import contextlib
import functools
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

# A smaller part takes less time than waking a thread does.
_LEAST_PART_BYTES = 2 << 20
_MOST_THREADS = 4


@functools.cache
def _helpers(process: int) -> ThreadPoolExecutor:
    """By process, since threads do not survive fork()."""
    return ThreadPoolExecutor(_MOST_THREADS - 1, "matlane-copy")


class _Part:
    """Copied once, by whichever thread comes first."""

    def __init__(self, target: NDArray[Any], source: NDArray[Any]) -> None:
        self._lock = threading.Lock()
        self._arrays: tuple[NDArray[Any], NDArray[Any]] | None = target, source

    def finish(self) -> None:
        with self._lock:
            if self._arrays:
                target, source = self._arrays
                target[...] = source
                self._arrays = None


def copy_into(target: NDArray[Any], source: NDArray[Any]) -> NDArray[Any]:
    """They have one shape, and `target` is contiguous. Returns it."""
    count = target.nbytes // _LEAST_PART_BYTES
    if count < 2 or (count := min(count, _MOST_THREADS, len(os.sched_getaffinity(0)))) < 2:
        target[...] = source
        return target
    arrays = [x.reshape(-1) if source.flags.c_contiguous else x for x in (target, source)]
    parts = list(map(_Part, *(np.array_split(x, count) for x in arrays)))
    # While the interpreter exits, the pool takes no work.
    with contextlib.suppress(RuntimeError):
        for part in parts[1:]:
            _helpers(os.getpid()).submit(part.finish)
    for part in parts:
        part.finish()
    return target
