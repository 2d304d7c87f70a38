"""What decides a layer's program."""

from typing import NamedTuple


class Settings(NamedTuple):
    """Every field is of a type that a custom operator takes as it is."""

    # A key of `arithmetic.LAYERS`.
    kind: str
    # The operands' names, with spaces between them.
    names: str = ""
    # Whether messages go from row 1 of edge_index to row 0.
    reverse: bool = False
    # Whether each node gets exactly one self-loop, and GCN's weight for a new one.
    self_loops: bool = False
    loop_weight: float = 1.0
    # How messages combine. With attention, how edge features make a self-loop's, if they do.
    reduce: str = ""
    # Whether a maximum or minimum of 0 shares its gradient as PyTorch's scatter_reduce does.
    zero_is_a_tie: bool = False
    # GCN's normalisation by both ends' degrees.
    by_degree: bool = False
    # SAGE's, of each result to length 1.
    unit_length: bool = False
    heads: int = 1
    # Of one head's result. 0 stands for the first operand's.
    width: int = 0
    concat: bool = True
    slope: float = 0.2
    dropout: float = 0.0
