"""A small use of each operator that has a gradient. Its leaves are dense."""

import numpy as np
import scipy.sparse

import matlane


def pattern(rows, cols, seed, layout="csr"):
    stored = np.random.default_rng(seed).random((rows, cols)) < 0.5
    stored[1] = False
    return scipy.sparse.csr_array(stored * 1.0).asformat(layout)


A, B, C = pattern(4, 5, 0), pattern(4, 5, 1, "csc"), pattern(5, 3, 2, "coo")
# Unsorted, with a parallel edge, a self-loop and a node that nothing points to.
EDGES = np.array([[3, 0, 1, 0, 2, 2], [1, 1, 0, 1, 2, 0]])
INDEX = np.array([2, 0, 2, 3, 0])


def on(ml, m, values):
    return ml.with_values(m, values)


def graph(score, **options):
    def attend(ml, q, k, v, bias, edge_k, edge_v, weight=None):
        terms = dict(bias=bias, edge_k=edge_k, edge_v=edge_v, weight=weight)
        return ml.graph_attention(q, k, v, EDGES, heads=2, score=score, **terms, **options)

    width = 2 if score == "gat" else 4
    shapes = [(4, width), (4, width), (4, 6), (6, 2), (6, width), (6, 6)]
    return "GraphAttention", attend, *shapes, *[(2, 2)] * (score == "gatv2")


def positive(ml, x):
    return ml.add(ml.square(x), 0.5)


SMOOTH = "negative abs square exp expm1 sin cos tanh erf sigmoid silu elu relu gelu"
ON_POSITIVES = "sqrt rsqrt reciprocal log log1p"
BINARY = "add subtract multiply divide maximum minimum"
REDUCTIONS = ("sum", "mean", "max", "min")
# The operator under test, a function of `ml` and of leaves, and the leaves' shapes.
CASES = {
    **{f: ("Elementwise", lambda ml, x, f=f: getattr(ml, f)(x), (3, 4)) for f in SMOOTH.split()},
    **{
        f: ("Elementwise", lambda ml, x, f=f: getattr(ml, f)(positive(ml, x)), (3, 4))
        for f in ON_POSITIVES.split()
    },
    **{
        f: ("Elementwise", lambda ml, a, b, f=f: getattr(ml, f)(a, b), (3, 1, 2), (4, 1))
        for f in BINARY.split()
    },
    "pow": ("Elementwise", lambda ml, a, b: ml.pow(positive(ml, a), b), (3, 4), (4,)),
    "cube": ("Elementwise", lambda ml, a: ml.pow(a, 3), (3, 4)),
    "gelu tanh": ("Elementwise", lambda ml, x: ml.gelu(x, approximate="tanh"), (3, 4)),
    "slopes": ("Elementwise", lambda ml, x: ml.elu(ml.relu(x, 0.3), 2.0), (3, 4)),
    "clip": ("Elementwise", lambda ml, x, a, b: ml.clip(x, a, b), (5, 4), (4,), (5, 1)),
    "clip above": ("Elementwise", lambda ml, x: ml.clip(x, max=0.2), (5, 4)),
    "where": ("Elementwise", lambda ml, a, b: ml.where(ml.less(a, b), a, b), (3, 4), (4,)),
    "scalars": ("Elementwise", lambda ml, a, b: ml.multiply(a, ml.exp(b)), (), ()),
    "sparse map": (
        "Elementwise",
        lambda ml, v, s: ml.tanh(ml.multiply(on(ml, A, v), s)),
        (A.nnz,),
        (),
    ),
    **{
        f"sparse {f}": (
            "Elementwise",
            lambda ml, a, b, f=f: getattr(ml, f)(on(ml, A, a), on(ml, B, b)),
            (A.nnz,),
            (B.nnz,),
        )
        for f in ("add", "subtract", "multiply")
    },
    "scaled rows": ("Elementwise", lambda ml, v, d: ml.multiply(d, on(ml, B, v)), (B.nnz,), (4, 1)),
    "divided columns": (
        "Elementwise",
        lambda ml, v, d: ml.divide(on(ml, A, v), positive(ml, d)),
        (A.nnz,),
        (5,),
    ),
    "sparse by dense": (
        "Elementwise",
        lambda ml, v, d: ml.multiply(on(ml, A, v), d),
        (A.nnz,),
        (4, 5),
    ),
    "sparse plus dense": (
        "Elementwise",
        lambda ml, v, d: ml.add(on(ml, A, v), d),
        (A.nnz,),
        (4, 5),
    ),
    "dropout": ("Dropout", lambda ml, x: ml.dropout(x, 0.4, seed=7), (3, 4)),
    **{
        f"gemm {f}": (
            "Gemm",
            lambda ml, a, b, bias, f=f: ml.gemm(a, b, bias=bias, activation=f, trans_b=True),
            (2, 3, 4),
            (5, 4),
            (5,),
        )
        for f in ("silu", "gelu_tanh")
    },
    "matrix by vector": ("Gemm", lambda ml, a, b: ml.gemm(a, b), (2, 3, 4), (4,)),
    "vector by matrix": ("Gemm", lambda ml, a, b: ml.gemm(a, b), (4,), (2, 4, 3)),
    "dot": ("Gemm", lambda ml, a, b: ml.gemm(a, b), (4,), (4,)),
    "packed": (
        "StridedBatchMatmul",
        lambda ml, a, b: ml.strided_batch_matmul(a, b, **matlane.packed("bmm1", [2, 1], 2, 2)),
        (3, 4),
        (3, 4),
    ),
    "permute": ("PermuteDims", lambda ml, x: ml.permute_dims(x, [2, 0, -2]), (2, 3, 4)),
    "sparse transpose": (
        "PermuteDims",
        lambda ml, v: ml.permute_dims(on(ml, A, v), [1, 0]),
        (A.nnz,),
    ),
    "slice": ("Slice", lambda ml, x: ml.slice(x, 1, 1, -1), (2, 5, 2)),
    "slice backwards": ("Slice", lambda ml, x: ml.slice(x, -1, 9, None, -2), (2, 5)),
    "sparse slice": ("Slice", lambda ml, v: ml.slice(on(ml, B, v), 1, 1, None, 2), (B.nnz,)),
    "concat": ("Concat", lambda ml, a, b: ml.concat([a, b, a], -1), (2, 3), (2, 1)),
    "broadcast": ("BroadcastTo", lambda ml, x: ml.broadcast_to(x, [2, 3, 4]), (3, 1)),
    "reshape": ("Reshape", lambda ml, x: ml.reshape(x, [-1, 2]), (3, 4)),
    "take": ("Take", lambda ml, x: ml.take(x, INDEX), (5, 3)),
    "take inside": ("Take", lambda ml, x: ml.take(x, np.int32([[-1, 0], [2, 2]]), 1), (2, 3, 2)),
    **{
        f"{f} {axis}": (f.title(), lambda ml, x, f=f, axis=axis: getattr(ml, f)(x, axis), (2, 3, 4))
        for f in REDUCTIONS
        for axis in (None, 1, (0, -1))
    },
    "sparse sum": ("Sum", lambda ml, v: ml.sum(on(ml, A, v), 0), (A.nnz,)),
    "top_k": ("TopK", lambda ml, x: ml.top_k(x, 2, 1)[0], (2, 4, 3)),
    "layer_norm": ("LayerNorm", lambda ml, x, w, b: ml.layer_norm(x, w, b), (2, 3, 4), (4,), (4,)),
    "rms_norm": ("RmsNorm", lambda ml, x, w: ml.rms_norm(x, w, epsilon=0.1), (3, 4), (4,)),
    "softmax": ("SparseSoftmax", lambda ml, x: ml.softmax(x, 0), (3, 4)),
    "log_softmax": ("LogSoftmax", lambda ml, x: ml.log_softmax(x, 0), (3, 4)),
    **{
        f"aggregate {f}": (
            "SparseMatmul",
            lambda ml, v, b, f=f: ml.sparse_matmul(on(ml, A, v), b, reduce=f),
            (A.nnz,),
            (5, 3),
        )
        for f in REDUCTIONS
    },
    **{
        f"segment {f}": (
            "SegmentReduce",
            lambda ml, x, f=f: ml.segment_reduce(x, INDEX, 4, f),
            (5, 3),
        )
        for f in REDUCTIONS
    },
    **{
        f"sparse by sparse {k}": (
            "SparseMatmul",
            lambda ml, a, b, k=k: ml.sparse_matmul(
                on(ml, A, a), ml.with_values(C.tocsr(), b), top_k=k
            ),
            (A.nnz,),
            (C.nnz,),
        )
        for k in (None, 2)
    },
    "dense by sparse": (
        "SparseMatmul",
        lambda ml, a, v: ml.sparse_matmul(a, on(ml, A, v)),
        (3, 4),
        (A.nnz,),
    ),
    "sampled": (
        "MaskedMatmul",
        lambda ml, x, y, v: ml.masked_matmul(x, y, on(ml, A, v), beta=2),
        (4, 2),
        (2, 5),
        (A.nnz,),
    ),
    # Finite differences cannot see what is stopped, so here it cancels.
    "stop_gradient": (
        "StopGradient",
        lambda ml, x: ml.add(x, ml.subtract(ml.stop_gradient(x), ml.stop_gradient(x))),
        (3,),
    ),
    "eliminate_zeros": (
        "EliminateZeros",
        lambda ml, v: ml.eliminate_zeros(ml.relu(on(ml, A, v))),
        (A.nnz,),
    ),
    "convert": (
        "Convert",
        lambda ml, v: ml.convert(ml.convert(on(ml, B, v), "coo"), "dense"),
        (B.nnz,),
    ),
    "values": ("Values", lambda ml, v: ml.values(on(ml, A, v)), (A.nnz,)),
    "with_values": ("WithValues", lambda ml, v: on(ml, A, v), (A.nnz,)),
    "coo": ("SparseCooTensor", lambda ml, v: ml.sparse_coo_tensor(EDGES, v), (6,)),
    "csr": (
        "SparseCompressedTensor",
        lambda ml, v: ml.sparse_compressed_tensor([0, 3, 5], INDEX, v, layout="csr"),
        (5,),
    ),
    "sparse attention": (
        "SparseAttention",
        lambda ml, q, k, v: ml.sparse_attention(q, k, v, A, heads=2),
        (2, 4, 4),
        (2, 5, 4),
        (2, 5, 6),
    ),
    "attention": (
        "Attention",
        lambda ml, q, k, v, bias: ml.attention(
            q, k, v, heads=4, kv_heads=2, causal=True, bias=bias
        ),
        (2, 3, 8),
        (2, 5, 4),
        (2, 5, 6),
        (4, 1, 5),
    ),
    "packed attention": (
        "Attention",
        lambda ml, q, k, v: ml.attention(q, k, v, lengths=[2, 0, 4], window=2),
        (6, 3),
        (6, 3),
        (6, 2),
    ),
    **{score: graph(score) for score in ("dot", "gat", "gatv2")},
    "graph dropout": graph("dot", dropout=0.3, seed=5),
}
