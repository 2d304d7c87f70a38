"""Saves a PyTorch model as a program. PyTorch is imported only once that is asked for."""

import os
from typing import Any

from ._spelling import suggests_keywords


@suggests_keywords
def export(
    model: Any, example_inputs: Any, path: str | os.PathLike[str], dynamic_shapes: Any = None
) -> None:
    """Writes a `.safetensors` file that a server runs with no Python beside it.

    example_inputs: a tensor, a tuple of arguments, or a dict of keyword arguments. Its tensors
        become the program's inputs, under the names that `forward` gives them.
    dynamic_shapes: as for `torch.export.export`. By default, every size of an input is free unless
        the model needs it to be as it is.
    """
    from ._torch_compile import exporting

    exporting.export(model, example_inputs, path, dynamic_shapes)
