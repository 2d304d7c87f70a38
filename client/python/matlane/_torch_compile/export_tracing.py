"""Traces a model with torch.export, leaving as many of its inputs' sizes free as is right."""

import contextlib
from typing import Any

import torch
from torch.export.graph_signature import InputKind
from torch.utils._pytree import tree_leaves, tree_map_only

from .._torch_modes.compiler import saving_a_program

# A condition on sizes is tried on these.
_TRIAL_SIZES = [*range(2, 130), *(2**power + offset for power in range(8, 21) for offset in (0, 1))]


def trace(model: Any, arguments: Any, keywords: Any, dynamic_shapes: Any) -> Any:
    examples = [x for x in tree_leaves((arguments, keywords)) if isinstance(x, torch.Tensor)]
    # PyTorch fixes any size of 1, so a batch of one is doubled, if the model leaves that free.
    if any(map(_is_batch_of_one, examples)):
        with contextlib.suppress(Exception):
            exported = _trace(model, (arguments, keywords), dynamic_shapes, double=True)
            pairs = zip(examples, _inputs_of(exported), strict=True)
            batches = [traced.shape[0] for x, traced in pairs if _is_batch_of_one(x)]
            fixed = fixed_symbols(batches)
            if all(
                isinstance(n, torch.SymInt) and n.node.expr.free_symbols - fixed for n in batches
            ):
                return exported
    return _trace(model, (arguments, keywords), dynamic_shapes, double=False)


def _is_batch_of_one(x: Any) -> bool:
    return bool(x.ndim and x.shape[0] == 1)


def _inputs_of(exported: Any) -> list[Any]:
    pairs = zip(exported.graph_signature.input_specs, exported.graph.nodes, strict=False)
    given = [node.meta["val"] for spec, node in pairs if spec.kind is InputKind.USER_INPUT]
    return [x for x in given if isinstance(x, torch.Tensor)]


def _trace(model: Any, examples: Any, dynamic_shapes: Any, double: bool) -> Any:
    # A copy, since a tensor that is given twice would be taken for one input.
    def copied(x: Any) -> Any:
        return torch.cat([x] * (1 + (double and _is_batch_of_one(x)))) if x.ndim else x.clone()

    examples = tree_map_only(torch.Tensor, copied, examples)
    if dynamic_shapes is None:
        dynamic_shapes = torch.export.ShapesCollection()
        for x in tree_leaves(examples):
            if isinstance(x, torch.Tensor):
                dynamic_shapes[x] = [torch.export.Dim.AUTO] * x.ndim
    token = saving_a_program.set(True)
    try:
        return torch.export.export(model, *examples, dynamic_shapes=dynamic_shapes, strict=False)
    finally:
        saving_a_program.reset(token)


def fixed_symbols(sizes: list[Any]) -> set[Any]:
    """Those that must stay as in the example, as after `if length % 2:` in the model.

    A saved program checks only its sizes' bounds, and which of them are equal.
    """
    shape_env: Any = next((n.node.shape_env for n in sizes if isinstance(n, torch.SymInt)), None)
    fixed: set[Any] = set()
    for condition in {shape_env.replace(x.expr) for x in shape_env.guards} if shape_env else ():
        example = {x: shape_env.guarding_hint_or_throw(x) for x in condition.free_symbols}
        for symbol in example:
            bounds = shape_env.bound_sympy(symbol)
            trials = [n for n in (*_TRIAL_SIZES, *map(int, example.values())) if n in bounds]
            if not all(condition.subs(example | {symbol: n}) for n in trials):
                fixed |= condition.free_symbols
    return fixed
