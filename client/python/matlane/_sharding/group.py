"""Products and attention over all the shards at once, on arrays without gradients."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np

from .._arrays import dense as arrays
from .._arrays.dense import Array, Raw
from .._arrays.dtypes import dtype_of
from .._arrays.sparse import SparseTensor
from .._client import Client
from .._errors import prefixing
from .._transport.handle import Handle
from .shard import Shard

T = TypeVar("T")


def in_parallel(work: Callable[[int], T], shards: int) -> list[T]:
    """Gives each shard's result, or the first error with its shard's number."""

    def named(i: int) -> T:
        with prefixing(f"shard {i}"):
            return work(i)

    pool = ThreadPoolExecutor(shards, "matlane-shard")
    try:
        return list(pool.map(named, range(shards)))
    finally:
        pool.shutdown(wait=False)


class Group:
    """An operand's rows are along its last axis but one, or its only one."""

    def __init__(self, shards: Sequence[Shard], width: int) -> None:
        self.shards = shards
        self.tops = [0, *itertools.accumulate(shard.rows for shard in shards)]
        self.shape = self.tops[-1], width

    def product(self, b: Array, reduce: str, options: dict[str, Any]) -> Array:
        def work(i: int, ml: Client, a: Handle) -> Array:
            return ml.sparse_matmul(a, self._read(i, b), reduce=reduce, **options)

        return _join(self._each(work))

    def transposed_product(self, b: Array, options: dict[str, Any]) -> Array:
        def work(i: int, ml: Client, a: Handle) -> Array:
            return ml.sparse_matmul(a, self._own(i, b), trans_a=True, **options)

        return self._add_up(self._each(work))

    def product_gradient(
        self, b: Array, grad: Array, reduce: str, options: dict[str, Any]
    ) -> Array:
        if reduce == "sum":
            return self.transposed_product(grad, options)

        def work(i: int, ml: Client, a: Handle) -> Array:
            # In a program, the matrix's own gradient is neither computed nor sent.
            p = ml.program()
            _, db = p.sparse_matmul_grad(a, p.input("b"), p.input("grad"), reduce=reduce)
            return p.run(b=self._read(i, b), grad=self._own(i, grad), outputs=db, **options)

        return self._add_up(self._each(work))

    def attention(self, q: Array, k: Array, v: Array, keywords: dict[str, Any]) -> Array:
        def work(i: int, ml: Client, a: Handle) -> Array:
            return ml.sparse_attention(*self._attended(i, q, k, v, a), **keywords)

        return _join(self._each(work))

    def attention_gradients(
        self, q: Array, k: Array, v: Array, grad: Array, keywords: dict[str, Any]
    ) -> list[Array]:
        def work(i: int, ml: Client, a: Handle) -> tuple[Array, ...]:
            operands = *self._attended(i, q, k, v, a), self._own(i, grad)
            return ml.sparse_attention_grad(*operands, **keywords)

        dq, dk, dv = zip(*self._each(work), strict=True)
        return [_join(dq), self._add_up(dk), self._add_up(dv)]

    def _each(self, work: Callable[[int, Client, Handle], T]) -> list[T]:
        return in_parallel(
            lambda i: self.shards[i].call(lambda ml, a: work(i, ml, a)), len(self.shards)
        )

    def _own(self, i: int, x: Array) -> Array:
        """The rows that belong to a shard's rows."""
        return _like(x, _data(x)[_rows(x, slice(self.tops[i], self.tops[i + 1]))])

    def _read(self, i: int, x: Array) -> Array:
        """The rows that a shard's entries read."""
        if len(columns := self.shards[i].columns) == self.shape[1]:
            return x
        return _like(x, _data(x).take(columns, _axis(x)))

    def _attended(self, i: int, q: Array, k: Array, v: Array, mask: Any) -> tuple[Any, ...]:
        # A mask of only zeros is refused, which is right only if the whole matrix is one.
        if not self.shards[i].has_nonzero and any(shard.has_nonzero for shard in self.shards):
            mask = SparseTensor("coo", mask.shape, np.empty(0, bool), indices=[[], []])
        return self._own(i, q), self._read(i, k), self._read(i, v), mask

    def _add_up(self, parts: Sequence[Array]) -> Array:
        """Each part has the rows that its shard reads."""
        first, dtype = parts[0], dtype_of(parts[0])
        wide = "float32" if dtype in arrays.HALVES else dtype
        shape = list(first.shape)
        shape[_axis(first)] = self.shape[1]
        total = np.zeros(shape, wide)
        for shard, part in zip(self.shards, parts, strict=True):
            total[_rows(first, shard.columns)] += _data(arrays.cast(part, wide))
        return _like(first, _data(arrays.cast(total, dtype)))


def _axis(x: Array) -> int:
    return max(int(x.ndim) - 2, 0)


def _rows(x: Array, rows: Any) -> tuple[Any, ...]:
    return *[slice(None)] * _axis(x), rows


def _data(x: Array) -> Any:
    """NumPy moves the rows, as PyTorch's threads would spin beside a server afterwards."""
    return arrays.to_raw(x).data


def _like(x: Array, data: Any) -> Array:
    return arrays.from_raw(Raw(dtype_of(x), data), arrays.is_torch(x))


def _join(parts: Iterable[Array]) -> Array:
    first, *_ = parts = list(parts)
    return _like(first, np.concatenate([_data(part) for part in parts], _axis(first)))
