"""The parameters of StridedBatchMatmul for attention over packed sequences."""

import operator
from collections.abc import Iterable
from typing import Any, SupportsIndex

from .._errors import InvalidArgument
from .._spelling import check_choice, suggests_keywords

_USES = ("bmm1", "bmm1_grad1", "bmm1_grad2", "bmm2", "bmm2_grad1", "bmm2_grad2")
_LISTS = ("m", "k", "n", "lda", "stride_a", "ldb", "stride_b", "ldc", "stride_c")


@suggests_keywords
def packed(
    use: str, lengths: Iterable[SupportsIndex], heads: int, head_size: int
) -> dict[str, Any]:
    """The keyword arguments of `strided_batch_matmul` for one product of packed attention.

    `use` is "bmm1" (Q Kᵀ), "bmm2" (P V), or either followed by "_grad1" or "_grad2". Q, K and V are
    [tokens, heads * head_size], and the scores are flat: [heads, s, s] for each length s in turn.
    """
    check_choice("use", use, _USES)
    if heads < 1:
        raise InvalidArgument(f"heads is {heads}, but must be at least 1")
    if head_size < 0:
        raise InvalidArgument(f"head_size is {head_size}, but cannot be negative")
    transpose_b = use in ("bmm1", "bmm2_grad1")
    # Where a head's matrix lies: its leading dimension, and the stride between heads.
    tokens = (heads * head_size, head_size)
    members = []
    for s in map(operator.index, lengths):
        if s < 0:
            raise InvalidArgument(f"lengths holds {s}, but a length cannot be negative")
        scores = (s, s * s)
        if transpose_b:
            members.append((s, head_size, s, *tokens, *tokens, *scores))
        elif use == "bmm1_grad2":
            members.append((head_size, s, s, *tokens, *scores, s, s * head_size))
        else:
            members.append((s, s, head_size, *scores, *tokens, *tokens))
    return {
        **{name: [member[i] for member in members] for i, name in enumerate(_LISTS)},
        "head_num": heads,
        "transpose_a": use.endswith("grad2"),
        "transpose_b": transpose_b,
    }
