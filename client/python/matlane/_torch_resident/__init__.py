"""Keeps PyTorch's tensors on a server, and knows when such a copy is stale. It imports PyTorch."""

from .._default_server import client_for
from .watch import Watch

__all__ = ["Watch", "client_for"]
