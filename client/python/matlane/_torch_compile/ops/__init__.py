"""The ATen operators that the server runs. Importing this fills the tables in `lowering`."""

from . import indexing, layers, maps, reductions, shapes

__all__ = ["indexing", "layers", "maps", "reductions", "shapes"]
