"""Puts a call of all the shards into PyTorch's graph. Nothing stays on a server between passes."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from .._arrays import dense as arrays
from .._errors import Unimplemented


def record(
    forward: Callable[..., Any], gradients: Callable[..., Sequence[Any]], operands: Sequence[Any]
) -> Any:
    """`gradients` takes the operands and the result's gradient, and gives each operand's."""
    apply: Any = _ShardedCall.apply
    return apply(forward, gradients, *map(arrays.to_torch, operands))


class _ShardedCall(torch.autograd.Function):  # type: ignore[misc,unused-ignore]
    @staticmethod
    def forward(ctx: Any, forward: Any, gradients: Any, *operands: Any) -> Any:
        ctx.gradients = gradients
        ctx.save_for_backward(*operands)
        return forward(*(x.detach() for x in operands))

    @staticmethod
    def backward(ctx: Any, grad: Any) -> Any:
        if torch.is_grad_enabled():
            raise Unimplemented("create_graph is set, but the server's gradients have no gradient")
        results = ctx.gradients(*(x.detach() for x in (*ctx.saved_tensors, grad)))
        wanted = zip(results, ctx.needs_input_grad[2:], strict=True)
        return None, None, *(result if needed else None for result, needed in wanted)
