"""The sparse operators as a user calls them, on resident operands, beside the strongest peers."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from statistics import median

import mkl_sparse
import torch
from families import Draw
from limits import Cost
from measure import TOLERANCES, Contender, check, medians
from ours import Backend
from sparse_rows import Problem, ValueMap
from torch import Tensor
from torch_geometric.utils import softmax as pyg_softmax

import matlane

VECTORS = "SparseMatmul, 1 to 8 columns"
# For the geometric mean over the draws.
TARGETS = {
    "MaskedMatmul": 3,
    "SparseSoftmax": 4,
    "SparseMatmul": 3.5,
    VECTORS: 1.3,
    "SparseAttention": 4.5,
}
ROUNDS = 3
SECONDS_PER_ENTRY_TO_ANALYSE, CALLS_TO_CHOOSE = 40e-9, 8
# These peers have one thread, and so meet a server that has one.
SINGLE_THREADED = ("NumPy", "SciPy")


@dataclass(frozen=True)
class Servers:
    threaded: matlane.Client
    single: matlane.Client


@dataclass(frozen=True)
class Result:
    """Of the peer that does best against Matlane at its own number of threads. In seconds."""

    work: str
    width: int | None
    peer: str
    theirs: float
    ours: float
    # With the result left on the server, and the server's time computing it.
    kept: float
    kernels: float
    # How much longer than the first the call took that analysed the pattern.
    analysis: float
    cost: Cost

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours


class _Call:
    """One method of a client, on operands that it makes resident."""

    def __init__(self, ml: matlane.Client, method: str, operands: list[Tensor]) -> None:
        keywords = {"trans_y": True} if method == "masked_matmul" else {}
        self._call = partial(getattr(ml, method), *map(ml.put, operands), **keywords)
        self._kernel_seconds: list[float] = []

    def warm_up(self, entries: int) -> None:
        """Lets the server analyse the pattern, and time the ways to go through it."""
        while sum(self._kernel_seconds) < entries * SECONDS_PER_ENTRY_TO_ANALYSE:
            self.kept()
        for _ in range(CALLS_TO_CHOOSE):
            self.kept()
        self._warm_up_seconds, self._kernel_seconds = self._kernel_seconds, []

    def __call__(self) -> object:
        return self._call()

    def kept(self) -> None:
        """The result is released at once, which the call pays for too."""
        self._call(keep=True)
        stats = matlane.last_stats()
        assert stats
        self._kernel_seconds.append(stats.compute_seconds)

    @property
    def kernels(self) -> float:
        return median(self._kernel_seconds)

    @property
    def analysis(self) -> float:
        return max(max(self._warm_up_seconds) - self._warm_up_seconds[0], 0)


def _values(result: object) -> object:
    return result.values if isinstance(result, matlane.SparseTensor) else result


class Contests:
    """One draw's."""

    def __init__(self, backend: Backend, servers: Servers, draw: Draw, compiled: bool) -> None:
        self._backend, self._servers, self._draw, self._compiled = backend, servers, draw, compiled
        self._p = p = Problem(backend, draw.pattern, draw.width, torch.float32)
        rows, offsets = p.positions[0], p.offsets.long()
        self._softmaxes: dict[str, ValueMap] = {
            "PyTorch": p.torch_softmax,
            "NumPy": p.numpy_softmax,
            "PyG": lambda x: pyg_softmax(x, rows, num_nodes=p.shape[0]),
            "PyG, by offsets": lambda x: pyg_softmax(x, ptr=offsets),
        }

    def _contest(
        self,
        work: str,
        call: tuple[str, list[Tensor]],
        peers: Mapping[str, Contender],
        expected: Tensor,
        cost: Cost,
    ) -> Result:
        ours = {"threaded": _Call(self._servers.threaded, *call)}
        if any(name in SINGLE_THREADED for name in peers):
            ours["single"] = _Call(self._servers.single, *call)
        for contender in ours.values():
            contender.warm_up(0 if work == "SparseSoftmax" else len(self._p.values))
        contenders: dict[str, Contender] = {**ours, **peers}
        for name, each in contenders.items():
            check(f"{work} by {name}", _values(each()), expected, TOLERANCES[torch.float32])
        rivals = [name for name in peers if name not in SINGLE_THREADED]
        kept = {f"{name}, kept": contender.kept for name, contender in ours.items()}
        seconds = medians(contenders | kept, rivals, ROUNDS)
        match = {
            name: "threaded" if name in rivals else "single" for name in seconds.keys() & peers
        }
        best = min(match, key=lambda name: seconds[name] / seconds[match[name]])
        own = match[best]
        width = call[1][-1].shape[1] if work == VECTORS else self._draw.width
        return Result(
            work,
            None if work == "SparseSoftmax" else width,
            best,
            seconds[best],
            seconds[own],
            seconds[f"{own}, kept"],
            ours[own].kernels,
            ours[own].analysis,
            cost,
        )

    def masked_matmul(self) -> Result:
        p = self._p
        call = "masked_matmul", [p.q, p.k, p.csr(p.values)]
        peers, expected = {"PyTorch": p.sampler(torch.float32, 1)}, p.sampler(torch.float64, 1)()
        return self._contest("MaskedMatmul", call, peers, expected, p.cost(1, 1, 1))

    def softmax(self) -> Result:
        p = self._p
        peers: dict[str, Contender] = {n: partial(f, p.values) for n, f in self._softmaxes.items()}
        peers["PyTorch"] = partial(torch.sparse.softmax, p.coo(p.values), 1)
        call, expected = ("softmax", [p.csr(p.values)]), p.numpy_softmax(p.values.double())
        return self._contest("SparseSoftmax", call, peers, expected, p.cost(2))

    def sparse_matmul(self, work: str) -> Result:
        p = self._p
        if work == VECTORS:
            p = Problem(self._backend, self._draw.pattern, self._draw.vectors, torch.float32)
        csr = p.csr(p.values)
        peers: dict[str, Contender] = {"SciPy": partial(p.scipy_spmm, p.values)}
        peers |= mkl_sparse.products(csr, p.v)
        if work != VECTORS:
            peers["PyTorch"] = lambda: csr @ p.v
            peers["PyTorch reduce"] = partial(torch.sparse.mm, csr, p.v, "sum")
        call, expected = ("sparse_matmul", [csr, p.v]), p.torch_spmm(p.values.double())
        return self._contest(work, call, peers, expected, p.cost(1, 0, 1, 1))

    def attention(self) -> Result:
        p = self._p

        def fastest(ways: Mapping[str, ValueMap]) -> str:
            seconds = medians({n: partial(f, p.values) for n, f in ways.items()}, ways, 1)
            return min(seconds, key=seconds.__getitem__)

        products: dict[str, ValueMap] = {
            "PyTorch": p.torch_spmm,
            "reduce": lambda weights: torch.sparse.mm(p.csr(weights), p.v, "sum"),
            "SciPy": p.scipy_spmm,
            **mkl_sparse.product_of_new_values(p.csr(p.values), p.v),
        }
        first, second = fastest(self._softmaxes), fastest(products)
        scores, softmax, product = (
            p.sampler(torch.float32, p.scale),
            self._softmaxes[first],
            products[second],
        )
        peers: dict[str, Contender] = {f"{first} + {second}": lambda: product(softmax(scores()))}
        if self._compiled:
            import compiled_peers

            peers |= compiled_peers.attention(p)
        expected = p.torch_spmm(p.numpy_softmax(p.sampler(torch.float64, p.scale)()))
        call = "sparse_attention", [p.q, p.k, p.v, p.csr(torch.ones_like(p.values))]
        return self._contest("SparseAttention", call, peers, expected, p.cost(0, 1, 2, 1))

    def __iter__(self) -> Iterator[tuple[str, Callable[[], Result]]]:
        products = (partial(self.sparse_matmul, work) for work in ("SparseMatmul", VECTORS))
        return zip(
            TARGETS, (self.masked_matmul, self.softmax, *products, self.attention), strict=True
        )
