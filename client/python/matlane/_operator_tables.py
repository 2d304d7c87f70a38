"""What the client must know of each operator, beyond its signature."""

from collections.abc import Container

# The operands that hold indices.
INDICES = ("indices", "compressed_indices", "plain_indices")
# The operators whose operands need not be floats of one dtype.
STRUCTURAL = (
    "SparseCompressedTensor",
    "SparseCooTensor",
    "Convert",
    "Reshape",
    "Values",
    "WithValues",
)
# The operands that decide a result's dtype, and those that take part whatever their own is.
LEADING = ("a", "b", "x", "y", "q", "k", "v", "mask")
YIELDING = ("c", "bias", "weight", "scale")
# The results that are sparse whatever the operands are, and the operators that keep a form.
SPARSE_RESULTS = {
    "MaskedMatmul": 0,
    "MaskedMatmulGrad": 2,
    "SparseMatmulGrad": 0,
    "SparseCompressedTensor": 0,
    "SparseCooTensor": 0,
    "WithValues": 0,
}
KEEP_THE_FORM = ("SparseSoftmax", "SparseSoftmaxGrad", "Elementwise", "Convert")
# The parameter that transposes an operand.
TRANSPOSE_FLAGS = {"Gemm": {"a": "trans_a", "b": "trans_b"}, "MaskedMatmul": {"y": "trans_y"}}

# The operands that autocast gives its own dtype, as in addmm, bmm, sparse.mm and attention.
AUTOCAST_LOWERED = {
    "Gemm": ("a", "b", "c", "bias"),
    "StridedBatchMatmul": ("a", "b"),
    "SparseMatmul": ("a", "b", "c"),
    "SparseAttention": ("q", "k", "v"),
}
# Those that it makes float32, except on the CPU.
AUTOCAST_RAISED = {"SparseSoftmax": ("x",), "LayerNorm": ("x", "weight", "bias")}
# Those that take the wider of their two dtypes, where autocast's results meet float32.
AUTOCAST_PROMOTED = {"Elementwise": ("a", "b"), "MaskedMatmul": ("x", "y")}


def result_count(rpc: str, operands: Container[str]) -> int:
    """How many results a call has, given the names of the operands that it was passed."""
    if rpc == "SparseMatmulGrad":
        return 3 if "c" in operands else 2
    return 3 if rpc in ("MaskedMatmulGrad", "SparseAttentionGrad") else 1
