"""The sparsity patterns: three from files, and the others generated from fixed seeds."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse
from numpy.typing import NDArray

FILES = ("cora", "pubmed", "bcsstk13")
BLOCK_SIDE = 16

# A canonical scipy.sparse.csr_array, for which SciPy has no types.
Pattern = Any


def from_positions(rows: NDArray[Any], cols: NDArray[Any], side: int) -> Pattern:
    return scipy.sparse.coo_array((np.ones(len(rows)), (rows, cols)), shape=(side, side)).tocsr()


def _from_mask(mask: NDArray[np.bool_]) -> Pattern:
    rows, cols = np.nonzero(mask)
    return from_positions(rows, cols, len(mask))


def _read(path: Path) -> Pattern:
    matrix = scipy.sparse.coo_array(scipy.io.mmread(path))
    return from_positions(matrix.row, matrix.col, matrix.shape[0])


def window(side: int = 4096) -> Pattern:
    """Sliding-window attention, 128 to each side, with 16 global tokens."""
    band = scipy.sparse.diags_array([1.0] * 257, offsets=range(-128, 129), shape=(side, side))
    tokens, others = np.divmod(np.arange(16 * side), side)
    global_rows = from_positions(tokens, others, side)
    return (band.tocsr() + global_rows + global_rows.T).sorted_indices()


def uniform(side: int, entries: int) -> Pattern:
    chosen = np.random.default_rng(1).choice(side * side, entries, replace=False)
    return from_positions(chosen // side, chosen % side, side)


def _rmat() -> Pattern:
    """A power-law graph: each draw picks a quadrant at each of 16 levels."""
    levels, draws = 16, 1 << 20
    random = np.random.default_rng(2)
    rows, cols = np.zeros((2, draws), dtype=np.int64)
    for _ in range(levels):
        quadrant = random.choice(4, draws, p=(0.57, 0.19, 0.19, 0.05))
        rows, cols = 2 * rows + quadrant // 2, 2 * cols + quadrant % 2
    return from_positions(rows, cols, 1 << levels)


@cache
def blocks() -> Pattern:
    """4096 x 4096, with 5% of its blocks full."""
    kept = np.random.default_rng(3).random((256, 256)) < 0.05
    return _from_mask(kept.repeat(BLOCK_SIDE, axis=0).repeat(BLOCK_SIDE, axis=1))


def standard(data: Path) -> dict[str, Callable[[], Pattern]]:
    """Makers of the six patterns, less those whose files are missing."""
    makers: dict[str, Callable[[], Pattern]] = {}
    for name in FILES:
        path = data / f"{name}.mtx"
        if path.exists():
            makers[name] = partial(_read, path)
        else:
            print(f"SKIPPED: {name}, since there is no {path} (see --data)")
    makers.update(window=window, pruned=partial(uniform, 2048, 2048 * 2048 // 10), rmat=_rmat)
    return {name: cache(maker) for name, maker in makers.items()}
