"""The dtypes that operands get under PyTorch's autocast."""

import sys
from collections.abc import Container, Mapping

from .. import _operator_tables as tables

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
    names: tuple[str, ...]
    if rpc in tables.AUTOCAST_LOWERED:
        names, target = tables.AUTOCAST_LOWERED[rpc], lower
    elif rpc in tables.AUTOCAST_RAISED and device != "cpu":
        names, target = tables.AUTOCAST_RAISED[rpc], "float32"
    else:
        names, target = tables.AUTOCAST_PROMOTED.get(rpc, ()), "float32"
        if len({eligible[name] for name in names if name in eligible and name in dense}) < 2:
            return {}
    return {name: target for name in names if eligible.get(name, target) != target}
