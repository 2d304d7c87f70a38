"""The sparse operators' kernels, against PyTorch, MKL, SciPy and NumPy."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import product

import mkl_sparse
import numpy as np
import patterns
import scipy.sparse
import torch
from limits import Cost
from measure import Contender, Contest, Row
from ours import Backend, Call
from patterns import Pattern
from torch import Tensor

ValueMap = Callable[[Tensor], Tensor]


class Problem:
    """One pattern with random operands, and each peer's preferred form of them.

    The peers have no fast half-precision kernels, so they are given the same numbers as float32.
    """

    def __init__(self, backend: Backend, pattern: Pattern, width: int, dtype: torch.dtype) -> None:
        torch.manual_seed(0)
        self.backend, self._dtype = backend, dtype
        self.shape = pattern.shape
        self.offsets = torch.from_numpy(pattern.indptr).int()
        self.columns = torch.from_numpy(pattern.indices).int()
        self.values = torch.randn(pattern.nnz).to(dtype).float()
        self.q, self.k, self.v = torch.randn(3, self.shape[0], width).to(dtype).float()
        self.scale = width**-0.5
        lengths = np.diff(pattern.indptr)
        self._starts, self._lengths = pattern.indptr[:-1][lengths > 0], lengths[lengths > 0]
        self.positions = torch.from_numpy(np.stack(pattern.nonzero())).long()
        self._scipy = scipy.sparse.csr_array(
            (self.values.numpy(), self.columns.numpy(), self.offsets.numpy()), self.shape
        )

    def call(self, name: str, dense: list[Tensor], sparse: Tensor | None = None) -> Call:
        sparse = self.csr(self.values) if sparse is None else sparse
        arrays = [sparse.crow_indices().int(), sparse.col_indices().int()]
        arrays.append(sparse.values().to(self._dtype).contiguous())
        return Call(self.backend, name, [x.to(self._dtype) for x in dense] + arrays, self.shape)

    def cost(
        self, value_arrays: int, by_row: int = 0, by_column: int = 0, dense_results: int = 0
    ) -> Cost:
        """Of an operator that moves so many arrays of the pattern's values, reads so many dense
        operands by the entries' rows and columns, and writes so many dense results.

        Each operand read by column takes one product. Softmax has none, and needs no columns.
        """
        entries, width = len(self.values), self.q.shape[1]
        used_columns = int(self.columns.bincount().count_nonzero())
        rows = (
            by_row * len(self._lengths) + by_column * used_columns + dense_results * self.shape[0]
        )
        indices = self.offsets.nbytes + (self.columns.nbytes if by_column else 0)
        size = indices + (value_arrays * entries + rows * width) * self._dtype.itemsize
        return Cost(size, 2 * by_column * entries * width)

    def csr(self, values: Tensor) -> Tensor:
        return torch.sparse_csr_tensor(self.offsets, self.columns, values, self.shape)

    def coo(self, values: Tensor) -> Tensor:
        return torch.sparse_coo_tensor(self.positions, values, self.shape, is_coalesced=True)

    def torch_softmax(self, values: Tensor) -> Tensor:
        result: Tensor = torch.sparse.softmax(self.coo(values), 1).values()
        return result

    def numpy_softmax(self, values: Tensor) -> Tensor:
        x = values.numpy()
        y = x - np.maximum.reduceat(x, self._starts).repeat(self._lengths)
        np.exp(y, out=y)
        y /= np.add.reduceat(y, self._starts).repeat(self._lengths)
        return torch.from_numpy(y)

    def torch_spmm(self, values: Tensor) -> Tensor:
        return self.csr(values) @ self.v.to(values.dtype)

    def scipy_spmm(self, values: Tensor) -> Tensor:
        self._scipy.data = values.numpy()
        return torch.from_numpy(self._scipy @ self.v.numpy())

    def sampler(self, dtype: torch.dtype, alpha: float) -> Callable[[], Tensor]:
        mask, q, k = self.csr(self.values.to(dtype)), self.q.to(dtype), self.k.to(dtype).T
        return lambda: torch.sparse.sampled_addmm(mask, q, k, beta=0, alpha=alpha).values()


def _masked_matmul(p: Problem) -> Contest:
    peers = {"PyTorch": p.sampler(torch.float32, 1)}
    ours, expected = p.call("masked_matmul", [p.q, p.k]), p.sampler(torch.float64, 1)()
    return Contest(ours, peers, expected, p.cost(1, by_row=1, by_column=1), resident=True)


def _softmax(p: Problem) -> Contest:
    coo = p.coo(p.values)
    peers: dict[str, Contender] = {
        "PyTorch": lambda: torch.sparse.softmax(coo, 1),
        "NumPy": lambda: p.numpy_softmax(p.values),
    }
    ours, expected = p.call("sparse_softmax", []), p.numpy_softmax(p.values.double())
    return Contest(ours, peers, expected, p.cost(2), resident=True)


def _sparse_matmul(p: Problem) -> Contest:
    csr = p.csr(p.values)
    peers: dict[str, Contender] = {
        "PyTorch": lambda: csr @ p.v,
        "PyTorch reduce": lambda: torch.sparse.mm(csr, p.v, "sum"),
        "SciPy": lambda: p.scipy_spmm(p.values),
        **mkl_sparse.products(csr, p.v),
    }
    ours, expected = p.call("sparse_matmul", [p.v]), p.torch_spmm(p.values.double())
    cost = p.cost(1, by_column=1, dense_results=1)
    return Contest(ours, peers, expected, cost, resident=True)


def attention(p: Problem) -> Contest:
    def chain(softmax: ValueMap, spmm: ValueMap, dtype: torch.dtype) -> Callable[[], Tensor]:
        scores = p.sampler(dtype, p.scale)
        return lambda: spmm(softmax(scores()))

    softmaxes = {"PyTorch": p.torch_softmax, "NumPy": p.numpy_softmax}
    products: dict[str, ValueMap] = {
        "PyTorch": p.torch_spmm,
        "reduce": lambda weights: torch.sparse.mm(p.csr(weights), p.v, "sum"),
        "SciPy": p.scipy_spmm,
        **mkl_sparse.product_of_new_values(p.csr(p.values), p.v),
    }
    peers = {
        f"{first} + {second}": chain(softmaxes[first], products[second], torch.float32)
        for first, second in product(softmaxes, products)
    }
    expected = chain(p.numpy_softmax, p.torch_spmm, torch.float64)()
    cost = p.cost(0, by_row=1, by_column=2, dense_results=1)
    return Contest(
        p.call("sparse_attention", [p.q, p.k, p.v]), peers, expected, cost, resident=True
    )


def _blocks_against_csr(name: str, p: Problem) -> Contest:
    def blocked(values: Tensor) -> Tensor:
        return p.csr(values).to_sparse_bsr((patterns.BLOCK_SIDE, patterns.BLOCK_SIDE))

    dense, contest = {
        "masked_matmul": ([p.q, p.k], _masked_matmul),
        "sparse_matmul": ([p.v], _sparse_matmul),
        "sparse_attention": ([p.q, p.k, p.v], attention),
    }[name]
    as_csr = contest(p)
    ours = p.call(name, dense, blocked(p.values))
    peer = as_csr.ours.whole()
    order = None
    if name == "masked_matmul":
        order = blocked(torch.arange(len(p.values))).values().flatten()
    peers = {"Matlane on CSR": peer.steady}
    return Contest(ours, peers, as_csr.expected, as_csr.cost, resident=True, order=order)


OPERATORS = {
    "MaskedMatmul": _masked_matmul,
    "SparseSoftmax": _softmax,
    "SparseMatmul": _sparse_matmul,
    "SparseAttention": attention,
}


def rows(
    backend: Backend, makers: Mapping[str, Callable[[], Pattern]], variants: bool
) -> Iterator[Row]:
    def make(
        contest: Callable[[Problem], Contest],
        pattern: Callable[[], Pattern],
        width: int = 64,
        dtype: torch.dtype = torch.float32,
    ) -> Contest:
        return contest(Problem(backend, pattern(), width, dtype))

    # Softmax's fastest peer has one thread, so it is left to the families, which give us one too.
    products = {group: contest for group, contest in OPERATORS.items() if contest is not _softmax}
    for (group, contest), (name, pattern) in product(products.items(), makers.items()):
        yield Row("sparse", group, name, partial(make, contest, pattern))
    settings = {
        "width 16": (16, torch.float32),
        "width 256": (256, torch.float32),
        "float16": (64, torch.float16),
    }
    for (suffix, setting), (group, contest) in product(settings.items(), products.items()):
        if variants:
            for name, pattern in makers.items():
                variant = partial(make, contest, pattern, *setting)
                yield Row("variants", f"{group} {suffix}", name, variant)
    for name in ("masked_matmul", "sparse_matmul", "sparse_attention"):
        blocked = partial(make, partial(_blocks_against_csr, name), patterns.blocks)
        yield Row("blocks", "BSR 16x16", name, blocked)
