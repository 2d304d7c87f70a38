"""Attention beside PyTorch's fused kernels and FlexAttention, and graph attention beside PyG."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from pytorch_cases import Case, Peer, Problem, method, random
from torch import Tensor
from torch.nn import functional

FUSED_TARGET = 0.7
GRAPH_TARGET = 3
NEGATIVE_SLOPE = 0.2

# Says which keys each query sees, from their positions.
Sees = Callable[[Tensor, Tensor], Tensor]


def compiled(function: Callable[..., Any], device: torch.device) -> Callable[..., Any]:
    """A rehearsal only traces it, which needs no compiler."""
    # Past a few shapes of one function, PyTorch would stop compiling it.
    torch.compiler.reset()
    backend = "inductor" if device.type == "cuda" else "eager"
    result: Callable[..., Any] = torch.compile(function, backend=backend, dynamic=False)
    return result


def fused_problem(
    ours: Callable[..., Any],
    operands: list[Tensor],
    heads: int,
    sees: Sees | None,
    causal: bool = False,
) -> Problem:
    """The first operands are q, k and v as [batch, tokens, heads * depth]."""
    tokens = operands[0].shape[1]

    def split(*projections: Tensor) -> list[Tensor]:
        return [x.unflatten(2, (heads, -1)).transpose(1, 2) for x in projections[:3]]

    def mask_on(device: torch.device) -> Tensor | None:
        positions = torch.arange(tokens, device=device)
        return sees(positions[:, None], positions[None, :]) if sees else None

    def exact(*projections: Tensor) -> Tensor:
        q, k, v = split(*projections)
        mask, results = mask_on(q.device), []
        for head in range(heads):
            scores = q[:, head] @ k[:, head].mT / q.shape[-1] ** 0.5
            if mask is not None:
                scores.masked_fill_(~mask, -torch.inf)
            results.append(scores.softmax(-1) @ v[:, head])
        return torch.cat(results, -1)

    def fused(*projections: Tensor) -> Callable[[], Tensor]:
        q, k, v = split(*projections)
        mask = None if causal else mask_on(q.device)
        attend = functional.scaled_dot_product_attention
        return lambda: attend(q, k, v, mask, is_causal=causal).transpose(1, 2)

    def flex(*projections: Tensor) -> Callable[[], Tensor]:
        from torch.nn.attention.flex_attention import create_block_mask, flex_attention

        assert sees is not None
        q, k, v = split(*projections)
        blocks = create_block_mask(
            lambda _b, _h, query, key: sees(query, key), None, None, tokens, tokens, q.device
        )
        attend = compiled(flex_attention, q.device)
        return lambda: attend(q, k, v, block_mask=blocks).transpose(1, 2)

    peers: dict[str, Peer] = {"scaled_dot_product_attention": fused}
    # The fused kernels skip what a causal mask hides, but not what any other does.
    if sees is not None and not causal:
        peers["FlexAttention"] = flex
    return Problem(operands, ours, exact, peers, operands[0].dtype)


def masked_attention(kind: str, dtype: torch.dtype, tiny: bool) -> Problem:
    batch, tokens, heads, depth = (1, 32, 2, 16) if tiny else (2, 4096, 16, 64)
    operands = [random(dtype, batch, tokens, heads * depth) for _ in "qkv"]
    if kind == "dense":
        return fused_problem(method("attention", heads=heads), operands, heads, None)
    if kind == "causal":
        ours = method("attention", heads=heads, causal=True)
        return fused_problem(ours, operands, heads, lambda query, key: key <= query, causal=True)
    if kind == "window":
        reach = tokens // 16
        ours = method("attention", heads=heads, window=reach)
        return fused_problem(ours, operands, heads, lambda query, key: (query - key).abs() < reach)

    # FlexAttention's own size of block, of which an eighth are kept.
    side = 16 if tiny else 128

    def sees(query: Tensor, key: Tensor) -> Tensor:
        return (query // side * 5 + key // side * 3) % 8 == 0

    positions = torch.arange(tokens)
    mask = sees(positions[:, None], positions[None, :]).to(dtype).to_sparse_bsr((side, side))
    return fused_problem(method("sparse_attention", heads=heads), [*operands, mask], heads, sees)


def graph_attention(score: str, dtype: torch.dtype, tiny: bool) -> Problem:
    """What TransformerConv or GATConv does with its projections, on a graph of skewed degrees."""
    nodes, edge_count, width, heads = (24, 96, 16, 2) if tiny else (200_000, 4_000_000, 64, 4)
    weights = torch.arange(1, nodes + 1, dtype=torch.float64) ** (-2 / 3)
    ends = [torch.randperm(nodes)[torch.multinomial(weights, edge_count, True)] for _ in "st"]
    # PyG's best order.
    edges = torch.stack(ends)[:, ends[1].argsort()]

    def attend(
        softmax: Callable[..., Tensor], q: Tensor, k: Tensor, v: Tensor, edges: Tensor
    ) -> Tensor:
        sources, targets = edges
        if score == "gat":
            scores = functional.leaky_relu(q[targets] + k[sources], NEGATIVE_SLOPE)
        else:
            products = (q[targets] * k[sources]).unflatten(1, (heads, -1))
            scores = products.sum(2) / (width // heads) ** 0.5
        shares = softmax(scores, targets, num_nodes=nodes)
        messages = shares[:, :, None] * v[sources].unflatten(1, (heads, -1))
        return torch.zeros_like(v).index_add_(0, targets, messages.flatten(1))

    def small_softmax(scores: Tensor, targets: Tensor, num_nodes: int) -> Tensor:
        """For scores that are too small to overflow."""
        sums = scores.new_zeros(num_nodes, heads).index_add_(0, targets, scores.exp())
        return scores.exp() / sums[targets]

    def pyg(compile_it: bool, *operands: Tensor) -> Callable[[], Tensor]:
        from torch_geometric.utils import softmax

        call = compiled(attend, operands[0].device) if compile_it else attend
        return functools.partial(call, softmax, *operands)

    options = {"score": "gat", "negative_slope": NEGATIVE_SLOPE} if score == "gat" else {}
    q, k = (random(dtype, nodes, heads if score == "gat" else width) for _ in "qk")
    return Problem(
        [q, k, random(dtype, nodes, width), edges],
        method("graph_attention", heads=heads, **options),
        lambda q, k, v, edges: attend(small_softmax, q, k, v, edges.long()),
        {"PyG": functools.partial(pyg, False), "compiled PyG": functools.partial(pyg, True)},
        dtype,
    )


def attention_cases(tiny: bool) -> Iterator[Case]:
    for score in "dot", "gat":
        make = functools.partial(graph_attention, score, torch.float32, tiny)
        yield Case("graph attention", f"float32 {score}", make, GRAPH_TARGET)
    for dtype in "float16", "bfloat16":
        for kind in "dense", "causal", "window", "block":
            make = functools.partial(masked_attention, kind, getattr(torch, dtype), tiny)
            yield Case(f"{kind} attention", dtype, make, FUSED_TARGET)
