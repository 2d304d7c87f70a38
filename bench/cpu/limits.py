"""The machine's limits, measured by the loops in limits.cc, and the least time they allow a row."""

import ctypes
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from ours import Backend

# The arithmetic that a dtype's products are done in, and the bytes of a factor there.
_ARITHMETIC = {torch.float64: "float64", torch.int8: "int8"}
_FACTOR_BYTES = {"float32": 4, "float64": 8, "int8": 1}
# Each probe takes about a millisecond.
_STEPS = 500_000
_LEAST_BYTES_READ = 100_000_000
_BEYOND_ANY_CACHE = 1 << 30


@dataclass(frozen=True)
class Cost:
    """What no method can avoid."""

    # Of the result, and of the parts of the operands that it depends on, each counted once.
    bytes: int
    # Two for each multiply-add of a product. Other arithmetic is not counted.
    flops: int = 0
    dtype: torch.dtype = torch.float32


def _best_rate(probe: Callable[[], int]) -> float:
    """The first call also wakes the threads and fills the caches."""
    rates = []
    for _ in range(3):
        start = time.perf_counter()
        done = probe()
        rates.append(done / (time.perf_counter() - start))
    return max(rates)


class Limits:
    """The best rates seen so far. Noise only ever lowers a rate, so more probes give truer ones."""

    def __init__(self, backend: Backend) -> None:
        number, size = ctypes.c_int, ctypes.c_int64
        multiply_add, read = backend.library.bench_multiply_add, backend.library.bench_read
        multiply_add.restype = read.restype = size
        multiply_add.argtypes = [number, number, size]
        read.argtypes = [number, ctypes.c_void_p, size, number, size]
        self._multiply_add = partial(multiply_add, backend.threads)
        self._read = partial(read, backend.threads)
        memory = np.ones(_BEYOND_ANY_CACHE // 8, np.uint64)
        # From a cache line's start, or every other load would span two.
        self._words = memory[-memory.ctypes.data % 64 // 8 :]
        self._peaks: dict[str, float] = defaultdict(float)
        self._bandwidths: dict[int, float] = defaultdict(float)
        self._probe_bandwidth(_BEYOND_ANY_CACHE)
        for arithmetic in list(_FACTOR_BYTES) * 20:
            self._probe_peak(arithmetic)

    def probe(self, cost: Cost) -> None:
        self._probe_peak(_ARITHMETIC.get(cost.dtype, "float32"))
        self._probe_bandwidth(cost.bytes)

    def floor(self, cost: Cost) -> tuple[float, str]:
        """The least seconds that the work can take, and the limit that sets them.

        The bandwidth is that of reading as many bytes over and over, so it is a cache's if they
        fit in one.
        """
        peak = self._peaks[_ARITHMETIC.get(cost.dtype, "float32")]
        sizes = [size for size in self._bandwidths if size >= min(cost.bytes, _BEYOND_ANY_CACHE)]
        bandwidth = max(self._bandwidths[size] for size in sizes)
        return max((cost.flops / peak, "FMA"), (cost.bytes / bandwidth, "bytes"))

    def __str__(self) -> str:
        peaks = ", ".join(f"{rate / 1e9:.0f} in {name}" for name, rate in self._peaks.items())
        return (
            f"Multiply-add peaks, in GFLOP/s: {peaks}. Reads: "
            f"{self._bandwidths[_BEYOND_ANY_CACHE] / 1e9:.0f} GB/s from memory, and up to "
            f"{max(self._bandwidths.values()) / 1e9:.0f} from the caches."
        )

    def _probe_peak(self, arithmetic: str) -> None:
        rate = _best_rate(partial(self._multiply_add, _FACTOR_BYTES[arithmetic], _STEPS))
        self._peaks[arithmetic] = max(self._peaks[arithmetic], rate)

    def _probe_bandwidth(self, size: int) -> None:
        words, passes = self._words[: size // 8], 1 + _LEAST_BYTES_READ // size
        # Caches are fastest with one stream to a thread, and memory with several.
        for streams in (1, 3, 7):
            rate = _best_rate(partial(self._read, words.ctypes.data, len(words), streams, passes))
            self._bandwidths[size] = max(self._bandwidths[size], rate)
