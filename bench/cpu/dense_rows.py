"""Dense products against the GEMM libraries, and the other primitives against PyTorch."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from blas import Libraries
from measure import Contender, Contest, Row
from ours import Backend, Call
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

HEADS, HEAD_SIZE = 12, 64
TORCH_BLAS = "MKL" if "BLAS_INFO=mkl" in torch.__config__.show() else "PyTorch"


def _random(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    if dtype == torch.int8:
        return torch.randint(-128, 128, shape, dtype=dtype)
    return torch.randn(shape).to(dtype)


def _gemm(
    backend: Backend,
    libraries: Libraries,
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
        peers |= libraries.batched_gemms(a, b) if batch else libraries.gemms(a, stored, trans_b)
    else:
        peers["PyTorch"] = partial(torch._int_mm if dtype == torch.int8 else torch.mm, a, b)
        peers["PyTorch via float32"] = lambda: (a.float() @ b.float()).to(result)
    ours = Call(backend, "gemm", [a, stored], [trans_b], result)
    return Contest(ours, peers, a.double() @ b.double(), flops=2 * a.numel() * n)


def _packed(backend: Backend, use: str) -> Contest:
    """The peers get their operands split or padded, and in float32, for nothing."""
    lengths = torch.linspace(16, 512, 32).int()[torch.randperm(32)].tolist()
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

    pairs, padded_left, padded_right = (
        list(zip(left, right, strict=True)),
        padded(left),
        padded(right),
    )

    def by_padding() -> list[Tensor]:
        y = padded_left @ padded_right
        return [as_packed(y[i, :, : a.shape[1], : b.shape[2]]) for i, (a, b) in enumerate(pairs)]

    peers: dict[str, Contender] = {
        "PyTorch loop": lambda: [as_packed(a @ b) for a, b in pairs],
        "PyTorch padded": by_padding,
    }
    expected = torch.cat([as_packed(a.double() @ b.double()).flatten() for a, b in pairs])
    ours = Call(backend, use, [first, tokens], [HEADS, HEAD_SIZE, *lengths])
    return Contest(ours, peers, expected, flops=2 * HEADS * HEAD_SIZE * sum(s * s for s in lengths))


def _other(backend: Backend, name: str) -> Contest:
    rows, cols = 2048, 768
    x, other, vector = _random(rows, cols), _random(rows, cols), _random(cols)
    choices: dict[str, tuple[list[Tensor], Callable[..., Tensor]]] = {
        "softmax": ([x], lambda x: x.softmax(-1)),
        "softmax_grad": (
            [x.softmax(-1), other],
            lambda y, g: torch._softmax_backward_data(g, y, -1, y.dtype),
        ),
        "gather": ([x, torch.randint(rows, (rows,))], lambda x, i: x.index_select(0, i)),
        "cast": ([x], lambda x: x.half()),
        "transpose": ([x], lambda x: x.T.contiguous()),
        "add": ([x, vector], torch.add),
        "gelu": ([x], functional.gelu),
        "sum": ([x], lambda x: x.sum(0)),
        "layer_norm": (
            [x, vector, _random(cols)],
            lambda x, *w: functional.layer_norm(x, (cols,), *w),
        ),
    }
    operands, function = choices[name]
    expected = function(*(x.double() if x.is_floating_point() else x for x in operands)).double()
    ours = Call(backend, name, operands, result_dtype=function(*operands).dtype)
    return Contest(ours, {"PyTorch": partial(function, *operands)}, expected)


def rows(backend: Backend, libraries: Libraries) -> Iterator[Row]:
    def gemm(
        group: str, *shape: int, dtype: torch.dtype = torch.float32, trans_b: bool = False
    ) -> Row:
        name = "x".join(map(str, shape[-3:])) + (" trans_b" if trans_b else "")
        if len(shape) > 3:
            name = f"{shape[0]} of {name}"
        return Row(f"Gemm {group}", name, partial(_gemm, backend, libraries, shape, dtype, trans_b))

    for group, dtype in (("float32", torch.float32), ("float64", torch.float64)):
        yield gemm(f"large {group}", 1024, 512, 256, dtype=dtype)
        yield gemm(f"large {group}", 2048, 2048, 2048, dtype=dtype)
        for m in (1, 8, 32):
            yield gemm(f"skinny {group}", m, 4096, 4096, dtype=dtype)
        for m in (1, 8):
            yield gemm(f"skinny {group}", m, 4096, 4096, dtype=dtype, trans_b=True)
    for shape in ((1024, 16, 16, 16), (256, 32, 32, 32), (96, 128, 128, 64)):
        yield gemm("small batched", *shape)
    for group, dtype in (
        ("float16", torch.float16),
        ("bfloat16", torch.bfloat16),
        ("int8", torch.int8),
    ):
        yield gemm(group, 1024, 512, 256, dtype=dtype)
    yield gemm("skinny float16", 1, 4096, 4096, dtype=torch.float16, trans_b=True)
    for use in ("bmm1", "bmm2"):
        yield Row("StridedBatchMatmul float16", use, partial(_packed, backend, use))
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
        yield Row("Other 2048x768", name, partial(_other, backend, name))
