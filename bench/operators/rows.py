"""The work of each row: one call of Matlane's, and the peer's best call for the same."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch.nn import functional

NODES, EDGES, WIDTH = 50_000, 1_000_000, 64


@dataclasses.dataclass
class Row:
    name: str
    # A method of the client. Its tensor arguments become resident.
    method: str
    arguments: tuple[Any, ...]
    theirs: Callable[[], Any]
    keywords: dict[str, Any] = dataclasses.field(default_factory=dict)
    peer: str = "PyTorch"
    # What the result is checked against, if that is not the peer's.
    expected: Callable[[Any], Any] | None = None


def _same(name: str, *arguments: Any, **keywords: Any) -> Row:
    """For a function that PyTorch has under the same name."""
    function = getattr(torch, name, None) or getattr(functional, name)
    return Row(name, name, arguments, lambda: function(*arguments, **keywords), keywords)


def maps() -> Iterator[Row]:
    x, y = torch.randn(2, 4096, 1024)
    positive, flags, others = x.abs() + 0.1, x > 0, y > 0
    signed = "negative abs square exp expm1 sin cos tanh erf sigmoid silu elu"
    yield from (_same(name, x) for name in signed.split())
    yield from (_same(name, positive) for name in ("sqrt", "rsqrt", "reciprocal", "log", "log1p"))
    for name in "subtract", "divide", "maximum", "minimum", "pow":
        yield _same(name, positive, y)
    for name in "not_equal", "less", "less_equal", "greater", "greater_equal":
        yield _same(name, x, y)
    yield Row("equal", "equal", (x, y), lambda: x == y)
    yield from (_same(f"logical_{name}", flags, others) for name in ("and", "or", "xor"))
    yield _same("logical_not", flags)
    yield _same("where", flags, x, y)
    yield _same("clip", x, -1.0, 1.0)
    yield dataclasses.replace(_same("gelu", x, approximate="tanh"), name="gelu, tanh form")
    whole = (x * 1000).long()
    yield dataclasses.replace(_same("add", whole, whole[0]), name="add, int64")
    yield Row(
        "dropout",
        "dropout",
        (x, 0.5),
        lambda: functional.dropout(x, 0.5),
        {"seed": 1},
        expected=lambda ours: 2 * x * (ours != 0),
    )


def shapes_and_reductions() -> Iterator[Row]:
    x, weight, rows = torch.randn(4096, 1024), torch.randn(1024), torch.randint(4096, (4096,))
    yield Row("permute_dims", "permute_dims", (x, [1, 0]), x.T.contiguous)
    yield Row("slice", "slice", (x, 1, 100, 900), x[:, 100:900].contiguous)
    yield Row("concat", "concat", ([x, x], 1), lambda: torch.cat([x, x], 1))
    yield Row(
        "broadcast_to", "broadcast_to", (weight, [4096, 1024]), weight.expand_as(x).contiguous
    )
    yield Row("take", "take", (x, rows), lambda: x.index_select(0, rows))
    reductions = {"sum": x.sum, "mean": x.mean, "max": x.amax, "min": x.amin, "argmax": x.argmax}
    for name, function in reductions.items():
        for axis, along in (1, "rows"), (0, "columns"):
            yield Row(f"{name} of {along}", name, (x, axis), functools.partial(function, axis))
    yield Row("top_k, 10", "top_k", (x, 10), lambda: x.topk(10).values)
    yield Row("rms_norm", "rms_norm", (x, weight), lambda: functional.rms_norm(x, [1024], weight))
    yield _same("log_softmax", x, -1)


def products() -> Iterator[Row]:
    x, w, vector = torch.randn(512, 1024), torch.randn(4096, 1024) / 32, torch.randn(1024)
    yield Row("gemm, a vector", "gemm", (w, vector), lambda: w @ vector)
    keywords = {"trans_b": True, "activation": "silu"}
    yield Row("gemm, SiLU", "gemm", (x, w), lambda: functional.silu(x @ w.T), keywords)


def _attention(batch: int, queries: int, keys: int, depth: int, causal: bool) -> Iterator[Row]:
    heads = 12
    q, k, v, g = (torch.randn(batch, n, heads * depth) for n in (queries, keys, keys, queries))

    def split(x: Any) -> Any:
        return x.unflatten(-1, (heads, depth)).transpose(1, 2)

    def forward(q: Any = q) -> Any:
        y = functional.scaled_dot_product_attention(*map(split, (q, k, v)), is_causal=causal)
        return y.transpose(1, 2).flatten(2)

    shape = f"{batch} x {queries} x {keys}, depth {depth}{', causal' * causal}"
    keywords = {"heads": heads, "causal": causal}
    yield Row(f"attention, {shape}", "attention", (q, k, v), forward, keywords)
    if queries > 1:
        leaves = [x.clone().requires_grad_() for x in (q, k, v)]
        y = functional.scaled_dot_product_attention(*map(split, leaves), is_causal=causal)
        yield Row(
            f"attention_grad, {shape}",
            "attention_grad",
            (q, k, v, g),
            lambda: torch.autograd.grad(y, leaves, split(g), retain_graph=True)[0],
            keywords,
        )


def attention() -> Iterator[Row]:
    yield from _attention(16, 128, 128, 32, causal=False)
    yield from _attention(1, 1024, 1024, 64, causal=True)
    yield from _attention(1, 1, 4096, 64, causal=False)


def _random_graph(random: np.random.Generator, edges: int) -> Any:
    places = random.integers(NODES, size=(2, edges))
    return scipy.sparse.csr_array((random.random(edges, np.float32) + 0.5, places), (NODES, NODES))


def sparse() -> Iterator[Row]:
    random = np.random.default_rng(0)
    a, b, thin = (_random_graph(random, edges) for edges in (EDGES, EDGES, EDGES // 4))
    x, messages = torch.randn(NODES, WIDTH), torch.randn(EDGES // 4, WIDTH)
    csr = torch.sparse_csr_tensor(a.indptr, a.indices, a.data, a.shape, check_invariants=True)
    index = torch.randint(NODES, (len(messages),))
    for ours, theirs in ("mean", "mean"), ("max", "amax"), ("min", "amin"):
        aggregate = functools.partial(torch.sparse.mm, csr, x, reduce=theirs)
        yield Row(f"sparse_matmul, {ours}", "sparse_matmul", (a, x), aggregate, {"reduce": ours})

    def scatter(reduce: str) -> Any:
        places = index[:, None].expand_as(messages)
        return torch.zeros_like(x).scatter_reduce_(0, places, messages, reduce, include_self=False)

    for ours, theirs in ("sum", "sum"), ("max", "amax"):
        arguments = messages, index, NODES, ours
        yield Row(
            f"segment_reduce, {ours}",
            "segment_reduce",
            arguments,
            functools.partial(scatter, theirs),
        )

    def without_zeros() -> Any:
        copy = holed.copy()
        copy.eliminate_zeros()
        return copy

    holed, scales = a.copy(), random.random((NODES, 1), np.float32)
    holed.data[::3] = 0
    dense = random.random((WIDTH, NODES), np.float32)
    with_scipy = functools.partial(Row, peer="SciPy")
    yield with_scipy(
        "sparse x sparse", "sparse_matmul", (thin, thin), lambda: (thin @ thin).sorted_indices()
    )
    yield with_scipy("dense x sparse", "sparse_matmul", (dense, a), lambda: dense @ a)
    yield with_scipy("add, sparse", "add", (a, b), lambda: a + b)
    yield with_scipy(
        "multiply, sparse", "multiply", (a, a + b), functools.partial(a.multiply, a + b)
    )
    yield with_scipy("multiply, scaling rows", "multiply", (a, scales), lambda: a.multiply(scales))
    yield with_scipy("permute_dims, sparse", "permute_dims", (a, [1, 0]), lambda: a.T.tocsr())
    yield with_scipy("slice, sparse", "slice", (a, 1, 100, 40_000), lambda: a[:, 100:40_000])
    yield with_scipy("sum, sparse", "sum", (a, 0), lambda: a.sum(0))
    yield with_scipy("eliminate_zeros", "eliminate_zeros", (holed,), without_zeros)


FAMILIES = maps, shapes_and_reductions, products, attention, sparse
