"""Runs a PyTorch Geometric model's graph layers on a server. docs/pyg.md says what is covered.

PyTorch and PyG are imported at the first call.
"""

from typing import Any, TypeVar

from ._client import Client
from ._default_server import check_server
from ._spelling import suggests_keywords

Model = TypeVar("Model")

__all__ = ["accelerate", "report"]


@suggests_keywords
def accelerate(model: Model, server: Client | str | None = None) -> Model:
    """Changes `model` in place, and returns it. Its parameters and its state_dict stay as they are.

    This covers GCNConv, SAGEConv, GINConv, GATConv, GATv2Conv, TransformerConv and global pooling.
    Anything else keeps PyG's own code, as `report` shows.

    server: a client or an address. By default MATLANE_SERVER, or else a private server, which
        starts at the model's first call.
    """
    from ._pyg import model as models

    check_server(server)
    models.accelerate(model, server)
    return model


def report(model: Any) -> dict[str, str]:
    """Each graph layer's name, with "Matlane", or else "PyG: " and the reason.

    That follows from the layer's settings, and from the arguments of its last call.
    """
    from ._pyg import model as models

    return models.report(model)
