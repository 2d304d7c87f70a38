"""What a program hands over to be saved."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from .._arrays.dtypes import is_untyped
from . import call as calls
from .call import Call
from .node import Node


class Seen(NamedTuple):
    """An input's argument, without its elements."""

    dtype: Any
    shape: tuple[int, ...]
    layout: Any
    torch: bool
    untyped: bool


def seen(given: Any, tensor: Any) -> Seen:
    """`tensor` is what `as_tensor` made of `given`."""
    layout = getattr(tensor, "layout", None) or getattr(tensor, "format", "dense")
    return Seen(tensor.dtype, tensor.shape, layout, calls.from_torch(given), is_untyped(given))


class Saving(NamedTuple):
    path: Path
    # Those that lead to the outputs, and the inputs that they read.
    steps: dict[int, Call]
    outputs: dict[str, Node]
    input_names: list[str]
    parameters: dict[str, Any]
    latest: Mapping[str, Seen]
    # As the caller gave them.
    inputs: Mapping[str, Any]
    output_specs: Mapping[str, Any]
