"""Each operator's gradient for autograd.

The server computes every product and softmax. PyTorch does what takes one pass over the elements.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import torch
from torch.nn import functional

from .._arrays import dense as arrays
from .._arrays import sparse
from .._arrays.dtypes import cast, dtype_of
from .._arrays.sparse import SparseTensor
from .._calls import call as calls
from .._calls.call import Call, CallOptions
from .._schema import ACTIVATIONS, DTYPES, FUNCTIONS
from .._transport.handle import Handle
from .._transport.request import Request

Gradients = dict[str, Any]


class Client(Protocol):
    """What a gradient needs of the blocking client."""

    def _send(self, request: Request, single: bool) -> Any: ...

    def _convert_resident(self, x: Any, dtype: str, options: CallOptions) -> Any: ...


@dataclasses.dataclass
class Backward:
    """A forward call, its result (for softmax), that result's gradient, and who needs one."""

    client: Client
    call: Call
    result: Any
    grad: Any
    wanted: list[str]

    def run(self, rpc: str, operands: dict[str, Any], **parameters: Any) -> Any:
        """All the results of a call with the forward call's options."""
        call = Call(rpc, operands, parameters, self.call.options)
        return self.client._send(calls.to_request(call, torch=True), False)

    def local(self, name: str) -> Any:
        """An operand on this side: a PyTorch tensor, or a sparse one in canonical order."""
        x = self.call.operands[name]
        if isinstance(x, Handle | SparseTensor):
            return self.run("Convert", {"x": x})[0]
        return arrays.to_torch(x)

    def wide_dtype(self) -> str:
        """What the forward call accumulated in."""
        return "float64" if dtype_of(self.grad) == "float64" else "float32"

    def widened(self) -> dict[str, Any]:
        """The operands and `grad`, widened so that no result is rounded to a half type."""

        def widen(name: str, x: Any) -> Any:
            if dtype_of(x) not in arrays.HALVES:
                return x
            if isinstance(x, Handle):
                return self.client._convert_resident(x, self.wide_dtype(), self.call.options)
            return cast(name, x, self.wide_dtype())

        return {
            name: widen(name, x) for name, x in {**self.call.operands, "grad": self.grad}.items()
        }


def read_at(source: Any, x: Any) -> Any:
    """What `source` holds at each stored element of `x`, shaped like x's values; absent is 0.

    Duplicates in `x` were summed on entry, so each of them gets their sum's gradient.
    """
    if not isinstance(x, SparseTensor):
        return source.to_dense() if isinstance(source, SparseTensor) else source
    shape = x.values.shape
    if not isinstance(source, SparseTensor):
        return source[tuple(arrays.to_torch(sparse.coordinates(x)))].reshape(shape)
    if (source.layout, source.values.shape) == (x.layout, shape) and all(
        np.array_equal(getattr(source, part), getattr(x, part))
        for part in sparse.index_parts(x.layout)
    ):
        return source.values
    held = sparse.coordinates(source)
    places = np.concatenate([held, sparse.coordinates(x)], axis=1)
    order = np.lexsort(places)
    ranks = np.zeros(len(order), np.int64)
    ranks[order[1:]] = np.diff(places[:, order]).any(axis=0).cumsum()
    count, dense = held.shape[1], sparse.dense_shape(source)
    table = source.values.new_zeros((len(ranks), *dense))
    table[torch.from_numpy(ranks[:count])] = source.values.reshape(count, *dense)
    return table[torch.from_numpy(ranks[count:])].reshape(shape)


def _by_server(*names: str) -> Callable[[Backward], Gradients]:
    def rule(step: Backward) -> Gradients:
        call = step.call
        wider = any(dtype_of(call.operands[name]) != dtype_of(step.grad) for name in step.wanted)
        operands = step.widened() if wider else {**call.operands, "grad": step.grad}
        results = step.run(f"{call.rpc}Grad", operands, **call.parameters)
        return dict(zip(names, results, strict=False))

    return rule


def _attention(step: Backward) -> Gradients:
    if "scale" not in step.wanted:
        return _by_server("q", "k", "v")(step)
    # With the scale folded into q, its gradient follows from that of the product.
    operands, wide = step.widened(), step.wide_dtype()
    scale = operands.pop("scale")
    q, factor = arrays.cast(step.local("q"), wide), scale.item()
    parameters = {**step.call.parameters, "scale": 1.0}
    dq, dk, dv = step.run("SparseAttentionGrad", {**operands, "q": q * factor}, **parameters)
    return {"q": dq * factor, "k": dk, "v": dv, "scale": (dq * q).sum().reshape(scale.shape)}


def _softmax(step: Backward) -> Gradients:
    operands = {"y": step.result, "grad": step.grad}
    return {"x": step.run("SparseSoftmaxGrad", operands, **step.call.parameters)[0]}


def _through(function: Callable[..., Any], inputs: dict[str, Any], grad: Any) -> Gradients:
    """The gradients of a local function of dense tensors."""
    leaves = {name: x.detach().requires_grad_() for name, x in inputs.items()}
    with torch.enable_grad():
        result = function(**leaves)
        gradients = torch.autograd.grad(result, list(leaves.values()), grad.reshape(result.shape))
    return dict(zip(leaves, gradients, strict=True))


def _gemm(step: Backward) -> Gradients:
    operands, p = step.call.operands, step.call.parameters
    a, b = operands["a"], operands["b"]
    wide = step.wide_dtype()
    g = arrays.cast(step.grad, wide)
    linear = {**p, "activation": None, "dst_dtype": DTYPES.numbers[wide]}
    if p["activation"]:
        (z,) = step.run("Gemm", operands, **linear)
        activation = getattr(functional, ACTIVATIONS.names[p["activation"]])
        g = _through(lambda z: activation(z), {"z": z}, g)["z"]

    gradients = {}
    if "c" in step.wanted:
        gradients["c"] = (p["beta"] * g).sum_to_size(operands["c"].shape)
    if "bias" in step.wanted:
        gradients["bias"] = g.sum_to_size(operands["bias"].shape)
    if "scale" in step.wanted:
        (product,) = step.run("Gemm", {"a": a, "b": b}, **linear)
        gradients["scale"] = (g * product).sum_to_size(operands["scale"].shape)
    if "scale" in operands:
        g = g * step.local("scale").to(g.dtype)
    # g is about to take the factors' dtype. Its magnitude goes into alpha, to stay within float16.
    magnitude = 1.0
    largest = float(g.abs().max()) if g.numel() and "float16" in (dtype_of(a), dtype_of(b)) else 0
    if 0 < largest < math.inf:
        magnitude = 2.0 ** math.floor(math.log2(largest))
        g = g / magnitude

    def times(left: Any, right: Any, trans_a: bool, trans_b: bool, **offset: int) -> Any:
        flags = {"trans_a": trans_a, "trans_b": trans_b, "allow_tf32": p["allow_tf32"]}
        factors = {"a": left, "b": right}
        alpha = p["alpha"] * magnitude
        return step.run("Gemm", factors, alpha=alpha, **offset, **flags)[0]

    if "a" in step.wanted:
        da = times(g.to(a.dtype), b, False, not p["trans_b"], offset_b=p["offset_b"])
        gradients["a"] = (da.mT if p["trans_a"] else da).sum_to_size(a.shape)
    if "b" in step.wanted:
        trans_a = p["trans_a"]
        if b.ndim == 2 and arrays.is_torch(a):
            # One tall product sums over the batch, which would else return a b for each member.
            a, g, trans_a = (a.mT if trans_a else a).flatten(0, -2), g.flatten(0, -2), False
        db = times(a, g.to(b.dtype), not trans_a, False, offset_a=p["offset_a"])
        gradients["b"] = (db.mT if p["trans_b"] else db).sum_to_size(b.shape)
    return gradients


def _strided_batch_matmul(step: Backward) -> Gradients:
    a, b, p = step.call.operands["a"], step.call.operands["b"], step.call.parameters

    def gradient(name: str, rows: list[int], columns: list[int], **product: Any) -> Any:
        """Computes each head's matrix compactly, and adds it to where the operand has it."""
        sizes = [r * c for r, c in zip(rows, columns, strict=True)]
        heads, x = p["head_num"], step.call.operands[name]
        (compact,) = step.run(
            "StridedBatchMatmul",
            {"a": product.pop("a"), "b": product.pop("b")},
            **dict(product, m=rows, n=columns, ldc=columns, stride_c=sizes, head_num=heads),
        )
        flat = compact.new_zeros(x.numel())
        start = 0
        for i, size in enumerate(sizes):
            if size and product["k"][i]:
                steps = (1, p[f"ld{name}"][i]) if p[f"transpose_{name}"] else (p[f"ld{name}"][i], 1)
                h, r, c = np.ogrid[:heads, : rows[i], : columns[i]]
                places = start + h * p[f"stride_{name}"][i] + r * steps[0] + c * steps[1]
                member = compact[start : start + heads * size]
                flat.index_add_(0, torch.from_numpy(places.reshape(-1)), member)
            start += heads * size
        return flat.reshape(x.shape)

    gradients = {}
    if "a" in step.wanted:
        left = dict(a=step.grad, lda=p["ldc"], stride_a=p["stride_c"])
        right = dict(b=b, ldb=p["ldb"], stride_b=p["stride_b"], transpose_b=not p["transpose_b"])
        gradients["a"] = gradient("a", p["m"], p["k"], k=p["n"], **left, **right)
    if "b" in step.wanted:
        left = dict(a=a, lda=p["lda"], stride_a=p["stride_a"], transpose_a=not p["transpose_a"])
        right = dict(b=step.grad, ldb=p["ldc"], stride_b=p["stride_c"])
        gradients["b"] = gradient("b", p["k"], p["n"], k=p["m"], **left, **right)
    return gradients


def _constructor(step: Backward) -> Gradients:
    layout = step.grad.layout
    indices = {part: step.local(part) for part in sparse.index_parts(layout)}
    given = SparseTensor(layout, step.grad.shape, step.call.operands["values"], **indices)
    return {"values": read_at(step.grad, given)}


def _locally(step: Backward, function: Callable[..., Any]) -> Gradients:
    inputs = {name: cast(name, step.local(name), step.wide_dtype()) for name in step.call.operands}
    on_values = isinstance(step.grad, SparseTensor)
    # Beside a sparse operand, a dense one is a scalar, and a sparse one has the same pattern.
    elements = {
        name: calls.elements_of(x).reshape(-1) if on_values else x for name, x in inputs.items()
    }
    grad = arrays.cast(calls.elements_of(step.grad), step.wide_dtype())
    gradients = _through(function, elements, grad)
    for name, x in inputs.items():
        gradients[name] = gradients[name].reshape(calls.elements_of(x).shape)
        if isinstance(x, SparseTensor):
            gradients[name] = sparse.with_values(x, gradients[name])
    return gradients


def _elementwise(step: Backward) -> Gradients:
    p = step.call.parameters
    functions: dict[str, Callable[..., Any]] = {
        "add": lambda a, b: a + b,
        "multiply": lambda a, b: a * b,
        "relu": lambda a: functional.leaky_relu(a, p["negative_slope"]),
        "gelu": lambda a: functional.gelu(a),
    }
    return _locally(step, functions[FUNCTIONS.names[p["function"]]])


def _layer_norm(step: Backward) -> Gradients:
    def normalize(x: Any, weight: Any = None, bias: Any = None) -> Any:
        return functional.layer_norm(x, x.shape[-1:], weight, bias, step.call.parameters["epsilon"])

    return _locally(step, normalize)


RULES: dict[str, Callable[[Backward], Gradients]] = {
    "Gemm": _gemm,
    "StridedBatchMatmul": _strided_batch_matmul,
    "MaskedMatmul": _by_server("x", "y", "mask"),
    "SparseSoftmax": _softmax,
    "SparseMatmul": _by_server("a", "b", "c"),
    "SparseAttention": _attention,
    "SparseCompressedTensor": _constructor,
    "SparseCooTensor": _constructor,
    "Convert": lambda step: {"x": step.grad},
    "Elementwise": _elementwise,
    "LayerNorm": _layer_norm,
    "Reshape": lambda step: {"x": step.grad.reshape(step.call.operands["x"].shape)},
    "Values": lambda step: {"x": sparse.with_values(step.call.operands["x"], step.grad)},
    "WithValues": lambda step: {"values": step.grad.values},
}
