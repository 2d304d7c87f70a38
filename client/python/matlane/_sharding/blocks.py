"""From the row blocks that a matrix is given in, to the rows that each server keeps."""

import hashlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._arrays import dense as arrays
from .._arrays import sparse
from .._arrays.sparse import SparseTensor
from .._errors import DataLoss, InvalidArgument

_ENTRIES_AT_ONCE = 1 << 16

Source: TypeAlias = Any
"""A sparse matrix, or a function without arguments that gives one."""


class Summary(NamedTuple):
    """All that the caller's process needs of a block."""

    # Where each row's entries start, and the last one's end.
    offsets: NDArray[np.int64]
    columns: int
    dtype: str


class Piece(NamedTuple):
    """Some rows of a block, counted from its first."""

    number: int
    source: Source
    start: int
    stop: int
    # What the block's summary said.
    shape: tuple[int, int]
    entries: int


class Rows(NamedTuple):
    """A shard, without the columns in which it has no entry."""

    matrix: Any
    # The whole matrix's column for each of its own.
    columns: NDArray[Any]

    def digest(self) -> bytes:
        digest = hashlib.sha256(repr((self.matrix.shape, self.matrix.dtype)).encode())
        for part in self.columns, self.matrix.indptr, self.matrix.indices, self.matrix.data:
            digest.update(np.ascontiguousarray(part).data)
        return digest.digest()


def read(name: str, source: Source) -> Any:
    """As SciPy's CSR array, which may share the source's memory."""
    import scipy.sparse

    x = source() if callable(source) else source
    if not arrays.is_scipy_sparse(x):
        tensor = x if isinstance(x, SparseTensor) else sparse.from_foreign(x)
        if tensor is None:
            raise InvalidArgument(
                f"{name} is a {type(x).__name__}, but must be a sparse matrix, such as a "
                "scipy.sparse.csr_array"
            )
        arrays.refuse_gradient(name, tensor.values, "a sharded matrix")
        x = tensor.to_scipy()
    if x.ndim != 2:
        raise InvalidArgument(f"{name} has shape {list(x.shape)}, but must be a matrix")
    arrays.as_array(name, np.empty(0, x.dtype))
    return scipy.sparse.csr_array(x)


def summarize(name: str, source: Source) -> Summary:
    x = read(name, source)
    return Summary(x.indptr.astype(np.int64), int(x.shape[1]), x.dtype.name)


def balance(offsets: NDArray[np.int64], shards: int) -> list[int]:
    """Each shard's first row, and the end. Each cut is the nearest to an equal share of entries."""
    rows = len(offsets) - 1
    if offsets[-1] == 0:
        return [rows * i // shards for i in range(shards + 1)]
    shares = np.arange(1, shards) * (offsets[-1] / shards)
    after = np.searchsorted(offsets, shares)
    cuts = np.where(offsets[after] - shares <= shares - offsets[after - 1], after, after - 1)
    return [0, *cuts.tolist(), rows]


def plan(sources: Sequence[Source], summaries: Sequence[Summary], shards: int) -> list[list[Piece]]:
    """What each shard takes of the blocks, which follow each other from the top."""
    first = summaries[0]
    for i, summary in enumerate(summaries):
        if (summary.columns, summary.dtype) != (first.columns, first.dtype):
            raise InvalidArgument(
                f"block {i} has {summary.columns} columns of {summary.dtype}, but block 0 has "
                f"{first.columns} of {first.dtype}"
            )
    counts = [np.diff(summary.offsets) for summary in summaries]
    cuts = balance(np.concatenate([[0], *counts]).cumsum(), shards)
    tops = np.cumsum([0, *map(len, counts)])

    def piece(block: int, start: int, stop: int) -> Piece:
        offsets, rows = summaries[block].offsets, len(counts[block])
        low, high = (int(np.clip(row - tops[block], 0, rows)) for row in (start, stop))
        entries = int(offsets[high] - offsets[low])
        return Piece(block, sources[block], low, high, (rows, first.columns), entries)

    def pieces(start: int, stop: int) -> list[Piece]:
        if start == stop:
            # A shard without rows still needs the dtype.
            return [piece(0, 0, 0)]
        top, bottom = np.searchsorted(tops, [start, stop - 1], "right") - 1
        return [piece(block, start, stop) for block in range(top, bottom + 1)]

    return [pieces(*bounds) for bounds in zip(cuts, cuts[1:], strict=False)]


def assemble(pieces: Sequence[Piece], resolve: Callable[[Source], Source]) -> Rows:
    """It holds one whole block at a time."""
    import scipy.sparse

    def rows_of(piece: Piece) -> Any:
        block = read(f"block {piece.number}", resolve(piece.source))
        rows = block[piece.start : piece.stop]
        if (block.shape, rows.nnz) != (piece.shape, piece.entries):
            raise DataLoss(f"block {piece.number} has changed since it was first read")
        return rows

    x = scipy.sparse.vstack([rows_of(piece) for piece in pieces], format="csr")
    # NumPy's return_inverse would take four times the shard's memory.
    columns, places = np.unique(x.indices), np.empty_like(x.indices)
    for start in range(0, x.nnz, _ENTRIES_AT_ONCE):
        part = slice(start, start + _ENTRIES_AT_ONCE)
        places[part] = columns.searchsorted(x.indices[part])
    parts = x.data, places, x.indptr
    return Rows(scipy.sparse.csr_array(parts, shape=(x.shape[0], len(columns))), columns)
