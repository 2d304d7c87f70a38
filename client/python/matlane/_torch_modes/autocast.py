"""The dtypes that operands get under PyTorch's autocast."""

import sys
from collections.abc import Container, Mapping

from .._signatures.signature import Autocast
from .._signatures.table import SIGNATURES

_ELIGIBLE = ("float32", "float16", "bfloat16")


def lower_dtype(device: str) -> str | None:
    """None unless this thread is under autocast for that type of device."""
    torch = sys.modules["torch"]
    # The second question raises for some devices, and before PyTorch 2.4.
    if not (torch._C._is_any_autocast_enabled() and torch.is_autocast_enabled(device)):
        return None
    return str(torch.get_autocast_dtype(device)).removeprefix("torch.")


def targets(
    rpc: str, dtypes: Mapping[str, str], dense: Container[str], device: str, lower: str
) -> dict[str, str]:
    """The dtype that autocast gives each of an operator's operands, where that is another one.

    `dense` names the operands that are neither sparse nor scalars.
    """
    eligible = {name: dtype for name, dtype in dtypes.items() if dtype in _ELIGIBLE}
    policy = SIGNATURES[rpc].autocast
    names = [
        name for name in eligible if name.partition("[")[0] in SIGNATURES[rpc].autocast_operands
    ]
    if policy is Autocast.FLOAT32 and device == "cpu":
        return {}
    dense_dtypes = {eligible[name] for name in names if name in dense}
    if policy is Autocast.WIDEST and len(dense_dtypes) < 2:
        return {}
    target = lower if policy is Autocast.LOWER_PRECISION else "float32"
    return {name: target for name in names if eligible[name] != target}
