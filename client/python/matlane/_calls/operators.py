# Generated from proto/matlane/v1/operators.proto by `./run generate`. Do not edit.

"""Every operator's signature, shared by the clients and by programs.

docs/operators.md says what each computes. An operand is a list, an array or a sparse tensor of
NumPy, SciPy, PyTorch or Paddle, or one of this package's tensors or handles.
"""

import abc
from typing import Any, Generic, SupportsFloat, TypeVar, Unpack

from .._arrays.dense import dtype_number, layout_number
from .._schema import FUNCTIONS
from .._torch_modes.compiler import never_compiled
from .arguments import Integers, Operand, activation_number, as_list, as_size, new_call
from .call import Call, CallOptions

One = TypeVar("One")
Many = TypeVar("Many")


class Operators(abc.ABC, Generic[One, Many]):
    """The operators. Most give `One` result, and a gradient gives `Many`, as a tuple."""

    @abc.abstractmethod
    def _one(self, call: Call, requires_grad: bool = False) -> One: ...

    @abc.abstractmethod
    def _many(self, call: Call) -> Many: ...

    @never_compiled
    def gemm(
        self,
        a: Operand,
        b: Operand,
        c: Operand = None,
        *,
        alpha: SupportsFloat = 1.0,
        beta: SupportsFloat = 1.0,
        trans_a: bool = False,
        trans_b: bool = False,
        bias: Operand = None,
        dst_dtype: Any = None,
        offset_a: int = 0,
        offset_b: int = 0,
        scale: Operand = None,
        activation: str | None = None,
        format_out: Any = "dense",
        allow_tf32: bool = False,
        **options: Unpack[CallOptions],
    ) -> One:
        """activation(alpha * scale * (a - offset_a)(b - offset_b) + beta * c + bias).

          a, b                              dst_dtype (default first)
          float16, or bfloat16              the same, float32
          float32                           float32, float16, bfloat16
          float64                           float64
          a float and any integer or bool   as for the float alone
          any two of int8, uint8, int32     no default: float16, float32
          any two of int8, uint8            also int32: exact modulo 2^32. It needs alpha = 1,
                                            beta 0 or 1, no scale and no GELU.

        Args:
            a: [*, M, K], after any transposition. Leading dimensions broadcast as in NumPy.
            b: [*, K, N], after any transposition.
            c: Broadcasts to the result's shape. Of any dtype; an int32 result must hold it exactly.
            alpha: Multiplies the product.
            beta: Multiplies c.
            trans_a: Transpose a's last two logical dimensions.
            trans_b: Transpose b's last two logical dimensions.
            bias: [N], added to each row. Of any dtype, as c is.
            dst_dtype: The result's dtype, which integer operands need.
            offset_a: The zero point of an int8 or uint8 a, within its range.
            offset_b: The zero point of an int8 or uint8 b, within its range.
            scale: Multiplies each column of the product. A scalar or [N], of any dtype.
            activation: Applied last. One of none, relu or gelu.
            format_out: The result's layout. One of dense, nz, zz or zn.
            allow_tf32: Let a GPU round float32 operands to TF32.
        """
        call = new_call(
            "Gemm",
            options,
            {"a": a, "b": b, "c": c, "bias": bias, "scale": scale},
            alpha=alpha,
            beta=beta,
            trans_a=trans_a,
            trans_b=trans_b,
            dst_dtype=dtype_number("dst_dtype", dst_dtype),
            offset_a=offset_a,
            offset_b=offset_b,
            activation=activation_number("activation", activation),
            format_out=layout_number("format_out", format_out),
            allow_tf32=allow_tf32,
        )
        return self._one(call)

    @never_compiled
    def strided_batch_matmul(
        self,
        a: Operand,
        b: Operand,
        *,
        m: Integers,
        n: Integers,
        k: Integers,
        lda: Integers,
        ldb: Integers,
        ldc: Integers,
        stride_a: Integers,
        stride_b: Integers,
        stride_c: Integers,
        head_num: int = 1,
        transpose_a: bool = False,
        transpose_b: bool = False,
        **options: Unpack[CallOptions],
    ) -> One:
        """Products of differently sized matrices that lie inside two flat arrays.

        Each list has one entry per member. For attention over packed sequences, the clients'
        `packed` fills them in. With H = head_num, member i and head h compute

          base_a = H * sum(m[j] * k[j], j < i), and likewise base_b with k * n, base_c with m * n
          a(r, p) = A[base_a + h * stride_a[i] + (transpose_a ? p * lda[i] + r : r * lda[i] + p)]
          b(p, c) = B[base_b + h * stride_b[i] + (transpose_b ? c * ldb[i] + p : p * ldb[i] + c)]
          Y[base_c + h * stride_c[i] + r * ldc[i] + c] = sum(a(r, p) * b(p, c), p < k[i])

        Y is flat, with H * sum(m * n) elements. Negative parameters, reads outside A or B, and a
        member whose writes overlap or leave its own H * m * n elements are refused.

        Args:
            a: Dense. Its shape plays no part.
            b: Likewise. At least one of the two holds floats.
            m: Each member's rows.
            n: Each member's columns.
            k: Each member's inner dimension.
            lda: Leading dimensions in a.
            ldb: Leading dimensions in b.
            ldc: Leading dimensions in the result.
            stride_a: From one head to the next in a.
            stride_b: From one head to the next in b.
            stride_c: From one head to the next in the result.
            head_num: Heads in each member.
            transpose_a: a's matrices are stored transposed.
            transpose_b: b's matrices are stored transposed.
        """
        call = new_call(
            "StridedBatchMatmul",
            options,
            {"a": a, "b": b},
            m=m,
            n=n,
            k=k,
            lda=lda,
            ldb=ldb,
            ldc=ldc,
            stride_a=stride_a,
            stride_b=stride_b,
            stride_c=stride_c,
            head_num=head_num,
            transpose_a=transpose_a,
            transpose_b=transpose_b,
        )
        return self._one(call)

    @never_compiled
    def masked_matmul(
        self,
        x: Operand,
        y: Operand,
        mask: Operand,
        *,
        trans_y: bool = False,
        alpha: SupportsFloat = 1.0,
        beta: SupportsFloat = 0.0,
        **options: Unpack[CallOptions],
    ) -> One:
        """alpha * x y + beta * mask, at the sparse mask's positions only.

        The result has the mask's layout and pattern. The mask's values do not multiply the product.

        Args:
            x: Dense [*, M, K].
            y: Dense [*, K, N].
            mask: Sparse [*, M, N], or one [M, N] for the whole batch. With beta 0 only its
                positions count.
            trans_y: y is [*, N, K], which saves a transposition.
            alpha: Multiplies the product.
            beta: Multiplies the mask's values, which are added.
        """
        call = new_call(
            "MaskedMatmul",
            options,
            {"x": x, "y": y, "mask": mask},
            trans_y=trans_y,
            alpha=alpha,
            beta=beta,
        )
        return self._one(call)

    @never_compiled
    def softmax(self, x: Operand, axis: int = -1, **options: Unpack[CallOptions]) -> One:
        """Softmax over the stored entries along an axis.

        exp(x - max) / sum(exp(x - max)) over each group of entries that agree in all coordinates
        but `axis`. Absent entries take no part. -inf gives 0, and a group that is all -inf gives
        NaN. The result has x's layout and pattern.

        Args:
            x: Sparse, or dense and of a float dtype.
            axis: The axis that sums to 1, which may be a batch or dense one. Negative ones count
                from the end.
        """
        call = new_call("SparseSoftmax", options, {"x": x}, axis=axis)
        return self._one(call)

    @never_compiled
    def sparse_matmul(
        self,
        a: Operand,
        b: Operand,
        c: Operand = None,
        *,
        alpha: SupportsFloat = 1.0,
        beta: SupportsFloat = 1.0,
        trans_a: bool = False,
        **options: Unpack[CallOptions],
    ) -> One:
        """alpha * a b + beta * c, with a sparse and the rest dense.

        Args:
            a: Sparse [*, M, K].
            b: Dense [*, K, N], or a vector [K]. If a or b has no batch dimensions, the batch shares
                it.
            c: Broadcasts to the product's shape.
            alpha: Multiplies the product.
            beta: Multiplies c.
            trans_a: a is [*, K, M].
        """
        call = new_call(
            "SparseMatmul",
            options,
            {"a": a, "b": b, "c": c},
            alpha=alpha,
            beta=beta,
            trans_a=trans_a,
        )
        return self._one(call)

    @never_compiled
    def sparse_attention(
        self,
        q: Operand,
        k: Operand,
        v: Operand,
        mask: Operand,
        *,
        heads: int | None = None,
        scale: SupportsFloat | None = None,
        key_keep: Operand = None,
        attn_keep: Operand = None,
        **options: Unpack[CallOptions],
    ) -> One:
        """softmax(scale * q k^T where the mask is not zero) v.

        It is fused, so that the scores never reach memory. A query with nothing to attend to gives
        zeros. A stored zero of the mask excludes its pair, and a mask whose entries are all zero is
        refused. key_keep and attn_keep are dense, of any dtype, and may hold only 1 and 0.

        Args:
            q: Dense [*, M, D].
            k: Dense [*, N, D].
            v: Dense [*, N, Dv].
            mask: Sparse, of any dtype: [M, N], [*, M, N], or [members * heads, M, N].
            heads: If set, the operands and the result are [*, tokens, heads * D], as a projection
                leaves them.
            scale: Multiplies the scores. It is 1 / sqrt(D) by default.
            key_keep: [B, N], where B is q's first batch dimension or 1: 1 keeps a key, and 0
                excludes it.
            attn_keep: [M, N]: 1 keeps a position, and 0 excludes it.
        """
        call = new_call(
            "SparseAttention",
            options,
            {"q": q, "k": k, "v": v, "mask": mask, "key_keep": key_keep, "attn_keep": attn_keep},
            heads=heads,
            scale=scale,
        )
        return self._one(call)

    @never_compiled
    def masked_matmul_grad(
        self,
        x: Operand,
        y: Operand,
        mask: Operand,
        grad: Operand,
        *,
        trans_y: bool = False,
        alpha: SupportsFloat = 1.0,
        beta: SupportsFloat = 0.0,
        **options: Unpack[CallOptions],
    ) -> Many:
        """Gives dx = alpha * G y^T, dy = alpha * x^T G and dmask = beta * G.

        Args:
            x: Dense [*, M, K].
            y: Dense [*, K, N].
            mask: Sparse [*, M, N], or one [M, N] for the whole batch. With beta 0 only its
                positions count.
            grad: G, with the forward result's shape, in any layout. It is read at that result's
                positions.
            trans_y: y is [*, N, K], which saves a transposition.
            alpha: Multiplies the product.
            beta: Multiplies the mask's values, which are added.
        """
        call = new_call(
            "MaskedMatmulGrad",
            options,
            {"x": x, "y": y, "mask": mask, "grad": grad},
            trans_y=trans_y,
            alpha=alpha,
            beta=beta,
        )
        return self._many(call)

    @never_compiled
    def softmax_grad(
        self, y: Operand, grad: Operand, axis: int = -1, **options: Unpack[CallOptions]
    ) -> One:
        """Gives dx = y * (G - sum(G * y)) in each group, with y's layout and pattern.

        Args:
            y: The forward call's result.
            grad: G, with y's shape, in any layout. It is read at y's positions, absent as 0.
            axis: The axis that sums to 1, which may be a batch or dense one. Negative ones count
                from the end.
        """
        call = new_call("SparseSoftmaxGrad", options, {"y": y, "grad": grad}, axis=axis)
        return self._one(call)

    @never_compiled
    def sparse_matmul_grad(
        self,
        a: Operand,
        b: Operand,
        grad: Operand,
        c: Operand = None,
        *,
        alpha: SupportsFloat = 1.0,
        beta: SupportsFloat = 1.0,
        trans_a: bool = False,
        **options: Unpack[CallOptions],
    ) -> Many:
        """Gives da, db and, if there is a c, dc.

        da = alpha * G b^T on a's pattern, db = alpha * a^T G and dc = beta * G. Each is summed to
        its operand's shape.

        Args:
            a: Sparse [*, M, K].
            b: Dense [*, K, N], or a vector [K]. If a or b has no batch dimensions, the batch shares
                it.
            grad: G, with the forward result's shape.
            c: Broadcasts to the product's shape.
            alpha: Multiplies the product.
            beta: Multiplies c.
            trans_a: a is [*, K, M].
        """
        call = new_call(
            "SparseMatmulGrad",
            options,
            {"a": a, "b": b, "c": c, "grad": grad},
            alpha=alpha,
            beta=beta,
            trans_a=trans_a,
        )
        return self._many(call)

    @never_compiled
    def sparse_attention_grad(
        self,
        q: Operand,
        k: Operand,
        v: Operand,
        mask: Operand,
        grad: Operand,
        *,
        heads: int | None = None,
        scale: SupportsFloat | None = None,
        key_keep: Operand = None,
        attn_keep: Operand = None,
        **options: Unpack[CallOptions],
    ) -> Many:
        """Gives dq, dk and dv.

        Args:
            q: Dense [*, M, D].
            k: Dense [*, N, D].
            v: Dense [*, N, Dv].
            mask: Sparse, of any dtype: [M, N], [*, M, N], or [members * heads, M, N].
            grad: With the forward result's shape.
            heads: If set, the operands and the result are [*, tokens, heads * D], as a projection
                leaves them.
            scale: Multiplies the scores. It is 1 / sqrt(D) by default.
            key_keep: [B, N], where B is q's first batch dimension or 1: 1 keeps a key, and 0
                excludes it.
            attn_keep: [M, N]: 1 keeps a position, and 0 excludes it.
        """
        call = new_call(
            "SparseAttentionGrad",
            options,
            {
                "q": q,
                "k": k,
                "v": v,
                "mask": mask,
                "key_keep": key_keep,
                "attn_keep": attn_keep,
                "grad": grad,
            },
            heads=heads,
            scale=scale,
        )
        return self._many(call)

    @never_compiled
    def sparse_compressed_tensor(
        self,
        compressed_indices: Operand,
        plain_indices: Operand,
        values: Operand,
        size: Integers | None = None,
        *,
        layout: Any,
        dtype: Any = None,
        strict: bool = False,
        requires_grad: bool = False,
        **options: Unpack[CallOptions],
    ) -> One:
        """Builds a CSR, CSC, BSR or BSC tensor.

        It checks the arrays, whose shapes and invariants SparseTensor gives, and returns the tensor
        in canonical form.

        Args:
            compressed_indices: Where each compressed row or column starts.
            plain_indices: Each entry's other coordinate.
            values: Each entry's value, or block.
            size: The shape. Without it, the offsets' length and the largest plain index tell.
            layout: The arrays' layout. One of csr, csc, bsr or bsc.
            dtype: Casts the values. To an integer dtype it truncates, as PyTorch does.
            strict: Refuse unsorted or duplicate indices instead of sorting and summing them.
            requires_grad: Make `values` of the result a tensor that requires a gradient.
        """
        call = new_call(
            "SparseCompressedTensor",
            options,
            {
                "compressed_indices": compressed_indices,
                "plain_indices": plain_indices,
                "values": values,
            },
            size=as_size("size", size),
            layout=layout_number("layout", layout),
            dtype=dtype_number("dtype", dtype),
            strict=strict,
        )
        return self._one(call, requires_grad)

    @never_compiled
    def sparse_coo_tensor(
        self,
        indices: Operand,
        values: Operand,
        size: Integers | None = None,
        *,
        dtype: Any = None,
        requires_grad: bool = False,
        **options: Unpack[CallOptions],
    ) -> One:
        """Builds a COO tensor.

        It checks, sorts and sums the arrays, and so returns the tensor in canonical form.

        Args:
            indices: [sparse dimensions, nnz].
            values: [nnz, dense dimensions...].
            size: The shape. Without it, each sparse dimension is its largest index plus one.
            dtype: Casts the values. To an integer dtype it truncates, as PyTorch does.
            requires_grad: Make `values` of the result a tensor that requires a gradient.
        """
        call = new_call(
            "SparseCooTensor",
            options,
            {"indices": indices, "values": values},
            size=as_size("size", size),
            dtype=dtype_number("dtype", dtype),
        )
        return self._one(call, requires_grad)

    @never_compiled
    def convert(
        self,
        x: Operand,
        layout: Any = None,
        *,
        blocksize: int | Integers | None = None,
        dense_dim: int = 0,
        dtype: Any = None,
        **options: Unpack[CallOptions],
    ) -> One:
        """Changes the layout, the dtype or both.

        From dense, zeros are dropped and NaN is kept; a block or dense slice is kept if any element
        is not zero. Between sparse layouts stored zeros survive. Duplicates are summed without loss
        before the cast.

        Args:
            x: Of any layout and dtype.
            layout: The result's layout, if not x's: dense, coo, csr, csc, bsr, bsc, nz, zz or zn.
            blocksize: A block's size. Required for BSR and BSC, unless x has blocks.
            dense_dim: How many trailing dimensions of a dense x stay dense in a sparse result.
            dtype: The result's dtype, if not x's. To an integer dtype it rounds to nearest and
                saturates.
        """
        call = new_call(
            "Convert",
            options,
            {"x": x},
            layout=layout_number("layout", layout),
            blocksize=as_list(blocksize, 2),
            dense_dim=dense_dim,
            dtype=dtype_number("dtype", dtype),
        )
        return self._one(call)

    @never_compiled
    def add(self, a: Operand, b: Operand, **options: Unpack[CallOptions]) -> One:
        """a + b, element by element.

        Args:
            a: Dense, sparse or a number. Of a sparse tensor, only the stored values count.
            b: Dense operands broadcast. A sparse one goes with a scalar, or with its own layout and
                pattern.
        """
        call = new_call("Elementwise", options, {"a": a, "b": b}, function=FUNCTIONS.numbers["add"])
        return self._one(call)

    @never_compiled
    def multiply(self, a: Operand, b: Operand, **options: Unpack[CallOptions]) -> One:
        """a * b, element by element.

        Args:
            a: Dense, sparse or a number. Of a sparse tensor, only the stored values count.
            b: Dense operands broadcast. A sparse one goes with a scalar, or with its own layout and
                pattern.
        """
        call = new_call(
            "Elementwise", options, {"a": a, "b": b}, function=FUNCTIONS.numbers["multiply"]
        )
        return self._one(call)

    @never_compiled
    def relu(
        self, x: Operand, negative_slope: SupportsFloat = 0.0, **options: Unpack[CallOptions]
    ) -> One:
        """ReLU of each element.

        Args:
            x: Dense, sparse or a number. Of a sparse tensor, only the stored values count.
            negative_slope: Multiplies negative elements.
        """
        call = new_call(
            "Elementwise",
            options,
            {"a": x},
            function=FUNCTIONS.numbers["relu"],
            negative_slope=negative_slope,
        )
        return self._one(call)

    @never_compiled
    def gelu(self, x: Operand, **options: Unpack[CallOptions]) -> One:
        """GELU, in its erf form, of each element.

        Args:
            x: Dense, sparse or a number. Of a sparse tensor, only the stored values count.
        """
        call = new_call("Elementwise", options, {"a": x}, function=FUNCTIONS.numbers["gelu"])
        return self._one(call)

    @never_compiled
    def layer_norm(
        self,
        x: Operand,
        weight: Operand = None,
        bias: Operand = None,
        *,
        epsilon: SupportsFloat = 1e-05,
        **options: Unpack[CallOptions],
    ) -> One:
        """(x - mean) / sqrt(variance + epsilon) * weight + bias along the last axis.

        Args:
            x: Dense [*, N], of a float dtype.
            weight: [N], of any dtype. Multiplies each row.
            bias: [N], of any dtype. Added to each row.
            epsilon: Added to the variance.
        """
        call = new_call(
            "LayerNorm", options, {"x": x, "weight": weight, "bias": bias}, epsilon=epsilon
        )
        return self._one(call)

    @never_compiled
    def reshape(self, x: Operand, shape: int | Integers, **options: Unpack[CallOptions]) -> One:
        """A dense tensor's elements under another shape.

        Args:
            x: Dense, of any dtype.
            shape: One dimension may be -1, and is then inferred.
        """
        call = new_call("Reshape", options, {"x": x}, shape=as_list(shape, 1))
        return self._one(call)

    @never_compiled
    def values(self, x: Operand, **options: Unpack[CallOptions]) -> One:
        """A sparse tensor's values.

        Args:
            x: Sparse. Its indices must be sorted, with no duplicates, as every result's are.
        """
        call = new_call("Values", options, {"x": x})
        return self._one(call)

    @never_compiled
    def with_values(self, x: Operand, values: Operand, **options: Unpack[CallOptions]) -> One:
        """A sparse tensor's pattern with new values.

        Args:
            x: Sparse. Its indices must be sorted, with no duplicates.
            values: Dense, of any dtype, with the shape of x's values.
        """
        call = new_call("WithValues", options, {"x": x, "values": values})
        return self._one(call)
