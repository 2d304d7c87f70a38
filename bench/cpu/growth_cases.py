"""Every operator at a multiple of its usual size, with the result that it must give."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import dense_rows
import patterns
import sparse_rows
import torch
from measure import Contest
from ours import Backend, Call
from patterns import Pattern
from sparse_rows import Problem
from torch import Tensor

HUGE_SIDE, HUGE_ROW_LENGTH = 1 << 40, 8


@dataclass(frozen=True)
class Sample:
    call: Call
    # The values of the call's first result.
    expected: Tensor
    # In any unit.
    work: int


@dataclass(frozen=True)
class Case:
    name: str
    # Takes the multiple.
    make: Callable[[Backend, int], Sample]


def _dense(name: str, make: Callable[[Backend, int], Contest]) -> Case:
    def sample(backend: Backend, scale: int) -> Sample:
        contest = make(backend, scale)
        return Sample(contest.ours, contest.expected, scale)

    return Case(name, sample)


def _gemm(name: str, first: int, *rest: int) -> Case:
    return _dense(name, lambda backend, n: dense_rows.gemm(backend, None, (n * first, *rest)))


def _rowwise(name: str, operation: str) -> Case:
    return _dense(name, lambda backend, n: dense_rows.other(backend, operation, n * 2048))


@cache
def _pattern(name: str, scale: int) -> Pattern:
    if name == "window":
        return patterns.window(4096 * scale)
    return patterns.uniform(20_000 * scale, 110_000 * scale)


def _sparse(name: str, make: Callable[[Problem], tuple[Call, Tensor]], on: str = "graph") -> Case:
    def sample(backend: Backend, scale: int) -> Sample:
        pattern = _pattern(on, scale)
        return Sample(*make(Problem(backend, pattern, 64, torch.float32)), pattern.nnz)

    return Case(f"{name}, {on}", sample)


def _forward(operator: str, p: Problem) -> tuple[Call, Tensor]:
    contest = sparse_rows.OPERATORS[operator](p)
    return contest.ours, contest.expected


def _masked_matmul_grad(p: Problem) -> tuple[Call, Tensor]:
    return p.call("masked_matmul_grad", [p.q, p.k]), p.csr(p.values.double()) @ p.k.double()


def _through_softmax(p: Problem, y: Tensor, grad: Tensor) -> Tensor:
    rows = p.positions[0]
    sums = torch.zeros(p.shape[0], dtype=y.dtype).index_add(0, rows, y * grad)
    return y * (grad - sums[rows])


def _softmax_grad(p: Problem) -> tuple[Call, Tensor]:
    y = p.values.double()
    return p.call("sparse_softmax_grad", []), _through_softmax(p, y, y)


def _sparse_matmul_grad(p: Problem) -> tuple[Call, Tensor]:
    return p.call("sparse_matmul_grad", [p.k, p.q]), p.sampler(torch.float64, 1)()


def _attention_grad(p: Problem) -> tuple[Call, Tensor]:
    """With k for v and q for the gradient, the weights' gradient is the unscaled scores."""
    dots = p.sampler(torch.float64, 1)()
    scores_grad = _through_softmax(p, p.numpy_softmax(dots * p.scale), dots)
    dq = p.csr(scores_grad * p.scale) @ p.k.double()
    return p.call("sparse_attention_grad", [p.q, p.k, p.k, p.q]), dq


def _coo_tensor(p: Problem) -> tuple[Call, Tensor]:
    order = torch.randperm(len(p.values))
    operands = [p.positions[:, order], p.values[order]]
    return Call(p.backend, "sparse_coo_tensor", operands, p.shape), p.values


def _dense_to_csr(backend: Backend, scale: int) -> Sample:
    x = torch.randn(2048 * scale, 768) * (torch.rand(2048 * scale, 768) < 0.1)
    return Sample(Call(backend, "dense_to_csr", [x]), x[x != 0], scale)


def huge_coo_softmax(backend: Backend, entries: int, shuffled: bool) -> Sample:
    length = min(entries, HUGE_ROW_LENGTH)
    count = entries // length

    def ascending(*shape: int) -> Tensor:
        return torch.randint(1, HUGE_SIDE // shape[-1], shape).cumsum(-1)

    indices = torch.stack(
        [ascending(count).repeat_interleave(length), ascending(count, length).flatten()]
    )
    values = torch.randn(entries)
    order = torch.randperm(entries) if shuffled else torch.arange(entries)
    call = Call(backend, "coo_softmax", [indices[:, order], values[order]], [HUGE_SIDE] * 2)
    return Sample(call, values.double().view(count, length).softmax(1), entries)


def _huge(name: str, shuffled: bool) -> Case:
    return Case(name, lambda backend, n: huge_coo_softmax(backend, n * 1_000_000, shuffled))


CASES = (
    _gemm("Gemm, 1024x512x256", 1024, 512, 256),
    _gemm("Gemm, 256 of 32x32x32", 256, 32, 32, 32),
    _dense("StridedBatchMatmul, bmm2", lambda backend, n: dense_rows.packed(backend, "bmm2", 8, n)),
    *(
        _sparse(operator, partial(_forward, operator), pattern)
        for operator in sparse_rows.OPERATORS
        for pattern in ("window", "graph")
    ),
    _huge("SparseSoftmax, 2⁴⁰ COO, sorted", shuffled=False),
    _huge("SparseSoftmax, 2⁴⁰ COO, shuffled", shuffled=True),
    _rowwise("SparseSoftmax, dense", "softmax"),
    _sparse("MaskedMatmulGrad", _masked_matmul_grad),
    _sparse("SparseSoftmaxGrad", _softmax_grad),
    _sparse("SparseMatmulGrad", _sparse_matmul_grad),
    _sparse("SparseAttentionGrad", _attention_grad),
    _sparse("SparseCompressedTensor", lambda p: (p.call("sparse_compressed_tensor", []), p.values)),
    _sparse("SparseCooTensor, shuffled", _coo_tensor),
    _sparse(
        "Convert, CSR to CSC",
        lambda p: (p.call("csr_to_csc", []), p.values[p.columns.argsort(stable=True)]),
    ),
    Case("Convert, dense to CSR", _dense_to_csr),
    _rowwise("Convert, to float16", "cast"),
    _rowwise("Add", "add"),
    _rowwise("Multiply", "multiply"),
    _rowwise("ReLU", "relu"),
    _rowwise("GELU", "gelu"),
    _rowwise("LayerNorm", "layer_norm"),
    _rowwise("Reshape", "reshape"),
    _sparse("Values", lambda p: (p.call("values", []), p.values)),
    _sparse("WithValues", lambda p: (p.call("with_values", [-p.values]), -p.values)),
)
