"""Every operator's signature, shared by the clients and by programs.

docs/operators.md says what each computes. An operand is a list, an array or a sparse tensor of
NumPy, SciPy, PyTorch or Paddle, or one of this package's tensors or handles.
"""

import abc
import numbers
from collections.abc import Iterable
from typing import Any, Generic, SupportsFloat, SupportsIndex, TypeAlias, TypeVar, Unpack

from .._arrays import dense as arrays
from .._errors import InvalidArgument
from .._schema import ACTIVATIONS, FUNCTIONS
from .._torch_modes.compiler import never_compiled
from .call import Call, CallOptions

One = TypeVar("One")
Many = TypeVar("Many")
Operand: TypeAlias = Any
Integers: TypeAlias = Iterable[SupportsIndex]


def _call(rpc: str, options: CallOptions, operands: dict[str, Any], **parameters: Any) -> Call:
    for name, x in operands.items():
        optional = name in ("c", "bias", "scale", "weight", "key_keep", "attn_keep")
        if x is None and not optional:
            raise InvalidArgument(f"{name} is None, but must be a tensor")
    for name, value in parameters.items():
        if value is None or type(value) in (bool, int, float, dict):
            continue
        parameters[name] = _plain(name, value)
    return Call(
        rpc, {name: x for name, x in operands.items() if x is not None}, parameters, options
    )


def _plain(name: str, value: Any) -> Any:
    """A parameter as Python's own numbers, which a later change by the caller cannot reach."""
    arrays.refuse_gradient(name, value, "that parameter")
    if hasattr(value, "tolist"):
        one_number = name in ("alpha", "beta", "scale", "negative_slope", "epsilon")
        value = arrays.as_array(name, value)
        return value.item() if one_number and value.reshape(-1).shape == (1,) else value.tolist()
    if isinstance(value, Iterable) and not isinstance(value, str):
        return [_plain(name, item) for item in value]
    return value


def _learnt_scale(q: Operand, scale: Any) -> Operand:
    if isinstance(q, arrays.NotAnArray):
        arrays.refuse_gradient("scale", scale, "attention whose q is not a local array")
    if scale.numel() != 1:
        raise InvalidArgument(f"scale has shape {list(scale.shape)}, but must be one number")
    return scale


def _size(size: Integers | None) -> dict[str, Any] | None:
    return None if size is None else {"dims": _plain("size", size)}


def _tuple(value: SupportsIndex | Integers, length: int) -> Any:
    return (value,) * length if isinstance(value, numbers.Integral) else value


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
        """activation(alpha · scale · (a − offset_a)(b − offset_b) + beta · c + bias).

        Batch dimensions broadcast. `bias` is [N], `scale` a scalar or [N], and `activation` "relu"
        or "gelu". Integer operands need a `dst_dtype`.
        """
        plain = activation is None or activation == "none"
        call = _call(
            "Gemm",
            options,
            {"a": a, "b": b, "c": c, "bias": bias, "scale": scale},
            alpha=alpha,
            beta=beta,
            trans_a=trans_a,
            trans_b=trans_b,
            dst_dtype=arrays.dtype_number("dst_dtype", dst_dtype),
            offset_a=offset_a,
            offset_b=offset_b,
            activation=None if plain else ACTIVATIONS.number("activation", str(activation)),
            format_out=arrays.layout_number("format_out", format_out),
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
        """Products of differently sized matrices inside two flat arrays. See `matlane.packed`."""
        call = _call(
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
        """alpha · x y + beta · mask, at the sparse mask's positions only."""
        operands = {"x": x, "y": y, "mask": mask}
        return self._one(
            _call("MaskedMatmul", options, operands, trans_y=trans_y, alpha=alpha, beta=beta)
        )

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
        """(dx, dy, dmask), from the forward call's arguments and its result's gradient."""
        operands = {"x": x, "y": y, "mask": mask, "grad": grad}
        return self._many(
            _call("MaskedMatmulGrad", options, operands, trans_y=trans_y, alpha=alpha, beta=beta)
        )

    @never_compiled
    def softmax(self, x: Operand, axis: int = -1, **options: Unpack[CallOptions]) -> One:
        """Softmax over the stored entries along `axis`. Absent entries take no part."""
        return self._one(_call("SparseSoftmax", options, {"x": x}, axis=axis))

    @never_compiled
    def softmax_grad(
        self, y: Operand, grad: Operand, axis: int = -1, **options: Unpack[CallOptions]
    ) -> One:
        """dx, from the forward call's result and that result's gradient."""
        return self._one(_call("SparseSoftmaxGrad", options, {"y": y, "grad": grad}, axis=axis))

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
        requires_grad: bool = False,
        strict: bool = False,
        **options: Unpack[CallOptions],
    ) -> One:
        """Checks a CSR, CSC, BSR or BSC tensor's arrays, and sorts and sums them unless `strict`.

        With `requires_grad`, the result's `values` is a PyTorch tensor that requires a gradient.
        """
        operands = {"compressed_indices": compressed_indices, "plain_indices": plain_indices}
        call = _call(
            "SparseCompressedTensor",
            options,
            {**operands, "values": values},
            size=_size(size),
            layout=arrays.layout_number("layout", layout),
            dtype=arrays.dtype_number("dtype", dtype),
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
        """Checks, sorts and sums a COO tensor's indices [sparse dimensions, nnz] and values."""
        call = _call(
            "SparseCooTensor",
            options,
            {"indices": indices, "values": values},
            size=_size(size),
            dtype=arrays.dtype_number("dtype", dtype),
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
        """`x` in another layout or dtype. From dense, zeros are dropped."""
        call = _call(
            "Convert",
            options,
            {"x": x},
            layout=arrays.layout_number("layout", layout),
            blocksize=None if blocksize is None else _tuple(blocksize, 2),
            dense_dim=dense_dim,
            dtype=arrays.dtype_number("dtype", dtype),
        )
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
        """alpha · a b + beta · c, with a sparse and the rest dense. b may be a vector."""
        operands = {"a": a, "b": b, "c": c}
        return self._one(
            _call("SparseMatmul", options, operands, alpha=alpha, beta=beta, trans_a=trans_a)
        )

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
        """(da, db), or (da, db, dc) if there is a c. da has a's pattern."""
        operands = {"a": a, "b": b, "c": c, "grad": grad}
        return self._many(
            _call("SparseMatmulGrad", options, operands, alpha=alpha, beta=beta, trans_a=trans_a)
        )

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
        """softmax(scale · q kᵀ where the mask is not zero) v, fused. `scale` is 1/√D by default.

        With `heads`, operands are [*, tokens, heads · D]. In `key_keep` [B, N] and `attn_keep`
        [M, N], 1 keeps and 0 excludes.
        """
        operands = dict(q=q, k=k, v=v, mask=mask, key_keep=key_keep, attn_keep=attn_keep)
        if arrays.needs_gradient(scale):
            # As an operand, a learnt scale gets its gradient. It still travels as a number.
            operands["scale"], scale = _learnt_scale(q, scale), None
        return self._one(_call("SparseAttention", options, operands, heads=heads, scale=scale))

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
        """(dq, dk, dv), from the forward call's arguments and its result's gradient."""
        operands = dict(q=q, k=k, v=v, mask=mask, key_keep=key_keep, attn_keep=attn_keep, grad=grad)
        return self._many(_call("SparseAttentionGrad", options, operands, heads=heads, scale=scale))

    def _map(self, function: str, options: CallOptions, slope: Any = 0.0, **operands: Any) -> One:
        number = FUNCTIONS.numbers[function]
        return self._one(
            _call("Elementwise", options, operands, function=number, negative_slope=slope)
        )

    @never_compiled
    def add(self, a: Operand, b: Operand, **options: Unpack[CallOptions]) -> One:
        """Dense operands broadcast. A sparse one goes with a scalar, or with its own pattern."""
        return self._map("add", options, a=a, b=b)

    @never_compiled
    def multiply(self, a: Operand, b: Operand, **options: Unpack[CallOptions]) -> One:
        """Dense operands broadcast. A sparse one goes with a scalar, or with its own pattern."""
        return self._map("multiply", options, a=a, b=b)

    @never_compiled
    def relu(
        self, x: Operand, negative_slope: SupportsFloat = 0.0, **options: Unpack[CallOptions]
    ) -> One:
        """ReLU of a dense tensor, or of a sparse one's values."""
        return self._map("relu", options, negative_slope, a=x)

    @never_compiled
    def gelu(self, x: Operand, **options: Unpack[CallOptions]) -> One:
        """GELU, in its erf form, of a dense tensor or of a sparse one's values."""
        return self._map("gelu", options, a=x)

    @never_compiled
    def layer_norm(
        self,
        x: Operand,
        weight: Operand = None,
        bias: Operand = None,
        *,
        epsilon: SupportsFloat = 1e-5,
        **options: Unpack[CallOptions],
    ) -> One:
        """(x − mean) / √(variance + epsilon) · weight + bias along the last axis."""
        operands = {"x": x, "weight": weight, "bias": bias}
        return self._one(_call("LayerNorm", options, operands, epsilon=epsilon))

    @never_compiled
    def reshape(self, x: Operand, shape: int | Integers, **options: Unpack[CallOptions]) -> One:
        """A dense tensor under another shape, in which one dimension may be -1."""
        return self._one(_call("Reshape", options, {"x": x}, shape=_tuple(shape, 1)))

    @never_compiled
    def values(self, x: Operand, **options: Unpack[CallOptions]) -> One:
        """A sparse tensor's values. Its indices must be sorted, with no duplicates."""
        return self._one(_call("Values", options, {"x": x}))

    @never_compiled
    def with_values(self, x: Operand, values: Operand, **options: Unpack[CallOptions]) -> One:
        """A sparse tensor's pattern with new values. Its indices must be as for `values`."""
        return self._one(_call("WithValues", options, {"x": x, "values": values}))
