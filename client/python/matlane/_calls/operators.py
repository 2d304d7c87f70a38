# Generated from proto/matlane/v1/operators.proto by `./run generate`. Do not edit.

"""Every operator's signature, shared by the clients and by programs.

docs/operators.md says what each computes. An operand is a list, an array or a sparse tensor of
NumPy, SciPy, PyTorch or Paddle, or one of this package's tensors or handles.
"""

import abc
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Generic, SupportsFloat, TypeVar, Unpack

from .._arrays.dense import dtype_number, layout_number
from .._schema import FUNCTIONS, enum
from .._spelling import missing_attribute
from .._torch_modes.compiler import never_compiled
from .arguments import (
    Integers,
    Length,
    Lengths,
    Operand,
    activation_number,
    as_list,
    as_size,
    checked,
    new_call,
    not_none,
)
from .call import Call, CallOptions

One = TypeVar("One")
Many = TypeVar("Many")


class Operators(abc.ABC, Generic[One, Many]):
    """The operators. Most give `One` result. Gradients and top_k give `Many`, as a tuple."""

    @abc.abstractmethod
    def _one(self, call: Call, requires_grad: bool = False) -> One: ...

    @abc.abstractmethod
    def _many(self, call: Call) -> Many: ...

    # A type checker would take it to mean that every name exists.
    if not TYPE_CHECKING:

        def __getattr__(self, name):
            raise missing_attribute(self, name)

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
                                            beta 0 or 1, no scale, and no activation but ReLU.

        Args:
            a: [*, M, K] after any transposition, or a vector [K]. Leading dimensions broadcast as
                in NumPy.
            b: [*, K, N] after any transposition, or a vector [K].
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
            activation: Applied last. One of none, relu, gelu, silu or gelu_tanh.
            format_out: The result's layout. One of dense, nz, zz or zn.
            allow_tf32: Let a GPU round float32 operands to TF32.
        """
        call = new_call(
            "Gemm",
            checked(options, Operators.gemm),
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

        Y is flat, with H * sum(m * n) elements. Negative parameters, reads outside A or B,
        and a member whose writes overlap or leave its own H * m * n elements are refused.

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
            checked(options, Operators.strided_batch_matmul),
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

        The result has the mask's layout and pattern. The mask's values do not multiply the
        product.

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
            checked(options, Operators.masked_matmul),
            {"x": x, "y": y, "mask": mask},
            trans_y=trans_y,
            alpha=alpha,
            beta=beta,
        )
        return self._one(call)

    @never_compiled
    def softmax(self, x: Operand, axis: int = -1, **options: Unpack[CallOptions]) -> One:
        """Softmax over the stored entries along an axis.

        exp(x - max) / sum(exp(x - max)) over each group of entries that agree in all
        coordinates but `axis`. Absent entries take no part. -inf gives 0, and a group that is
        all -inf gives NaN. The result has x's layout and pattern.

        Args:
            x: Sparse, or dense and of a float dtype.
            axis: The axis that sums to 1, which may be a batch or dense one. Negative ones count
                from the end.
        """
        call = new_call("SparseSoftmax", checked(options, Operators.softmax), {"x": x}, axis=axis)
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
        reduce: str = "sum",
        top_k: int | None = None,
        **options: Unpack[CallOptions],
    ) -> One:
        """alpha * a b + beta * c, where a, b or both are sparse.

        The result is dense, or CSR if both are sparse. It is then refused before it is built,
        if it would not fit.

        Args:
            a: [*, M, K].
            b: [*, K, N], or a dense vector [K]. If a or b has no batch dimensions, the batch shares
                it.
            c: Broadcasts to the product's shape.
            alpha: Multiplies the product.
            beta: Multiplies c.
            trans_a: a is [*, K, M].
            reduce: For a sparse a and a dense b: how a row's products are combined. An empty row
                gives 0. One of sum, mean, max or min.
            top_k: For two sparse operands: keep only so many of each row's largest entries.
        """
        call = new_call(
            "SparseMatmul",
            checked(options, Operators.sparse_matmul),
            {"a": a, "b": b, "c": c},
            alpha=alpha,
            beta=beta,
            trans_a=trans_a,
            reduce=enum("Reduction").number("reduce", reduce),
            top_k=top_k,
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

        It is fused, so that the scores never reach memory. A query with nothing to attend to
        gives zeros. A stored zero of the mask excludes its pair, and a mask whose entries are
        all zero is refused. key_keep and attn_keep are dense, of any dtype, and may hold only
        1 and 0.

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
            checked(options, Operators.sparse_attention),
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
            checked(options, Operators.masked_matmul_grad),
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
        call = new_call(
            "SparseSoftmaxGrad",
            checked(options, Operators.softmax_grad),
            {"y": y, "grad": grad},
            axis=axis,
        )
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
        reduce: str = "sum",
        top_k: int | None = None,
        **options: Unpack[CallOptions],
    ) -> Many:
        """Gives da, db and, if there is a c, dc.

        For a sum, da = alpha * G b^T, db = alpha * a^T G and dc = beta * G. Each is summed to
        its operand's shape, and a sparse operand's has its pattern.

        Args:
            a: [*, M, K].
            b: [*, K, N], or a dense vector [K]. If a or b has no batch dimensions, the batch shares
                it.
            grad: G, with the forward result's shape.
            c: Broadcasts to the product's shape.
            alpha: Multiplies the product.
            beta: Multiplies c.
            trans_a: a is [*, K, M].
            reduce: For a sparse a and a dense b: how a row's products are combined. An empty row
                gives 0. One of sum, mean, max or min.
            top_k: For two sparse operands: keep only so many of each row's largest entries.
        """
        call = new_call(
            "SparseMatmulGrad",
            checked(options, Operators.sparse_matmul_grad),
            {"a": a, "b": b, "c": c, "grad": grad},
            alpha=alpha,
            beta=beta,
            trans_a=trans_a,
            reduce=enum("Reduction").number("reduce", reduce),
            top_k=top_k,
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
            checked(options, Operators.sparse_attention_grad),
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
        size: int | Integers | None = None,
        *,
        layout: Any,
        dtype: Any = None,
        strict: bool = False,
        requires_grad: bool = False,
        **options: Unpack[CallOptions],
    ) -> One:
        """Builds a CSR, CSC, BSR or BSC tensor.

        It checks the arrays, whose shapes and invariants SparseTensor gives, and returns the
        tensor in canonical form.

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
            checked(options, Operators.sparse_compressed_tensor),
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
        size: int | Integers | None = None,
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
            checked(options, Operators.sparse_coo_tensor),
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

        From dense, zeros are dropped and NaN is kept; a block or dense slice is kept if any
        element is not zero. Between sparse layouts stored zeros survive. Duplicates are
        summed without loss before the cast.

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
            checked(options, Operators.convert),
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
            b: Likewise. Dense operands broadcast.
        """
        call = new_call(
            "Elementwise",
            checked(options, Operators.add),
            {"a": a, "b": b},
            function=FUNCTIONS.numbers["add"],
        )
        return self._one(call)

    @never_compiled
    def multiply(self, a: Operand, b: Operand, **options: Unpack[CallOptions]) -> One:
        """a * b, element by element.

        Args:
            a: Dense, sparse or a number. Of a sparse tensor, only the stored values count.
            b: Likewise. Dense operands broadcast.
        """
        call = new_call(
            "Elementwise",
            checked(options, Operators.multiply),
            {"a": a, "b": b},
            function=FUNCTIONS.numbers["multiply"],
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
            checked(options, Operators.relu),
            {"a": x},
            function=FUNCTIONS.numbers["relu"],
            negative_slope=negative_slope,
        )
        return self._one(call)

    @never_compiled
    def gelu(self, x: Operand, approximate: str = "none", **options: Unpack[CallOptions]) -> One:
        """GELU of each element.

        Args:
            x: Dense, sparse or a number. Of a sparse tensor, only the stored values count.
            approximate: The erf form is exact, and the tanh form is GPT-2's. One of none or tanh.
        """
        call = new_call(
            "Elementwise",
            checked(options, Operators.gelu),
            {"a": x},
            function=FUNCTIONS.numbers["gelu"],
            approximate=enum("Approximation").number("approximate", approximate),
        )
        return self._one(call)

    @never_compiled
    def subtract(self, a: Operand, b: Operand, **options: Unpack[CallOptions]) -> One:
        """a - b, element by element.

        Args:
            a: Dense, sparse or a number. Of a sparse tensor, only the stored values count.
            b: Likewise. Dense operands broadcast.
        """
        call = new_call(
            "Elementwise",
            checked(options, Operators.subtract),
            {"a": a, "b": b},
            function=FUNCTIONS.numbers["subtract"],
        )
        return self._one(call)

    @never_compiled
    def divide(self, a: Operand, b: Operand, **options: Unpack[CallOptions]) -> One:
        """a / b, element by element.

        Args:
            a: Dense, sparse or a number. Of a sparse tensor, only the stored values count.
            b: Likewise. Dense operands broadcast.
        """
        call = new_call(
            "Elementwise",
            checked(options, Operators.divide),
            {"a": a, "b": b},
            function=FUNCTIONS.numbers["divide"],
        )
        return self._one(call)

    @never_compiled
    def maximum(self, a: Operand, b: Operand, **options: Unpack[CallOptions]) -> One:
        """The larger of a and b, element by element. NaN in either gives NaN.

        Args:
            a: Dense, sparse or a number. Of a sparse tensor, only the stored values count.
            b: Likewise. Dense operands broadcast.
        """
        call = new_call(
            "Elementwise",
            checked(options, Operators.maximum),
            {"a": a, "b": b},
            function=FUNCTIONS.numbers["maximum"],
        )
        return self._one(call)

    @never_compiled
    def minimum(self, a: Operand, b: Operand, **options: Unpack[CallOptions]) -> One:
        """The smaller of a and b, element by element. NaN in either gives NaN.

        Args:
            a: Dense, sparse or a number. Of a sparse tensor, only the stored values count.
            b: Likewise. Dense operands broadcast.
        """
        call = new_call(
            "Elementwise",
            checked(options, Operators.minimum),
            {"a": a, "b": b},
            function=FUNCTIONS.numbers["minimum"],
        )
        return self._one(call)

    @never_compiled
    def pow(self, a: Operand, b: Operand, **options: Unpack[CallOptions]) -> One:
        """a to the power of b, element by element.

        Args:
            a: Dense, sparse or a number. Of a sparse tensor, only the stored values count.
            b: Likewise. Dense operands broadcast.
        """
        call = new_call(
            "Elementwise",
            checked(options, Operators.pow),
            {"a": a, "b": b},
            function=FUNCTIONS.numbers["pow"],
        )
        return self._one(call)

    @never_compiled
    def negative(self, x: Operand, **options: Unpack[CallOptions]) -> One:
        """The negative of each element.

        Args:
            x: Dense, sparse or a number. Of a sparse tensor, only the stored values count.
        """
        call = new_call(
            "Elementwise",
            checked(options, Operators.negative),
            {"a": x},
            function=FUNCTIONS.numbers["negative"],
        )
        return self._one(call)

    @never_compiled
    def abs(self, x: Operand, **options: Unpack[CallOptions]) -> One:
        """The absolute value of each element.

        Args:
            x: Dense, sparse or a number. Of a sparse tensor, only the stored values count.
        """
        call = new_call(
            "Elementwise",
            checked(options, Operators.abs),
            {"a": x},
            function=FUNCTIONS.numbers["abs"],
        )
        return self._one(call)

    @never_compiled
    def square(self, x: Operand, **options: Unpack[CallOptions]) -> One:
        """The square of each element.

        Args:
            x: Dense, sparse or a number. Of a sparse tensor, only the stored values count.
        """
        call = new_call(
            "Elementwise",
            checked(options, Operators.square),
            {"a": x},
            function=FUNCTIONS.numbers["square"],
        )
        return self._one(call)

    @never_compiled
    def sqrt(self, x: Operand, **options: Unpack[CallOptions]) -> One:
        """The square root of each element.

        Args:
            x: Dense, sparse or a number. Of a sparse tensor, only the stored values count.
        """
        call = new_call(
            "Elementwise",
            checked(options, Operators.sqrt),
            {"a": x},
            function=FUNCTIONS.numbers["sqrt"],
        )
        return self._one(call)

    @never_compiled
    def rsqrt(self, x: Operand, **options: Unpack[CallOptions]) -> One:
        """One over the square root of each element.

        Args:
            x: Dense, sparse or a number. Of a sparse tensor, only the stored values count.
        """
        call = new_call(
            "Elementwise",
            checked(options, Operators.rsqrt),
            {"a": x},
            function=FUNCTIONS.numbers["rsqrt"],
        )
        return self._one(call)

    @never_compiled
    def reciprocal(self, x: Operand, **options: Unpack[CallOptions]) -> One:
        """One over each element.

        Args:
            x: Dense, sparse or a number. Of a sparse tensor, only the stored values count.
        """
        call = new_call(
            "Elementwise",
            checked(options, Operators.reciprocal),
            {"a": x},
            function=FUNCTIONS.numbers["reciprocal"],
        )
        return self._one(call)

    @never_compiled
    def exp(self, x: Operand, **options: Unpack[CallOptions]) -> One:
        """e to the power of each element.

        Args:
            x: Dense, sparse or a number. Of a sparse tensor, only the stored values count.
        """
        call = new_call(
            "Elementwise",
            checked(options, Operators.exp),
            {"a": x},
            function=FUNCTIONS.numbers["exp"],
        )
        return self._one(call)

    @never_compiled
    def expm1(self, x: Operand, **options: Unpack[CallOptions]) -> One:
        """exp(x) - 1 of each element, accurate near 0.

        Args:
            x: Dense, sparse or a number. Of a sparse tensor, only the stored values count.
        """
        call = new_call(
            "Elementwise",
            checked(options, Operators.expm1),
            {"a": x},
            function=FUNCTIONS.numbers["expm1"],
        )
        return self._one(call)

    @never_compiled
    def log(self, x: Operand, **options: Unpack[CallOptions]) -> One:
        """The natural logarithm of each element.

        Args:
            x: Dense, sparse or a number. Of a sparse tensor, only the stored values count.
        """
        call = new_call(
            "Elementwise",
            checked(options, Operators.log),
            {"a": x},
            function=FUNCTIONS.numbers["log"],
        )
        return self._one(call)

    @never_compiled
    def log1p(self, x: Operand, **options: Unpack[CallOptions]) -> One:
        """log(1 + x) of each element, accurate near 0.

        Args:
            x: Dense, sparse or a number. Of a sparse tensor, only the stored values count.
        """
        call = new_call(
            "Elementwise",
            checked(options, Operators.log1p),
            {"a": x},
            function=FUNCTIONS.numbers["log1p"],
        )
        return self._one(call)

    @never_compiled
    def sin(self, x: Operand, **options: Unpack[CallOptions]) -> One:
        """The sine of each element, in radians.

        Args:
            x: Dense, sparse or a number. Of a sparse tensor, only the stored values count.
        """
        call = new_call(
            "Elementwise",
            checked(options, Operators.sin),
            {"a": x},
            function=FUNCTIONS.numbers["sin"],
        )
        return self._one(call)

    @never_compiled
    def cos(self, x: Operand, **options: Unpack[CallOptions]) -> One:
        """The cosine of each element, in radians.

        Args:
            x: Dense, sparse or a number. Of a sparse tensor, only the stored values count.
        """
        call = new_call(
            "Elementwise",
            checked(options, Operators.cos),
            {"a": x},
            function=FUNCTIONS.numbers["cos"],
        )
        return self._one(call)

    @never_compiled
    def tanh(self, x: Operand, **options: Unpack[CallOptions]) -> One:
        """The hyperbolic tangent of each element.

        Args:
            x: Dense, sparse or a number. Of a sparse tensor, only the stored values count.
        """
        call = new_call(
            "Elementwise",
            checked(options, Operators.tanh),
            {"a": x},
            function=FUNCTIONS.numbers["tanh"],
        )
        return self._one(call)

    @never_compiled
    def erf(self, x: Operand, **options: Unpack[CallOptions]) -> One:
        """The error function of each element.

        Args:
            x: Dense, sparse or a number. Of a sparse tensor, only the stored values count.
        """
        call = new_call(
            "Elementwise",
            checked(options, Operators.erf),
            {"a": x},
            function=FUNCTIONS.numbers["erf"],
        )
        return self._one(call)

    @never_compiled
    def sigmoid(self, x: Operand, **options: Unpack[CallOptions]) -> One:
        """1 / (1 + exp(-x)) of each element.

        Args:
            x: Dense, sparse or a number. Of a sparse tensor, only the stored values count.
        """
        call = new_call(
            "Elementwise",
            checked(options, Operators.sigmoid),
            {"a": x},
            function=FUNCTIONS.numbers["sigmoid"],
        )
        return self._one(call)

    @never_compiled
    def silu(self, x: Operand, **options: Unpack[CallOptions]) -> One:
        """x * sigmoid(x) of each element.

        Args:
            x: Dense, sparse or a number. Of a sparse tensor, only the stored values count.
        """
        call = new_call(
            "Elementwise",
            checked(options, Operators.silu),
            {"a": x},
            function=FUNCTIONS.numbers["silu"],
        )
        return self._one(call)

    @never_compiled
    def elu(self, x: Operand, alpha: SupportsFloat = 1.0, **options: Unpack[CallOptions]) -> One:
        """Each element if it is positive, and otherwise alpha * (exp(x) - 1).

        Args:
            x: Dense, sparse or a number. Of a sparse tensor, only the stored values count.
            alpha: Multiplies the negative branch.
        """
        call = new_call(
            "Elementwise",
            checked(options, Operators.elu),
            {"a": x},
            function=FUNCTIONS.numbers["elu"],
            alpha=alpha,
        )
        return self._one(call)

    @never_compiled
    def clip(
        self, x: Operand, min: Operand = None, max: Operand = None, **options: Unpack[CallOptions]
    ) -> One:
        """Each element, raised to min and then lowered to max.

        Args:
            x: Dense, sparse or a number. Of a sparse tensor, only the stored values count.
            min: The least value: a number, or a tensor that broadcasts.
            max: The greatest value, likewise.
        """
        call = new_call(
            "Elementwise",
            checked(options, Operators.clip),
            {"a": x, "min": min, "max": max},
            function=FUNCTIONS.numbers["clip"],
        )
        return self._one(call)

    @never_compiled
    def where(
        self, condition: Operand, a: Operand, b: Operand, **options: Unpack[CallOptions]
    ) -> One:
        """a where the condition is true, and b elsewhere.

        Args:
            condition: Dense, of any dtype. It is true where it is not zero.
            a: Dense, sparse or a number. Of a sparse tensor, only the stored values count.
            b: Likewise. Dense operands broadcast.
        """
        call = new_call(
            "Elementwise",
            checked(options, Operators.where),
            {"condition": condition, "a": a, "b": b},
            function=FUNCTIONS.numbers["where"],
        )
        return self._one(call)

    @never_compiled
    def equal(self, a: Operand, b: Operand, **options: Unpack[CallOptions]) -> One:
        """a == b, element by element.

        Args:
            a: Dense, sparse or a number. Of a sparse tensor, only the stored values count.
            b: Likewise. Dense operands broadcast.
        """
        call = new_call(
            "Elementwise",
            checked(options, Operators.equal),
            {"a": a, "b": b},
            function=FUNCTIONS.numbers["equal"],
        )
        return self._one(call)

    @never_compiled
    def not_equal(self, a: Operand, b: Operand, **options: Unpack[CallOptions]) -> One:
        """a != b, element by element.

        Args:
            a: Dense, sparse or a number. Of a sparse tensor, only the stored values count.
            b: Likewise. Dense operands broadcast.
        """
        call = new_call(
            "Elementwise",
            checked(options, Operators.not_equal),
            {"a": a, "b": b},
            function=FUNCTIONS.numbers["not_equal"],
        )
        return self._one(call)

    @never_compiled
    def less(self, a: Operand, b: Operand, **options: Unpack[CallOptions]) -> One:
        """a < b, element by element.

        Args:
            a: Dense, sparse or a number. Of a sparse tensor, only the stored values count.
            b: Likewise. Dense operands broadcast.
        """
        call = new_call(
            "Elementwise",
            checked(options, Operators.less),
            {"a": a, "b": b},
            function=FUNCTIONS.numbers["less"],
        )
        return self._one(call)

    @never_compiled
    def less_equal(self, a: Operand, b: Operand, **options: Unpack[CallOptions]) -> One:
        """a <= b, element by element.

        Args:
            a: Dense, sparse or a number. Of a sparse tensor, only the stored values count.
            b: Likewise. Dense operands broadcast.
        """
        call = new_call(
            "Elementwise",
            checked(options, Operators.less_equal),
            {"a": a, "b": b},
            function=FUNCTIONS.numbers["less_equal"],
        )
        return self._one(call)

    @never_compiled
    def greater(self, a: Operand, b: Operand, **options: Unpack[CallOptions]) -> One:
        """a > b, element by element.

        Args:
            a: Dense, sparse or a number. Of a sparse tensor, only the stored values count.
            b: Likewise. Dense operands broadcast.
        """
        call = new_call(
            "Elementwise",
            checked(options, Operators.greater),
            {"a": a, "b": b},
            function=FUNCTIONS.numbers["greater"],
        )
        return self._one(call)

    @never_compiled
    def greater_equal(self, a: Operand, b: Operand, **options: Unpack[CallOptions]) -> One:
        """a >= b, element by element.

        Args:
            a: Dense, sparse or a number. Of a sparse tensor, only the stored values count.
            b: Likewise. Dense operands broadcast.
        """
        call = new_call(
            "Elementwise",
            checked(options, Operators.greater_equal),
            {"a": a, "b": b},
            function=FUNCTIONS.numbers["greater_equal"],
        )
        return self._one(call)

    @never_compiled
    def logical_and(self, a: Operand, b: Operand, **options: Unpack[CallOptions]) -> One:
        """Whether both a and b are non-zero, element by element.

        Args:
            a: Dense, sparse or a number. Of a sparse tensor, only the stored values count.
            b: Likewise. Dense operands broadcast.
        """
        call = new_call(
            "Elementwise",
            checked(options, Operators.logical_and),
            {"a": a, "b": b},
            function=FUNCTIONS.numbers["logical_and"],
        )
        return self._one(call)

    @never_compiled
    def logical_or(self, a: Operand, b: Operand, **options: Unpack[CallOptions]) -> One:
        """Whether a or b is non-zero, element by element.

        Args:
            a: Dense, sparse or a number. Of a sparse tensor, only the stored values count.
            b: Likewise. Dense operands broadcast.
        """
        call = new_call(
            "Elementwise",
            checked(options, Operators.logical_or),
            {"a": a, "b": b},
            function=FUNCTIONS.numbers["logical_or"],
        )
        return self._one(call)

    @never_compiled
    def logical_xor(self, a: Operand, b: Operand, **options: Unpack[CallOptions]) -> One:
        """Whether exactly one of a and b is non-zero, element by element.

        Args:
            a: Dense, sparse or a number. Of a sparse tensor, only the stored values count.
            b: Likewise. Dense operands broadcast.
        """
        call = new_call(
            "Elementwise",
            checked(options, Operators.logical_xor),
            {"a": a, "b": b},
            function=FUNCTIONS.numbers["logical_xor"],
        )
        return self._one(call)

    @never_compiled
    def logical_not(self, x: Operand, **options: Unpack[CallOptions]) -> One:
        """Whether each element is zero.

        Args:
            x: Dense, sparse or a number. Of a sparse tensor, only the stored values count.
        """
        call = new_call(
            "Elementwise",
            checked(options, Operators.logical_not),
            {"a": x},
            function=FUNCTIONS.numbers["logical_not"],
        )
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
            "LayerNorm",
            checked(options, Operators.layer_norm),
            {"x": x, "weight": weight, "bias": bias},
            epsilon=epsilon,
        )
        return self._one(call)

    @never_compiled
    def reshape(self, x: Operand, shape: Length | Lengths, **options: Unpack[CallOptions]) -> One:
        """A dense tensor's elements under another shape.

        Args:
            x: Dense, of any dtype.
            shape: One dimension may be -1, and is then inferred.
        """
        call = new_call(
            "Reshape", checked(options, Operators.reshape), {"x": x}, shape=as_list(shape, 1)
        )
        return self._one(call)

    @never_compiled
    def values(self, x: Operand, **options: Unpack[CallOptions]) -> One:
        """A sparse tensor's values.

        Args:
            x: Sparse. Its indices must be sorted, with no duplicates, as every result's are.
        """
        call = new_call("Values", checked(options, Operators.values), {"x": x})
        return self._one(call)

    @never_compiled
    def with_values(self, x: Operand, values: Operand, **options: Unpack[CallOptions]) -> One:
        """A sparse tensor's pattern with new values.

        Args:
            x: Sparse. Its indices must be sorted, with no duplicates.
            values: Dense, of any dtype, with the shape of x's values.
        """
        call = new_call(
            "WithValues", checked(options, Operators.with_values), {"x": x, "values": values}
        )
        return self._one(call)

    @never_compiled
    def permute_dims(self, x: Operand, axes: int | Integers, **options: Unpack[CallOptions]) -> One:
        """A tensor with its axes in another order.

        Args:
            x: Dense or sparse, of any dtype.
            axes: For each axis of the result, the axis of x that it is. Negative ones count from
                the end.
        """
        call = new_call(
            "PermuteDims", checked(options, Operators.permute_dims), {"x": x}, axes=as_list(axes, 1)
        )
        return self._one(call)

    @never_compiled
    def slice(
        self,
        x: Operand,
        axis: int = 0,
        start: Length | None = None,
        stop: Length | None = None,
        step: Length = 1,
        **options: Unpack[CallOptions],
    ) -> One:
        """Part of a tensor along one axis, as Python's start:stop:step.

        Args:
            x: Dense or sparse, of any dtype.
            axis: Negative ones count from the end.
            start: The first index. Negative ones count from the end, and one past either end stops
                there.
            stop: The index to stop before, likewise.
            step: From one index to the next. Not 0.
        """
        call = new_call(
            "Slice",
            checked(options, Operators.slice),
            {"x": x},
            axis=not_none("axis", axis),
            start=start,
            stop=stop,
            step=step,
        )
        return self._one(call)

    @never_compiled
    def concat(
        self, tensors: Sequence[Operand], axis: int = 0, **options: Unpack[CallOptions]
    ) -> One:
        """Tensors joined along an axis.

        Args:
            tensors: Dense, and alike in all other axes.
            axis: Negative ones count from the end.
        """
        call = new_call(
            "Concat",
            checked(options, Operators.concat),
            {"tensors": tensors},
            axis=not_none("axis", axis),
        )
        return self._one(call)

    @never_compiled
    def broadcast_to(
        self, x: Operand, shape: Length | Lengths, **options: Unpack[CallOptions]
    ) -> One:
        """A tensor repeated to fill a shape, by NumPy's rule.

        Args:
            x: Dense, of any dtype.
            shape: The result's. -1 keeps the length that x has there.
        """
        call = new_call(
            "BroadcastTo",
            checked(options, Operators.broadcast_to),
            {"x": x},
            shape=as_list(shape, 1),
        )
        return self._one(call)

    @never_compiled
    def take(
        self, x: Operand, indices: Operand, axis: int = 0, **options: Unpack[CallOptions]
    ) -> One:
        """The slices along an axis that indices name, as in an embedding lookup.

        The result has x's shape, with the axis replaced by the indices' shape.

        Args:
            x: Dense, of any dtype.
            indices: Integers, of any shape. Negative ones count from the end, and one out of range
                is refused.
            axis: Negative ones count from the end.
        """
        call = new_call(
            "Take",
            checked(options, Operators.take),
            {"x": x, "indices": indices},
            axis=not_none("axis", axis),
        )
        return self._one(call)

    @never_compiled
    def sum(
        self,
        x: Operand,
        axis: int | Integers | None = None,
        *,
        keepdims: bool = False,
        **options: Unpack[CallOptions],
    ) -> One:
        """The sum along axes. Integers and bools give int64.

        Args:
            x: Dense or sparse, of any dtype. The result is dense.
            axis: The axes to reduce, which by default are all. Negative ones count from the end.
            keepdims: Keep the reduced axes, with length 1.
        """
        call = new_call(
            "Sum",
            checked(options, Operators.sum),
            {"x": x},
            axis=as_size("axis", axis),
            keepdims=keepdims,
        )
        return self._one(call)

    @never_compiled
    def mean(
        self,
        x: Operand,
        axis: int | Integers | None = None,
        *,
        keepdims: bool = False,
        **options: Unpack[CallOptions],
    ) -> One:
        """The mean along axes. That of no elements is NaN.

        Args:
            x: Dense, of a float dtype.
            axis: The axes to reduce, which by default are all. Negative ones count from the end.
            keepdims: Keep the reduced axes, with length 1.
        """
        call = new_call(
            "Mean",
            checked(options, Operators.mean),
            {"x": x},
            axis=as_size("axis", axis),
            keepdims=keepdims,
        )
        return self._one(call)

    @never_compiled
    def max(
        self,
        x: Operand,
        axis: int | Integers | None = None,
        *,
        keepdims: bool = False,
        **options: Unpack[CallOptions],
    ) -> One:
        """The largest element along axes, which must not be empty. NaN counts as the largest.

        Args:
            x: Dense, of any dtype.
            axis: The axes to reduce, which by default are all. Negative ones count from the end.
            keepdims: Keep the reduced axes, with length 1.
        """
        call = new_call(
            "Max",
            checked(options, Operators.max),
            {"x": x},
            axis=as_size("axis", axis),
            keepdims=keepdims,
        )
        return self._one(call)

    @never_compiled
    def min(
        self,
        x: Operand,
        axis: int | Integers | None = None,
        *,
        keepdims: bool = False,
        **options: Unpack[CallOptions],
    ) -> One:
        """The smallest element along axes, which must not be empty. NaN counts as the smallest.

        Args:
            x: Dense, of any dtype.
            axis: The axes to reduce, which by default are all. Negative ones count from the end.
            keepdims: Keep the reduced axes, with length 1.
        """
        call = new_call(
            "Min",
            checked(options, Operators.min),
            {"x": x},
            axis=as_size("axis", axis),
            keepdims=keepdims,
        )
        return self._one(call)

    @never_compiled
    def argmax(
        self,
        x: Operand,
        axis: int | None = None,
        *,
        keepdims: bool = False,
        **options: Unpack[CallOptions],
    ) -> One:
        """The index of the largest element along an axis, and of equals the lowest. NaN counts
        as largest.

        Args:
            x: Dense, of any dtype.
            axis: Negative ones count from the end. Without it, x counts as flat.
            keepdims: Keep the reduced axes, with length 1.
        """
        call = new_call(
            "Argmax", checked(options, Operators.argmax), {"x": x}, axis=axis, keepdims=keepdims
        )
        return self._one(call)

    @never_compiled
    def top_k(self, x: Operand, k: Length, axis: int = -1, **options: Unpack[CallOptions]) -> Many:
        """The k largest elements along an axis, and their indices.

        The largest comes first, and of equals the one with the lower index. NaN counts as the
        largest.

        Args:
            x: Dense, of any dtype.
            k: At most the axis's length.
            axis: Negative ones count from the end.
        """
        call = new_call("TopK", checked(options, Operators.top_k), {"x": x}, k=k, axis=axis)
        return self._many(call)

    @never_compiled
    def rms_norm(
        self,
        x: Operand,
        weight: Operand = None,
        *,
        epsilon: SupportsFloat | None = None,
        **options: Unpack[CallOptions],
    ) -> One:
        """x / sqrt(mean(x^2) + epsilon) * weight along the last axis.

        Args:
            x: Dense [*, N], of a float dtype.
            weight: [N], of any dtype. Multiplies each row.
            epsilon: Added to the mean. By default it is float64's machine epsilon for that dtype,
                or else float32's.
        """
        call = new_call(
            "RmsNorm",
            checked(options, Operators.rms_norm),
            {"x": x, "weight": weight},
            epsilon=epsilon,
        )
        return self._one(call)

    @never_compiled
    def log_softmax(self, x: Operand, axis: int = -1, **options: Unpack[CallOptions]) -> One:
        """The logarithm of the softmax along an axis, without forming the softmax.

        Args:
            x: Dense, of a float dtype.
            axis: Negative ones count from the end.
        """
        call = new_call("LogSoftmax", checked(options, Operators.log_softmax), {"x": x}, axis=axis)
        return self._one(call)

    @never_compiled
    def dropout(
        self,
        x: Operand,
        p: SupportsFloat = 0.5,
        *,
        seed: Operand = None,
        **options: Unpack[CallOptions],
    ) -> One:
        """Sets each element to 0 with probability p, and divides the others by 1 - p.

        Which are dropped follows from the seed and the position alone, on every backend.

        Args:
            x: Dense or sparse, of a float dtype.
            p: From 0 to 1.
            seed: One integer, which is needed unless p is 0. In a program it may be an input.
        """
        call = new_call("Dropout", checked(options, Operators.dropout), {"x": x, "seed": seed}, p=p)
        return self._one(call)

    @never_compiled
    def attention(
        self,
        q: Operand,
        k: Operand,
        v: Operand,
        *,
        heads: int | None = None,
        kv_heads: int | None = None,
        scale: SupportsFloat | None = None,
        causal: bool = False,
        window: int | None = None,
        lengths: Operand = None,
        bias: Operand = None,
        **options: Unpack[CallOptions],
    ) -> One:
        """softmax(scale * q k^T + bias) v.

        It is fused, so that the scores never reach memory. A query with nothing to attend to
        gives zeros.

        Args:
            q: Dense [*, M, heads * D].
            k: Dense [*, N, kv_heads * D].
            v: Dense [*, N, kv_heads * Dv].
            heads: The queries' heads. The result is [*, M, heads * Dv]. There is one by default.
            kv_heads: The heads of k and v, which must divide `heads`. Neighbouring query heads
                share one.
            scale: Multiplies the scores. It is 1 / sqrt(D) by default.
            causal: A query sees no key after its own. The last query's own key is the last key.
            window: A query sees only the keys that are fewer than so many places from its own.
            lengths: Integers: the lengths of sequences that lie end to end, and each attend only to
                themselves.
            bias: Broadcasts to [*, heads, M, N], or to [*, M, N] without `heads`. A bool one keeps
                where true.
        """
        call = new_call(
            "Attention",
            checked(options, Operators.attention),
            {"q": q, "k": k, "v": v, "lengths": lengths, "bias": bias},
            heads=heads,
            kv_heads=kv_heads,
            scale=scale,
            causal=causal,
            window=window,
        )
        return self._one(call)

    @never_compiled
    def attention_grad(
        self,
        q: Operand,
        k: Operand,
        v: Operand,
        grad: Operand,
        *,
        heads: int | None = None,
        kv_heads: int | None = None,
        scale: SupportsFloat | None = None,
        causal: bool = False,
        window: int | None = None,
        lengths: Operand = None,
        bias: Operand = None,
        **options: Unpack[CallOptions],
    ) -> Many:
        """Gives dq, dk and dv, and the gradient of the bias if there is one.

        Args:
            q: Dense [*, M, heads * D].
            k: Dense [*, N, kv_heads * D].
            v: Dense [*, N, kv_heads * Dv].
            grad: With the forward result's shape.
            heads: The queries' heads. The result is [*, M, heads * Dv]. There is one by default.
            kv_heads: The heads of k and v, which must divide `heads`. Neighbouring query heads
                share one.
            scale: Multiplies the scores. It is 1 / sqrt(D) by default.
            causal: A query sees no key after its own. The last query's own key is the last key.
            window: A query sees only the keys that are fewer than so many places from its own.
            lengths: Integers: the lengths of sequences that lie end to end, and each attend only to
                themselves.
            bias: Broadcasts to [*, heads, M, N], or to [*, M, N] without `heads`. A bool one keeps
                where true.
        """
        call = new_call(
            "AttentionGrad",
            checked(options, Operators.attention_grad),
            {"q": q, "k": k, "v": v, "lengths": lengths, "bias": bias, "grad": grad},
            heads=heads,
            kv_heads=kv_heads,
            scale=scale,
            causal=causal,
            window=window,
        )
        return self._many(call)

    @never_compiled
    def graph_attention(
        self,
        q: Operand,
        k: Operand,
        v: Operand,
        edges: Operand,
        *,
        heads: int = 1,
        score: str = "dot",
        scale: SupportsFloat | None = None,
        negative_slope: SupportsFloat = 0.2,
        weight: Operand = None,
        bias: Operand = None,
        edge_k: Operand = None,
        edge_v: Operand = None,
        dropout: SupportsFloat = 0.0,
        seed: Operand = None,
        **options: Unpack[CallOptions],
    ) -> One:
        """Attention along a graph's edges, as in PyG's TransformerConv, GATConv and GATv2Conv.

        For each head, an edge e from node j to node i has the score

          dot     scale * q[i] . (k[j] + edge_k[e]) + bias[e]
          gat     leaky_relu(q[i] + k[j] + edge_k[e]) + bias[e], where D is 1
          gatv2   weight . leaky_relu(q[i] + k[j] + edge_k[e]) + bias[e]

        Node i gets the sum of softmax(score) * (v[j] + edge_v[e]) over the edges into it, or
        zeros if it has none. Each of several parallel edges counts.

        Args:
            q: Dense [M, heads * D], for the edges' targets.
            k: Dense [N, heads * D], for the edges' sources.
            v: Dense [N, heads * Dv].
            edges: PyG's edge_index, in any order: integers [2, E], sources first. Or sparse [M, N],
                whose stored entries are the edges.
            heads: The result is [M, heads * Dv].
            score: The formula for an edge's score. One of dot, gat or gatv2.
            scale: For dot: multiplies the product. It is 1 / sqrt(D) by default.
            negative_slope: For gat and gatv2: the leaky ReLU's slope.
            weight: For gatv2, which needs it: heads * D elements, in any shape.
            bias: Floats: [E, heads], or [E] for all heads.
            edge_k: [E, heads * D].
            edge_v: [E, heads * Dv].
            dropout: Drops the weights [E, heads] with this probability, as Dropout would.
            seed: One integer, which is needed unless `dropout` is 0.
        """
        call = new_call(
            "GraphAttention",
            checked(options, Operators.graph_attention),
            {
                "q": q,
                "k": k,
                "v": v,
                "edges": edges,
                "weight": weight,
                "bias": bias,
                "edge_k": edge_k,
                "edge_v": edge_v,
                "seed": seed,
            },
            heads=heads,
            score=enum("Score").number("score", score),
            scale=scale,
            negative_slope=negative_slope,
            dropout=dropout,
        )
        return self._one(call)

    @never_compiled
    def graph_attention_grad(
        self,
        q: Operand,
        k: Operand,
        v: Operand,
        edges: Operand,
        grad: Operand,
        *,
        heads: int = 1,
        score: str = "dot",
        scale: SupportsFloat | None = None,
        negative_slope: SupportsFloat = 0.2,
        weight: Operand = None,
        bias: Operand = None,
        edge_k: Operand = None,
        edge_v: Operand = None,
        dropout: SupportsFloat = 0.0,
        seed: Operand = None,
        **options: Unpack[CallOptions],
    ) -> Many:
        """Gives dq, dk and dv, and then the gradients of those of weight, bias, edge_k and
        edge_v that are given.

        Args:
            q: Dense [M, heads * D], for the edges' targets.
            k: Dense [N, heads * D], for the edges' sources.
            v: Dense [N, heads * Dv].
            edges: PyG's edge_index, in any order: integers [2, E], sources first. Or sparse [M, N],
                whose stored entries are the edges.
            grad: With the forward result's shape.
            heads: The result is [M, heads * Dv].
            score: The formula for an edge's score. One of dot, gat or gatv2.
            scale: For dot: multiplies the product. It is 1 / sqrt(D) by default.
            negative_slope: For gat and gatv2: the leaky ReLU's slope.
            weight: For gatv2, which needs it: heads * D elements, in any shape.
            bias: Floats: [E, heads], or [E] for all heads.
            edge_k: [E, heads * D].
            edge_v: [E, heads * Dv].
            dropout: Drops the weights [E, heads] with this probability, as Dropout would.
            seed: One integer, which is needed unless `dropout` is 0.
        """
        call = new_call(
            "GraphAttentionGrad",
            checked(options, Operators.graph_attention_grad),
            {
                "q": q,
                "k": k,
                "v": v,
                "edges": edges,
                "weight": weight,
                "bias": bias,
                "edge_k": edge_k,
                "edge_v": edge_v,
                "seed": seed,
                "grad": grad,
            },
            heads=heads,
            score=enum("Score").number("score", score),
            scale=scale,
            negative_slope=negative_slope,
            dropout=dropout,
        )
        return self._many(call)

    @never_compiled
    def segment_reduce(
        self,
        x: Operand,
        index: Operand,
        size: Length,
        reduce: str = "sum",
        **options: Unpack[CallOptions],
    ) -> One:
        """Combines the rows of x that have the same index. A group with no rows gives 0.

        Args:
            x: Dense [E, *], of a float dtype.
            index: Integers [E], in any order: each row's group. One out of range is refused.
            size: How many groups there are. The result is [size, *].
            reduce: How a group's rows are combined. One of sum, mean, max or min.
        """
        call = new_call(
            "SegmentReduce",
            checked(options, Operators.segment_reduce),
            {"x": x, "index": index},
            size=size,
            reduce=enum("Reduction").number("reduce", reduce),
        )
        return self._one(call)

    @never_compiled
    def eliminate_zeros(self, x: Operand, **options: Unpack[CallOptions]) -> One:
        """A sparse tensor without the entries that are zero. A block stays unless all of it is
        zero.

        Args:
            x: Sparse, of any dtype.
        """
        call = new_call("EliminateZeros", checked(options, Operators.eliminate_zeros), {"x": x})
        return self._one(call)

    @never_compiled
    def arange(
        self, start: Length, stop: Length, step: Length = 1, **options: Unpack[CallOptions]
    ) -> One:
        """The int64 numbers of Python's range(start, stop, step).

        Args:
            start: The first number.
            stop: The number to stop before.
            step: From one number to the next. Not 0.
        """
        call = new_call(
            "Arange", checked(options, Operators.arange), {}, start=start, stop=stop, step=step
        )
        return self._one(call)

    @never_compiled
    def stop_gradient(self, x: Operand, **options: Unpack[CallOptions]) -> One:
        """A tensor as it is, through which no gradient flows.

        Args:
            x: Dense or sparse, of any dtype.
        """
        call = new_call("StopGradient", checked(options, Operators.stop_gradient), {"x": x})
        return self._one(call)
