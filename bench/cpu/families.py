"""Families of sparsity patterns, drawn from a seed."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import scipy.sparse
from numpy.random import Generator
from numpy.typing import NDArray
from patterns import Pattern, from_positions

# Each family has one draw from each decade of entries.
DECADES = (4, 5, 6)
WIDEST, WIDEST_VECTORS = 300, 8
# A draw with many rows gets a width at which each dense operand stays within this.
MOST_DENSE_ELEMENTS = 1 << 25


@dataclass(frozen=True)
class Draw:
    family: str
    pattern: Pattern
    width: int
    # For the products with 1 to 8 columns.
    vectors: int


def _log_uniform(random: Generator, low: float, high: float) -> int:
    """An integer from `low` to `high`, with each order of magnitude equally likely."""
    return int(math.exp(random.uniform(math.log(low), math.log(high + 1))))


def _shuffled(random: Generator, pattern: Pattern) -> Pattern:
    ids, entries = random.permutation(pattern.shape[0]), pattern.tocoo()
    return from_positions(ids[entries.row], ids[entries.col], len(ids))


def _diagonals(side: int, offsets: NDArray[Any]) -> Pattern:
    offsets = np.unique(offsets[abs(offsets) < side])
    ones = np.ones(len(offsets), np.float32)
    return scipy.sparse.diags_array(ones, offsets=offsets, shape=(side, side)).tocsr()


def _power_law(random: Generator, entries: int) -> Pattern:
    """Both ends of an edge are drawn by the nodes' weights, and the ids are shuffled."""
    nodes = entries // _log_uniform(random, 4, min(64, entries**0.5 / 4))
    weights = np.arange(1, nodes + 1) ** (-1 / random.uniform(1.1, 1.9))
    counts = random.multinomial(entries, weights / weights.sum())
    sources = np.repeat(random.permutation(nodes), counts)
    return from_positions(sources, random.permutation(sources), nodes)


def _mesh(random: Generator, entries: int) -> Pattern:
    """A grid of 2 or 3 dimensions with 1 to 3 unknowns a point. Half are numbered at random."""
    dimensions, unknowns = int(random.integers(2, 4)), int(random.integers(1, 4))
    corners, shuffle = random.random(2) < 0.5
    neighbours = 3**dimensions if corners else 2 * dimensions + 1
    side = math.ceil((entries / neighbours / unknowns**2) ** (1 / dimensions))
    line = grid = _diagonals(side, np.arange(-1, 2))
    for _ in range(dimensions - 1):
        grid = (scipy.sparse.kron if corners else scipy.sparse.kronsum)(grid, line, format="csr")
    grid = scipy.sparse.kron(grid, np.ones((unknowns, unknowns), np.float32), format="csr")
    return _shuffled(random, grid) if shuffle else grid


def _uniform(random: Generator, entries: int) -> Pattern:
    side = entries // _log_uniform(random, 4, min(512, entries**0.5 / 2))
    rows, cols = random.integers(side, size=(2, entries))
    return from_positions(rows, cols, side)


def _window(random: Generator, entries: int) -> Pattern:
    """Causal or symmetric. Half have up to 8 global tokens."""
    length = _log_uniform(random, 16, min(1024, entries**0.5 / 2))
    side, before = entries // length, length - 1 if random.random() < 0.5 else length // 2
    count = int(random.integers(1, 9)) if random.random() < 0.5 else 0
    tokens, others = np.divmod(np.arange(min(count, length // 8) * side), side)
    global_rows = from_positions(tokens, others, side)
    return _diagonals(side, np.arange(length) - before) + global_rows + global_rows.T


def _strided(random: Generator, entries: int) -> Pattern:
    """A window with gaps of 1 to 7, or a causal window of n with every nth token before it."""
    if random.random() < 0.5:
        length = _log_uniform(random, 16, min(512, entries**0.5 / 4))
        offsets = (np.arange(length) - length // 2) * random.integers(2, 9)
        return _diagonals(entries // length, offsets)
    stride = _log_uniform(random, 8, min(256, entries ** (1 / 3)))
    side = int(stride * ((stride**2 + 2 * entries / stride) ** 0.5 - stride))
    return _diagonals(side, -np.concatenate([np.arange(stride), np.arange(0, side, stride)]))


def _block_mask(random: Generator, entries: int) -> Pattern:
    """Blocks of 4 to 64 a side, on the diagonal and at random."""
    block = 2 ** int(random.integers(2, min(6, int(math.log2(entries)) // 2 - 3) + 1))
    blocks = entries // block**2
    per_row = _log_uniform(random, 2, min(32, blocks**0.5 / 2))
    side = blocks // per_row
    cols = random.integers(side, size=(side, per_row))
    cols[:, 0] = np.arange(side)
    kept = from_positions(np.arange(side).repeat(per_row), cols.ravel(), side)
    return scipy.sparse.kron(kept, np.ones((block, block), np.float32), format="csr")


def _small_graphs(random: Generator, entries: int) -> Pattern:
    """Random graphs of about 16 to 256 nodes, along the diagonal."""
    degree, mean = _log_uniform(random, 2, 8), _log_uniform(random, 16, 256)
    sizes = random.integers(mean // 2, 3 * mean // 2, size=entries // (degree * mean) + 1)
    graphs = np.arange(len(sizes)).repeat(sizes * degree)
    ends = (sizes.cumsum() - sizes)[graphs] + random.integers(sizes[graphs], size=(2, len(graphs)))
    return from_positions(ends[0], ends[1], int(sizes.sum()))


FAMILIES: dict[str, Callable[[Generator, int], Pattern]] = {
    "power law": _power_law,
    "mesh": _mesh,
    "uniform": _uniform,
    "window": _window,
    "strided": _strided,
    "block mask": _block_mask,
    "small graphs": _small_graphs,
}


def with_widths(random: Generator, family: str, pattern: Pattern) -> Draw:
    widest = min(WIDEST, MOST_DENSE_ELEMENTS // pattern.shape[0])
    vectors = _log_uniform(random, 1, WIDEST_VECTORS)
    return Draw(family, pattern, int(random.integers(1, widest + 1)), vectors)


def _draw(seed: int, family: str, decade: int) -> Draw:
    random = np.random.default_rng([seed, list(FAMILIES).index(family), decade])
    pattern = FAMILIES[family](random, _log_uniform(random, 10**decade, 10 ** (decade + 1)))
    pattern = scipy.sparse.csr_array(pattern)
    pattern.eliminate_zeros()
    pattern.sum_duplicates()
    return with_widths(random, family, pattern)


def draws(seed: int) -> Iterator[tuple[str, Callable[[], Draw]]]:
    """Each draw's name and maker. A draw does not depend on which others are made."""
    for family, decade in product(FAMILIES, DECADES):
        yield f"{family} 1e{decade}", partial(_draw, seed, family, decade)
