"""Saves a PyTorch model as a program. PyTorch is imported only once that is asked for."""

import copy
import os
from typing import Any

from . import pyg
from ._errors import InvalidArgument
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
    import torch

    from ._torch_compile import exporting

    if not isinstance(model, torch.nn.Module):
        raise InvalidArgument(f"model is a {type(model).__name__}, but must be a torch.nn.Module")
    # What torch.compile gives is a wrapper.
    model = getattr(model, "_orig_mod", model)
    if any(type(x).__module__.startswith("torch_geometric.") for x in model.modules()):
        # The copy shares the model's tensors.
        tensors = {id(x): x for x in (*model.parameters(), *model.buffers())}
        model = pyg.accelerate(copy.deepcopy(model, tensors))
    exporting.export(model, example_inputs, path, dynamic_shapes)
