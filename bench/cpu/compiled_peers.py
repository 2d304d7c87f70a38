"""Sparse attention by PyTorch's compiler: PyG's message passing, and FlexAttention."""

from collections.abc import Callable

import torch
from inductor import require_vector_code
from sparse_rows import Problem
from torch import Tensor
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch_geometric.utils import scatter, softmax

# PyG stores a message for each entry, and FlexAttention's mask is looked up in a dense matrix.
MOST_MESSAGE_ELEMENTS = MOST_MASK_ELEMENTS = 1 << 28
# FlexAttention computes whole blocks, so it is not tried where their entries are fewer than this.
FLEX_BLOCK, LEAST_FILL = 128, 1 / 16


def _pass_messages(q: Tensor, k: Tensor, v: Tensor, rows: Tensor, cols: Tensor) -> Tensor:
    scores = (q[rows] * k[cols]).sum(-1) * q.shape[1] ** -0.5
    weights = softmax(scores, rows, num_nodes=len(q))
    result: Tensor = scatter(weights[:, None] * v[cols], rows, dim_size=len(q))
    return result


_compiled_pyg = torch.compile(_pass_messages, dynamic=True)


def _flex(p: Problem) -> Callable[[], Tensor] | None:
    side, (rows, cols) = p.shape[0], p.positions
    if side * side > MOST_MASK_ELEMENTS:
        return None
    blocks = (rows // FLEX_BLOCK * side + cols // FLEX_BLOCK).unique()
    if len(rows) < LEAST_FILL * len(blocks) * FLEX_BLOCK**2:
        return None
    kept = torch.zeros(side, side, dtype=torch.bool)
    kept[rows, cols] = True
    mask = create_block_mask(lambda _b, _h, i, j: kept[i, j], 1, 1, side, side, "cpu", FLEX_BLOCK)
    q, k, v = (x[None, None] for x in (p.q, p.k, p.v))
    attend = torch.compile(flex_attention, dynamic=False)
    try:
        attend(q, k, v, block_mask=mask)
    except RuntimeError as error:
        print(f"SKIPPED: FlexAttention, which does not compile: {str(error).splitlines()[0]}")
        return None
    return lambda: attend(q, k, v, block_mask=mask)


def attention(p: Problem) -> dict[str, Callable[[], Tensor]]:
    require_vector_code()
    # Each shape is compiled anew, and past this limit PyTorch would quietly run it eagerly.
    torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit
    peers: dict[str, Callable[[], Tensor]] = {}
    if len(p.values) * p.q.shape[1] <= MOST_MESSAGE_ELEMENTS:
        rows, cols = p.positions[0].clone(), p.positions[1].clone()
        peers["compiled PyG"] = lambda: _compiled_pyg(p.q, p.k, p.v, rows, cols)
    if flex := _flex(p):
        peers["FlexAttention"] = flex
    return peers
