"""What the PyTorch integrations share: a server, and knowing when its copy of a tensor is stale."""

from .default_server import client_for
from .watch import Watch

__all__ = ["Watch", "client_for"]
