"""Each operator as Matlane's call, PyTorch's candidates, and an exact formula."""

import dataclasses
import functools
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse
import torch
from torch import Tensor
from torch.nn import functional

FLOATS = (torch.float32, torch.float16, torch.bfloat16, torch.float64)
# Patterns are repeated along a diagonal until they have this many entries.
ENTRIES = 1 << 19

# Takes the operands on the device and gives the call to time, so its preparation is not timed
# unless the operands are sent.
Peer = Callable[..., Callable[[], Tensor]]


@dataclasses.dataclass
class Problem:
    # On the host.
    operands: list[Tensor]
    # Takes the client, the operands or their handles, and a call's options.
    ours: Callable[..., Any]
    # Takes the operands in float64, and gives a dense result or a sparse one's values.
    exact: Callable[..., Tensor]
    peers: dict[str, Peer]
    result_dtype: torch.dtype


@dataclasses.dataclass
class Case:
    group: str
    name: str
    make: Callable[[], Problem]
    # The ratio that it aims for with resident operands, if any.
    target: float = 0

    @property
    def identifier(self) -> str:
        return "PyTorch." + re.sub(r"\W+", "_", f"{self.group} {self.name}").rstrip("_")


def random(dtype: torch.dtype, *shape: int) -> Tensor:
    reach = 1 if dtype.is_floating_point else 100
    return ((torch.rand(shape) * 2 - 1) * reach).to(dtype)


def direct(function: Callable[..., Tensor]) -> Peer:
    return lambda *operands: functools.partial(function, *operands)


def method(name: str, **parameters: Any) -> Callable[..., Any]:
    return lambda client, *operands, **options: getattr(client, name)(
        *operands, **parameters, **options
    )


def same_formula(
    ours: Callable[..., Any], formula: Callable[..., Tensor], *operands: Tensor
) -> Problem:
    return Problem(list(operands), ours, formula, {"eager": direct(formula)}, operands[0].dtype)


def gemm(dtype: torch.dtype, count: int, m: int, n: int, k: int) -> Problem:
    batch = (count,) if count > 1 else ()
    a, b = random(dtype, *batch, m, k), random(dtype, *batch, k, n)
    return same_formula(method("gemm"), torch.matmul, a, b)


def linear_gelu(dtype: torch.dtype, m: int, n: int, k: int) -> Problem:
    return same_formula(
        lambda client, x, w, bias, **options: client.gemm(
            x, w, trans_b=True, bias=bias, activation="gelu", **options
        ),
        lambda x, w, bias: functional.gelu(functional.linear(x, w, bias)),
        *(random(dtype, *shape) for shape in [(m, k), (n, k), (n,)]),
    )


def int8_gemm(m: int, n: int, k: int) -> Problem:
    return Problem(
        [random(torch.int8, m, k), random(torch.int8, n, k)],
        method("gemm", trans_b=True, dst_dtype="int32"),
        functional.linear,
        {"_int_mm": direct(lambda a, b: torch._int_mm(a, b.T))},
        torch.int32,
    )


def weight_only_gemm(m: int, n: int, k: int) -> Problem:
    return Problem(
        [random(torch.float16, m, k), random(torch.int8, n, k)],
        method("gemm", trans_b=True, dst_dtype="float16"),
        functional.linear,
        {"float16 weights": lambda x, w: functools.partial(functional.linear, x, w.half())},
        torch.float16,
    )


def elementwise(name: str, formula: Callable[..., Tensor], count: int, *array: Any) -> Problem:
    return same_formula(method(name), formula, *(random(*array) for _ in range(count)))


def layer_norm(dtype: torch.dtype, rows: int, width: int) -> Problem:
    return same_formula(
        method("layer_norm"),
        lambda x, weight, bias: functional.layer_norm(x, (width,), weight, bias),
        *(random(dtype, *shape) for shape in [(rows, width), (width,), (width,)]),
    )


def cast(dtype: torch.dtype, rows: int, width: int) -> Problem:
    to = torch.float16 if dtype == torch.float32 else torch.float32
    peers = {"eager": direct(lambda x: x.to(to))}
    return Problem(
        [random(dtype, rows, width)], method("convert", dtype=to), torch.clone, peers, to
    )


class Edges:
    """A CSR tensor's positions, and the gathers and scatters that graph libraries make of them."""

    def __init__(self, matrix: Tensor) -> None:
        self.matrix = matrix
        self.offsets, self.cols = matrix.crow_indices(), matrix.col_indices()
        self.rows = torch.repeat_interleave(self.offsets.diff(), output_size=len(self.cols))

    def with_values(self, values: Tensor) -> Tensor:
        return torch.sparse_csr_tensor(self.offsets, self.cols, values, self.matrix.shape)

    def dots(self, q: Tensor, k: Tensor) -> Tensor:
        return (q[self.rows] * k[self.cols]).sum(1)

    def row_sums(self, x: Tensor) -> Tensor:
        return x.new_zeros(self.matrix.shape[0], *x.shape[1:]).index_add_(0, self.rows, x)

    def softmax(self, x: Tensor) -> Tensor:
        largest = x.new_zeros(self.matrix.shape[0])
        largest.scatter_reduce_(0, self.rows, x, "amax", include_self=False)
        powers = (x - largest[self.rows]).exp()
        return powers / self.row_sums(powers)[self.rows]

    def mix(self, weights: Tensor, v: Tensor) -> Tensor:
        return self.row_sums(weights[:, None] * v[self.cols])


def sparse_problem(
    ours: Callable[..., Any], operands: list[Tensor], scatter: Peer, **peers: Peer
) -> Problem:
    """The gathers and scatters are one peer, and in float64 the exact formula."""
    peers["gather and scatter"] = scatter
    return Problem(operands, ours, lambda *x: scatter(*x)(), peers, operands[0].dtype)


def masked_matmul(matrix: Tensor, width: int) -> Problem:
    def sampled(q: Tensor, k: Tensor, mask: Tensor) -> Callable[[], Tensor]:
        return lambda: torch.sparse.sampled_addmm(mask, q, k.T, beta=0)

    return sparse_problem(
        method("masked_matmul", trans_y=True),
        [*(random(matrix.dtype, matrix.shape[0], width) for _ in "qk"), matrix],
        lambda q, k, mask: functools.partial(Edges(mask).dots, q, k),
        sampled_addmm=sampled,
    )


def sparse_matmul(matrix: Tensor, width: int) -> Problem:
    return sparse_problem(
        method("sparse_matmul"),
        [matrix, random(matrix.dtype, matrix.shape[0], width)],
        lambda a, b: functools.partial(Edges(a).mix, a.values(), b),
        csr=direct(torch.matmul),
    )


def softmax(matrix: Tensor, _width: int) -> Problem:
    return sparse_problem(
        method("softmax"),
        [matrix],
        lambda x: functools.partial(Edges(x).softmax, x.values()),
        coo=lambda x: functools.partial(torch.sparse.softmax, x.to_sparse_coo(), 1),
    )


def softmax_grad(matrix: Tensor, _width: int) -> Problem:
    def scatter(y: Tensor, grad: Tensor) -> Callable[[], Tensor]:
        edges, weights, g = Edges(y), y.values(), grad.values()
        return lambda: weights * (g - edges.row_sums(g * weights)[edges.rows])

    grad = Edges(matrix).with_values(random(matrix.dtype, len(matrix.values())))
    return sparse_problem(method("softmax_grad"), [matrix, grad], scatter)


def sparse_attention(matrix: Tensor, width: int) -> Problem:
    scale = width**-0.5

    def scatter(q: Tensor, k: Tensor, v: Tensor, mask: Tensor) -> Callable[[], Tensor]:
        edges = Edges(mask)
        return lambda: edges.mix(edges.softmax(scale * edges.dots(q, k)), v)

    def chain(q: Tensor, k: Tensor, v: Tensor, mask: Tensor) -> Callable[[], Tensor]:
        edges = Edges(mask)

        def call() -> Tensor:
            scores = torch.sparse.sampled_addmm(mask, q, k.T, beta=0, alpha=scale)
            return edges.with_values(edges.softmax(scores.values())) @ v

        return call

    def fused(q: Tensor, k: Tensor, v: Tensor, mask: Tensor) -> Callable[[], Tensor]:
        if len(q) > 8192:
            raise ValueError("the mask is too large to be dense")
        bias = mask.to_dense().log()
        heads = (x[None, None] for x in (q, k, v))
        return functools.partial(functional.scaled_dot_product_attention, *heads, bias)

    mask = Edges(matrix).with_values(torch.ones_like(matrix.values()))
    operands = [*(random(matrix.dtype, matrix.shape[0], width) for _ in "qkv"), mask]
    return sparse_problem(method("sparse_attention"), operands, scatter, csr=chain, fused=fused)


@functools.cache
def pattern(source: Path | None, tiny: bool) -> Any:
    """A real matrix's positions, or without one a sliding window's."""
    if source is None:
        offsets = range(-2, 3) if tiny else range(-128, 129)
        side = 24 if tiny else 4096
        matrix = scipy.sparse.diags([1.0] * len(offsets), offsets, (side, side), format="csr")
    else:
        matrix = scipy.io.mmread(source, spmatrix=False).tocsr()
    if tiny:
        return matrix[:24, :24]
    return scipy.sparse.block_diag([matrix] * -(-ENTRIES // matrix.nnz), format="csr")


def on_pattern(
    operator: Callable[[Tensor, int], Problem], source: Path | None, dtype: torch.dtype, tiny: bool
) -> Problem:
    matrix = pattern(source, tiny).sorted_indices()
    indices = (torch.from_numpy(x.astype(np.int64)) for x in (matrix.indptr, matrix.indices))
    tensor = torch.sparse_csr_tensor(*indices, random(dtype, matrix.nnz), matrix.shape)
    return operator(tensor, 8 if tiny else 64)


def all_cases(data: Path, tiny: bool) -> Iterator[Case]:
    """The main job comes first, in case time runs out."""
    sources: dict[str, Path | None] = {}
    for name in ("pubmed", "cora", "bcsstk13"):
        if (path := data / f"{name}.mtx").is_file():
            sources[name] = path
        else:
            print(f"{name} is left out: there is no {path}", file=sys.stderr)
    sources["window"] = None

    def case(group: str, name: str, make: Callable[..., Problem], *arguments: Any) -> Case:
        return Case(group, name.replace("torch.", ""), functools.partial(make, *arguments))

    def sized(*shape: int) -> tuple[int, ...]:
        return tuple(min(size, 24) for size in shape) if tiny else shape

    operators = (masked_matmul, softmax, sparse_matmul, sparse_attention, softmax_grad)
    for dtype in FLOATS:
        for name, source in sources.items():
            if dtype != torch.float32 and name not in ("pubmed", "window"):
                continue
            for op in operators:
                yield case(op.__name__, f"{dtype} {name}", on_pattern, op, source, dtype, tiny)
    matrix = sized(4096, 1024)
    for dtype in FLOATS:
        for shape in [(1, 2048, 2048, 2048), (1, 16, 4096, 4096), (96, 128, 128, 64)]:
            yield case("gemm", f"{dtype} {shape}", gemm, dtype, *sized(*shape))
        yield case("gemm with GELU", f"{dtype}", linear_gelu, dtype, *sized(2048, 1536, 384))
        for name, formula, count in [
            ("relu", torch.relu, 1),
            ("gelu", functional.gelu, 1),
            ("add", torch.add, 2),
            ("multiply", torch.mul, 2),
        ]:
            yield case("maps", f"{dtype} {name}", elementwise, name, formula, count, dtype, *matrix)
        yield case("maps", f"{dtype} cast", cast, dtype, *matrix)
        yield case("layer_norm", f"{dtype}", layer_norm, dtype, *matrix)
    yield case("8-bit gemm", "int8", int8_gemm, *sized(2048, 2048, 2048))
    yield case("8-bit gemm", "weights only", weight_only_gemm, *sized(16, 4096, 4096))
