"""Dense products against the GEMM libraries, and the other primitives against PyTorch."""

from collections.abc import Callable, Iterator
from functools import cache, partial

import numpy as np
import patterns
import scipy.sparse
import torch
from blas import Libraries
from limits import Cost
from measure import Contender, Contest, Row
from ours import Backend, Call
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

HEADS, HEAD_SIZE = 12, 64
GEMM_TARGET, PACKED_TARGET = 0.95, 2
TORCH_BLAS = "MKL" if "BLAS_INFO=mkl" in torch.__config__.show() else "PyTorch"


def _random(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    if dtype == torch.int8:
        return torch.randint(-128, 128, shape, dtype=dtype)
    return torch.randn(shape).to(dtype)


def gemm(
    backend: Backend,
    libraries: Libraries | None,
    shape: tuple[int, ...],
    dtype: torch.dtype = torch.float32,
    trans_b: bool = False,
) -> Contest:
    *batch, m, n, k = shape
    a = _random(*batch, m, k, dtype=dtype)
    stored = _random(*batch, *((n, k) if trans_b else (k, n)), dtype=dtype)
    b = stored.mT if trans_b else stored
    result = torch.int32 if dtype == torch.int8 else dtype
    peers: dict[str, Contender] = {}
    if dtype in (torch.float32, torch.float64):
        peers[TORCH_BLAS] = lambda: a @ b
        if libraries:
            peers |= libraries.batched_gemms(a, b) if batch else libraries.gemms(a, stored, trans_b)
    else:
        peers["PyTorch"] = partial(torch._int_mm if dtype == torch.int8 else torch.mm, a, b)
        peers["PyTorch via float32"] = lambda: (a.float() @ b.float()).to(result)
    ours = Call(backend, "gemm", [a, stored], [trans_b], result)
    expected = a.double() @ b.double()
    cost = Cost(ours.operand_bytes + expected.numel() * result.itemsize, 2 * a.numel() * n, dtype)
    return Contest(ours, peers, expected, cost)


def linear(backend: Backend, m: int, n: int, k: int) -> Contest:
    """Each side packs the weight beforehand, the peers for this very number of rows."""
    x, weight = _random(m, k), _random(n, k)
    peers: dict[str, Contender] = {TORCH_BLAS: partial(functional.linear, x, weight)}
    if torch.backends.mkldnn.is_available():
        blocked = torch.ops.mkldnn._reorder_linear_weight(weight, m)
        peers["oneDNN, packed"] = lambda: torch.ops.mkldnn._linear_pointwise(
            x, blocked, None, "none", [], ""
        )
    if TORCH_BLAS == "MKL":
        panels = torch.ops.mkl._mkl_reorder_linear_weight(weight, m)
        peers["MKL, packed"] = lambda: torch.ops.mkl._mkl_linear(x, panels, weight, None, m)
    ours, expected = Call(backend, "gemm", [x, weight], [True]), x.double() @ weight.double().T
    cost = Cost(ours.operand_bytes + m * n * x.itemsize, 2 * m * n * k)
    return Contest(ours, peers, expected, cost, resident=True)


def packed(backend: Backend, use: str, sequences: int = 32, copies: int = 1) -> Contest:
    """The peers get their operands split or padded, and in float32, for nothing."""
    lengths = torch.linspace(16, 512, sequences).int()[torch.randperm(sequences)].tolist() * copies
    tokens = _random(sum(lengths), HEADS * HEAD_SIZE, dtype=torch.float16)

    def by_head(x: Tensor) -> list[Tensor]:
        parts = torch.split(x.float().view(-1, HEADS, HEAD_SIZE), lengths)
        return [part.transpose(0, 1).contiguous() for part in parts]

    if use == "bmm1":
        first = _random(*tokens.shape, dtype=torch.float16)
        left, right = by_head(first), [keys.mT for keys in by_head(tokens)]
    else:
        left = [_random(HEADS, s, s, dtype=torch.float16).float() for s in lengths]
        first, right = torch.cat([x.flatten() for x in left]).half(), by_head(tokens)

    def as_packed(y: Tensor) -> Tensor:
        return y if use == "bmm1" else y.transpose(0, 1)

    def padded(parts: list[Tensor]) -> Tensor:
        cols = max(x.shape[2] for x in parts)
        wide = [functional.pad(x, (0, cols - x.shape[2])).transpose(0, 1) for x in parts]
        return pad_sequence(wide, batch_first=True).transpose(1, 2).contiguous()

    pairs = list(zip(left, right, strict=True))
    # Made by the first call, which is not timed.
    padded_operands = cache(lambda: (padded(left), padded(right)))

    def by_padding() -> list[Tensor]:
        y = torch.matmul(*padded_operands())
        return [as_packed(y[i, :, : a.shape[1], : b.shape[2]]) for i, (a, b) in enumerate(pairs)]

    peers: dict[str, Contender] = {
        "PyTorch loop": lambda: [as_packed(a @ b) for a, b in pairs],
        "PyTorch padded": by_padding,
    }
    expected = torch.cat([as_packed(a.double() @ b.double()).flatten() for a, b in pairs])
    ours = Call(backend, use, [first, tokens], [HEADS, HEAD_SIZE, *lengths])
    flops = 2 * HEADS * HEAD_SIZE * sum(s * s for s in lengths)
    cost = Cost(ours.operand_bytes + expected.numel() * tokens.itemsize, flops)
    return Contest(ours, peers, expected, cost)


def other(backend: Backend, name: str, rows: int = 2048) -> Contest:
    cols = 768
    x, grad, vector = _random(rows, cols), _random(rows, cols), _random(cols)
    choices: dict[str, tuple[list[Tensor], Callable[..., Tensor]]] = {
        "softmax": ([x], lambda x: x.softmax(-1)),
        "softmax_grad": (
            [x.softmax(-1), grad],
            lambda y, g: torch._softmax_backward_data(g, y, -1, y.dtype),
        ),
        "gather": ([x, torch.randint(rows, (rows,))], lambda x, i: x.index_select(0, i)),
        "cast": ([x], lambda x: x.half()),
        "transpose": ([x], lambda x: x.T.contiguous()),
        "add": ([x, vector], torch.add),
        "multiply": ([x, vector], torch.mul),
        "relu": ([x], torch.relu),
        "reshape": ([x], torch.flatten),
        "gelu": ([x], functional.gelu),
        "sum": ([x], lambda x: x.sum(0)),
        "layer_norm": (
            [x, vector, _random(cols)],
            lambda x, *w: functional.layer_norm(x, (cols,), *w),
        ),
    }
    operands, function = choices[name]
    expected = function(*(x.double() if x.is_floating_point() else x for x in operands)).double()
    result = function(*operands)
    ours = Call(backend, name, operands, result_dtype=result.dtype)
    unread_rows = rows - len(set(operands[1].tolist())) if name == "gather" else 0
    cost = Cost(ours.operand_bytes - unread_rows * x[0].nbytes + result.nbytes)
    return Contest(ours, {"PyTorch": partial(function, *operands)}, expected, cost)


CONVERSIONS = ("dense to CSR", "CSR to CSC", "shuffled COO to CSR")


def conversion(backend: Backend, name: str) -> Contest:
    """Of a tenth of 2048 x 768, or of a million entries and then on one thread, as in SciPy."""
    dense = _random(2048, 768) * (torch.rand(2048, 768) < 0.1)
    matrix = patterns.uniform(100_000, 1_000_000)
    matrix.data = _random(matrix.nnz).numpy()
    matrix = scipy.sparse.csr_array(
        (matrix.data, matrix.indices.astype("i4"), matrix.indptr.astype("i4")), matrix.shape
    )
    arrays = [torch.from_numpy(x) for x in (matrix.indptr, matrix.indices, matrix.data)]
    peers: dict[str, Contender]
    if name == "dense to CSR":
        ours, expected = Call(backend, "dense_to_csr", [dense]), dense[dense != 0]
        peers = {
            "PyTorch": dense.to_sparse_csr,
            "SciPy": lambda: scipy.sparse.csr_array(dense.numpy()).data,
        }
    elif name == "CSR to CSC":
        ours = Call(backend.on_one_thread, "csr_to_csc", arrays, matrix.shape)
        expected = matrix.tocsc().data
        csr = torch.sparse_csr_tensor(arrays[0], arrays[1], arrays[2], matrix.shape)
        peers = {"PyTorch": csr.to_sparse_csc, "SciPy": lambda: matrix.tocsc().data}
    else:
        order, coo = torch.randperm(matrix.nnz), matrix.tocoo()
        ids, values = torch.from_numpy(np.stack(coo.coords))[:, order], arrays[2][order]
        ours = Call(backend.on_one_thread, "coo_to_csr", [ids, values], matrix.shape)
        expected = matrix.data
        shuffled = scipy.sparse.coo_array((values.numpy(), tuple(ids.numpy())), matrix.shape)
        wide_ids = ids.long()
        peers = {
            "PyTorch": lambda: (
                torch.sparse_coo_tensor(wide_ids, values, matrix.shape).coalesce().to_sparse_csr()
            ),
            "SciPy": lambda: shuffled.tocsr().data,
        }
    expected = torch.as_tensor(expected).double()
    return Contest(ours, peers, expected, Cost(ours.operand_bytes + 8 * len(expected)))


def rows(backend: Backend, libraries: Libraries) -> Iterator[Row]:
    def gemm_row(
        group: str, *shape: int, dtype: torch.dtype = torch.float32, trans_b: bool = False
    ) -> Row:
        name = "x".join(map(str, shape[-3:])) + (" trans_b" if trans_b else "")
        name = f"{shape[0]} of {name}" if len(shape) > 3 else name
        make = partial(gemm, backend, libraries, shape, dtype, trans_b)
        return Row("dense", f"Gemm {group}", name, make, GEMM_TARGET)

    for group, dtype in (("float32", torch.float32), ("float64", torch.float64)):
        yield gemm_row(f"large {group}", 1024, 512, 256, dtype=dtype)
        yield gemm_row(f"large {group}", 2048, 2048, 2048, dtype=dtype)
        for m in (1, 8, 32):
            yield gemm_row(f"skinny {group}", m, 4096, 4096, dtype=dtype)
        for m in (1, 8):
            yield gemm_row(f"skinny {group}", m, 4096, 4096, dtype=dtype, trans_b=True)
    for shape in ((1024, 16, 16, 16), (256, 32, 32, 32), (96, 128, 128, 64)):
        yield gemm_row("small batched", *shape)
    for group, dtype in (
        ("float16", torch.float16),
        ("bfloat16", torch.bfloat16),
        ("int8", torch.int8),
    ):
        yield gemm_row(group, 1024, 512, 256, dtype=dtype)
    yield gemm_row("skinny float16", 1, 4096, 4096, dtype=torch.float16, trans_b=True)
    for m in (1, 4, 16, 64, 512):
        yield Row(
            "dense",
            "Gemm on resident weights",
            f"{m}x3072x768",
            partial(linear, backend, m, 3072, 768),
            1,
        )
    for use in ("bmm1", "bmm2"):
        yield Row(
            "dense", "StridedBatchMatmul float16", use, partial(packed, backend, use), PACKED_TARGET
        )
    others = (
        "softmax",
        "softmax_grad",
        "gather",
        "cast",
        "transpose",
        "add",
        "gelu",
        "sum",
        "layer_norm",
    )
    for name in others:
        yield Row("other", "Other 2048x768", name, partial(other, backend, name), 1)
    for name in CONVERSIONS:
        yield Row("other", "Conversion", name, partial(conversion, backend, name), 1)
