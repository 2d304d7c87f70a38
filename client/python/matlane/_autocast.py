"""The dtypes that operands get under PyTorch's autocast."""

import sys
from collections.abc import Mapping
from typing import Any

from . import _arrays as arrays
from ._dtypes import dtype_of, form_of

# The operands that autocast gives its own dtype, as in addmm, bmm, sparse.mm and attention.
_LOWERED = {
    "Gemm": ("a", "b", "c", "bias"),
    "StridedBatchMatmul": ("a", "b"),
    "SparseMatmul": ("a", "b", "c"),
    "SparseAttention": ("q", "k", "v"),
}
# Those that it makes float32, except on the CPU.
_RAISED = {"SparseSoftmax": ("x",), "LayerNorm": ("x", "weight", "bias")}
# Those that take the wider of their two dtypes, where autocast's results meet float32.
_PROMOTED = {"Elementwise": ("a", "b"), "MaskedMatmul": ("x", "y")}


def _autocast_dtype(device: str) -> str | None:
    """None unless this thread is under autocast for that type of device."""
    torch = sys.modules["torch"]
    # The second question raises for some devices, and before PyTorch 2.4.
    if not (torch._C._is_any_autocast_enabled() and torch.is_autocast_enabled(device)):
        return None
    return arrays.dtype_name(torch.get_autocast_dtype(device))


def targets(rpc: str, tensors: Mapping[str, Any], device: str) -> dict[str, str]:
    """The dtype that autocast gives each of an operator's operands, where that is another one."""
    if (lower := _autocast_dtype(device)) is None:
        return {}
    eligible = {
        name: dtype_of(x)
        for name, x in tensors.items()
        if dtype_of(x) in ("float32", *arrays.HALVES)
    }
    names: tuple[str, ...]
    if rpc in _LOWERED:
        names, target = _LOWERED[rpc], lower
    elif rpc in _RAISED and device != "cpu":
        names, target = _RAISED[rpc], "float32"
    else:
        names, target = _PROMOTED.get(rpc, ()), "float32"
        dense = [name for name in names if name in eligible and form_of(tensors[name]) == "dense"]
        if len({eligible[name] for name in dense}) < 2:
            return {}
    return {name: target for name in names if eligible.get(name, target) != target}
