# Generated from proto/matlane/v1/operators.proto by `./run generate`. Do not edit.

"""Each operator's signature, by the name of its RPC."""

from .signature import Autocast, Result, Role, Signature

SIGNATURES = {
    "Gemm": Signature(
        roles={
            "a": Role.LEADS,
            "b": Role.LEADS,
            "c": Role.YIELDS,
            "bias": Role.YIELDS,
            "scale": Role.YIELDS,
        },
        results=[Result()],
        optional=("c", "bias", "scale"),
        floats=("alpha", "beta"),
        dtype_parameter="dst_dtype",
        transposed_by={"a": "trans_a", "b": "trans_b"},
        autocast=Autocast.LOWER_PRECISION,
        autocast_operands=("a", "b", "c", "bias"),
    ),
    "StridedBatchMatmul": Signature(
        roles={"a": Role.LEADS, "b": Role.LEADS},
        results=[Result()],
        autocast=Autocast.LOWER_PRECISION,
        autocast_operands=("a", "b"),
    ),
    "MaskedMatmul": Signature(
        roles={"x": Role.LEADS, "y": Role.LEADS, "mask": Role.LEADS_IF_ADDED},
        results=[Result(sparse=True)],
        floats=("alpha", "beta"),
        transposed_by={"y": "trans_y"},
        autocast=Autocast.WIDEST,
        autocast_operands=("x", "y"),
    ),
    "SparseSoftmax": Signature(
        roles={"x": Role.LEADS},
        results=[Result(like=("x",))],
        autocast=Autocast.FLOAT32,
        autocast_operands=("x",),
    ),
    "SparseMatmul": Signature(
        roles={"a": Role.LEADS, "b": Role.LEADS, "c": Role.YIELDS},
        results=[Result()],
        optional=("c",),
        floats=("alpha", "beta"),
        autocast=Autocast.LOWER_PRECISION,
        autocast_operands=("a", "b", "c"),
    ),
    "SparseAttention": Signature(
        roles={
            "q": Role.LEADS,
            "k": Role.LEADS,
            "v": Role.LEADS,
            "mask": Role.SELECTS,
            "key_keep": Role.SELECTS,
            "attn_keep": Role.SELECTS,
        },
        results=[Result()],
        optional=("key_keep", "attn_keep"),
        floats=("scale",),
        learnable=("scale",),
        autocast=Autocast.LOWER_PRECISION,
        autocast_operands=("q", "k", "v"),
    ),
    "MaskedMatmulGrad": Signature(
        roles={"x": Role.LEADS, "y": Role.LEADS, "mask": Role.LEADS_IF_ADDED, "grad": Role.FOLLOWS},
        results=[Result(), Result(), Result(sparse=True)],
        floats=("alpha", "beta"),
    ),
    "SparseSoftmaxGrad": Signature(
        roles={"y": Role.LEADS, "grad": Role.LEADS}, results=[Result(like=("y",))]
    ),
    "SparseMatmulGrad": Signature(
        roles={"a": Role.LEADS, "b": Role.LEADS, "c": Role.YIELDS, "grad": Role.FOLLOWS},
        results=[Result(sparse=True), Result(), Result(only_with="c")],
        optional=("c",),
        floats=("alpha", "beta"),
    ),
    "SparseAttentionGrad": Signature(
        roles={
            "q": Role.LEADS,
            "k": Role.LEADS,
            "v": Role.LEADS,
            "mask": Role.SELECTS,
            "key_keep": Role.SELECTS,
            "attn_keep": Role.SELECTS,
            "grad": Role.FOLLOWS,
        },
        results=[Result(), Result(), Result()],
        optional=("key_keep", "attn_keep"),
        floats=("scale",),
    ),
    "SparseCompressedTensor": Signature(
        roles={
            "compressed_indices": Role.INDEXES,
            "plain_indices": Role.INDEXES,
            "values": Role.CARRIED,
        },
        results=[Result(sparse=True)],
        dtype_parameter="dtype",
    ),
    "SparseCooTensor": Signature(
        roles={"indices": Role.INDEXES, "values": Role.CARRIED},
        results=[Result(sparse=True)],
        dtype_parameter="dtype",
    ),
    "Convert": Signature(
        roles={"x": Role.CARRIED}, results=[Result(like=("x",))], dtype_parameter="dtype"
    ),
    "Elementwise": Signature(
        roles={"a": Role.LEADS, "b": Role.LEADS},
        results=[Result(like=("a", "b"))],
        floats=("negative_slope",),
        dtype_parameter="dst_dtype",
        autocast=Autocast.WIDEST,
        autocast_operands=("a", "b"),
    ),
    "LayerNorm": Signature(
        roles={"x": Role.LEADS, "weight": Role.YIELDS, "bias": Role.YIELDS},
        results=[Result()],
        optional=("weight", "bias"),
        floats=("epsilon",),
        autocast=Autocast.FLOAT32,
        autocast_operands=("x", "weight", "bias"),
    ),
    "Reshape": Signature(roles={"x": Role.CARRIED}, results=[Result()]),
    "Values": Signature(roles={"x": Role.CARRIED}, results=[Result()]),
    "WithValues": Signature(
        roles={"x": Role.SELECTS, "values": Role.CARRIED}, results=[Result(sparse=True)]
    ),
}
