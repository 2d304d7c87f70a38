"""Holds a function under the backend "matlane" to the same function in eager PyTorch."""

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import matlane


def compiled(function, ml, strict=True, **settings):
    torch.compiler.reset()
    return torch.compile(
        function, backend="matlane", options={"server": ml, "strict": strict}, **settings
    )


def last_placement():
    return matlane.placements()[-1]


def outcome(function, arguments, grad):
    """Its results, what it leaves of its arguments, and their gradients."""
    leaves = tree_map_only(
        torch.Tensor,
        lambda x: x.detach().clone().requires_grad_(grad and x.is_floating_point()),
        arguments,
    )
    # Not leaves, so that they may be written.
    given = tree_map_only(torch.Tensor, torch.clone, leaves)
    results = tree_leaves(function(*given))
    flowing = [y for y in results if getattr(y, "requires_grad", False)]
    sources = [x for x in tree_leaves(leaves) if getattr(x, "requires_grad", False)]
    random = torch.Generator().manual_seed(1)
    weights = [torch.randn(y.shape, generator=random).to(y.dtype) for y in flowing]
    gradients = (
        torch.autograd.grad(flowing, sources, weights, materialize_grads=True) if flowing else ()
    )
    return results, given, gradients


def assert_same(function, fast, *arguments, grad=True, **tolerances):
    torch.testing.assert_close(
        outcome(fast, arguments, grad),
        outcome(function, arguments, grad),
        equal_nan=True,
        **tolerances,
    )


@torch.no_grad()
def check_generation(ml, model, prompt, tolerance):
    """A language model gives PyTorch's logits and tokens, with one call for each token."""
    settings = {"max_new_tokens": 16, "min_new_tokens": 16, "do_sample": False, "pad_token_id": 0}
    settings |= {"return_dict_in_generate": True, "output_logits": True}
    expected = model.generate(**prompt, **settings)
    before = len(matlane.placements())
    model.forward = compiled(model.forward, ml, fullgraph=True)
    actual = model.generate(**prompt, **settings)
    assert actual.sequences.equal(expected.sequences)
    torch.testing.assert_close(actual.logits, expected.logits, rtol=0, atol=tolerance)
    # One graph for the prompt, and one for all later tokens.
    assert [placement.calls for placement in matlane.placements()[before:]] == [1, 1]
