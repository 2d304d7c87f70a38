"""A call of an operator: from what the user passed to what is sent."""

import dataclasses
from typing import Any, TypedDict

import numpy as np

from . import _arrays as arrays
from . import _sparse as sparse
from . import _wire as wire
from ._errors import InvalidArgument
from ._handle import Handle
from ._replica import Deadline
from ._schema import DTYPES
from ._session import Request
from ._sparse import SparseTensor
from ._tiles import CompressedWeights, TiledTensor


class CallOptions(TypedDict, total=False):
    """What every operator takes."""

    keep: bool
    """Leave the result on the server, and return a Handle."""
    timeout: float | None
    """Seconds for the whole call, with its transfers and replays."""
    priority: int
    """From -10 to 10. Higher ones leave the queue sooner."""
    reproducible: bool
    """Return the same bits on the same server, whatever the call is batched with."""
    name: str | None
    """A label for the server's logs and errors."""
    traceparent: str | None
    """A W3C trace context, for the server's logs."""


@dataclasses.dataclass(repr=False)
class Call:
    rpc: str
    # By the request's field names. An optional operand that is left out is absent.
    operands: dict[str, Any]
    parameters: dict[str, Any]
    options: CallOptions


@dataclasses.dataclass(frozen=True)
class StepResult:
    """An operand that an earlier step of a program computes."""

    step: int
    result: int
    dtype: str


_INDICES = ("indices", "compressed_indices", "plain_indices")
# The operators whose operands need not be floats of one dtype.
_UNTYPED = (
    "SparseCompressedTensor",
    "SparseCooTensor",
    "Convert",
    "Reshape",
    "Values",
    "WithValues",
)
_SHARE_A_DTYPE = ("a", "b", "x", "y", "q", "k", "v", "weight", "mask", "grad")
_TRANSPOSE_FLAGS = {"Gemm": {"a": "trans_a", "b": "trans_b"}, "MaskedMatmul": {"y": "trans_y"}}


def as_tensor(name: str, x: Any) -> Any:
    """Whatever a user holds, as an array or one of this package's types."""
    if isinstance(x, SparseTensor | TiledTensor | CompressedWeights | Handle | StepResult):
        return x
    return sparse.from_foreign(x) or arrays.as_array(name, x)


def elements_of(x: Any) -> Any:
    """The array that holds a tensor's elements, or else `x`."""
    if isinstance(x, SparseTensor):
        return x.values
    if isinstance(x, TiledTensor):
        return x.data
    return x.tiles if isinstance(x, CompressedWeights) else x


def from_torch(x: Any) -> bool:
    return x._torch if isinstance(x, Handle) else arrays.is_torch(elements_of(x))


def dtype_of(x: Any) -> str:
    return arrays.dtype_name(x.dtype)


def cast(name: str, x: Any, dtype: str) -> Any:
    """Casts an array or a sparse tensor's values, and leaves the rest for the server to judge."""
    if isinstance(x, SparseTensor):
        return sparse.with_values(x, cast(name, x.values, dtype))
    if dtype_of(x) == dtype or not (isinstance(x, np.ndarray) or arrays.is_torch(x)):
        return x
    if dtype in arrays.FLOATS:
        return arrays.cast(x, dtype)
    arrays.refuse_gradient(name, x, f"a cast to {dtype}")
    with np.errstate(invalid="ignore"):
        result = arrays.cast(x, dtype)
    if (result != x).any():
        raise InvalidArgument(f"{name} must be {dtype} here, but holds a value that is not")
    return result


def _firmness(given: Any, x: Any) -> int:
    """Lists and numbers yield their dtype to sparse tensors, and those to all others."""
    if isinstance(given, list | tuple | int | float | np.generic):
        return 0
    return 1 if isinstance(x, SparseTensor) else 2


def _positions_only(call: Call) -> bool:
    return "mask" in call.operands and not call.parameters.get("beta")


def prepare(call: Call) -> tuple[Call, str]:
    """The call with its operands as tensors of the dtypes it needs, and its result's dtype."""
    operands = {name: as_tensor(name, x) for name, x in call.operands.items()}
    firmness = {name: _firmness(call.operands[name], x) for name, x in operands.items()}
    if call.rpc in _UNTYPED:
        _unify_indices(operands, firmness)
        listed_values = call.rpc == "WithValues" and firmness["values"] == 0
        if listed_values and dtype_of(operands["x"]) in arrays.FLOATS:
            operands["values"] = cast("values", operands["values"], dtype_of(operands["x"]))
        dtype = dtype_of(operands["values" if "values" in operands else "x"])
    else:
        names = [name for name in operands if name in _SHARE_A_DTYPE]
        if _positions_only(call):
            names.remove("mask")
        dtype = _unify(operands, {name: firmness[name] for name in names})
    dtype = DTYPES.names.get(call.parameters.get("dst_dtype") or 0, dtype)
    for name in ("c", "bias"):
        # An 8-bit result means that dst_dtype is missing, as the server will say.
        if name in operands and dtype not in (dtype_of(operands[name]), "int8", "uint8"):
            widen = call.rpc == "Gemm" and dtype in ("float16", "bfloat16")
            operands[name] = cast(name, operands[name], "float32" if widen else dtype)
    if "scale" in operands and dtype_of(operands["scale"]) not in arrays.FLOATS:
        operands["scale"] = cast("scale", operands["scale"], "float64")
    dtype = DTYPES.names.get(call.parameters.get("dtype") or 0, dtype)
    return Call(call.rpc, operands, call.parameters, call.options), dtype


def _unify(operands: dict[str, Any], firmness: dict[str, int]) -> str:
    lead = max(firmness, key=firmness.__getitem__)
    dtype = dtype_of(operands[lead])
    if firmness[lead] < 2 and dtype not in arrays.FLOATS:
        floats = (dtype_of(operands[name]) for name in firmness)
        dtype = next((other for other in floats if other in arrays.FLOATS), "float64")
    for name, firm in firmness.items():
        own = dtype_of(operands[name])
        if firm < 2 and (firm < firmness[lead] or firm == 0 or own not in arrays.FLOATS):
            if firm == 0 and dtype == "float16":
                _require_float16_range(name, operands[name])
            operands[name] = cast(name, operands[name], dtype)
        elif own != dtype and own in arrays.FLOATS and dtype in arrays.FLOATS:
            raise InvalidArgument(
                f"{name} is {own}, but {lead} is {dtype}: "
                f"cast {name} to {dtype}, or {lead} to {own}"
            )
    return dtype


def _require_float16_range(name: str, x: Any) -> None:
    """A lone number that became 0 or infinity would wipe out the whole result."""
    if x.ndim == 0 and (0 < abs(x) <= 2.0**-25 or 65520 <= abs(x) < float("inf")):
        raise InvalidArgument(
            f"{name} is {x}, which float16 cannot hold: cast the other operand to float32"
        )


def _unify_indices(operands: dict[str, Any], firmness: dict[str, int]) -> None:
    """Gives a constructor's index arrays one width: that of the arrays, for a list among them."""
    names = [name for name in operands if name in _INDICES]
    widths = {dtype_of(operands[name]) for name in names if firmness[name]}
    width = "int64" if "int64" in widths or not widths else "int32"
    for name in names:
        x = operands[name]
        if "int" in dtype_of(x) or (firmness[name] == 0 and x.size == 0):
            operands[name] = cast(name, x, width)


def _inner_dimensions_differ(call: Call) -> bool:
    left, right = ("a", "b") if call.rpc == "Gemm" else ("x", "y")
    sizes = set()
    for name, axis in (left, -1), (right, -2):
        if len(shape := getattr(call.operands[name], "shape", ())) >= 2:
            sizes.add(shape[-3 - axis if call.parameters.get(f"trans_{name}") else axis])
    return len(sizes) > 1


def lighten(call: Call) -> tuple[dict[str, Any], dict[str, Any]]:
    """A prepared call's operands and parameters, in the form that is cheapest to send."""
    operands, parameters = dict(call.operands), dict(call.parameters)
    for name, flag in _TRANSPOSE_FLAGS.get(call.rpc, {}).items():
        x = operands[name]
        if (isinstance(x, np.ndarray) or arrays.is_torch(x)) and x.ndim >= 2:
            data = arrays.to_raw(x).data
            transposed = not data.flags.c_contiguous and data.swapaxes(-1, -2).flags.c_contiguous
            # The server's complaint about a mismatch should show the caller's own shapes.
            if transposed and not _inner_dimensions_differ(call):
                operands[name], parameters[flag] = x.swapaxes(-1, -2), not parameters[flag]
    if _positions_only(call) and isinstance(mask := operands["mask"], SparseTensor):
        operands["mask"] = sparse.with_values(mask, np.ones(tuple(mask.values.shape), bool))
    return operands, parameters


def check_options(options: CallOptions) -> None:
    for name in options:
        if name not in CallOptions.__optional_keys__:
            raise TypeError(f"unexpected keyword argument {name!r}")


def new_request(
    rpc: str, parameters: bytes, operands: list[tuple[str, Any]], options: CallOptions, torch: bool
) -> Request:
    check_options(options)
    sent: dict[str, Any] = dict(options)
    deadline = Deadline(sent.pop("timeout", None), sent.pop("traceparent", None))
    travelling = [
        (field, x if isinstance(x, Handle) else wire.to_inline(x)) for field, x in operands
    ]
    return Request(rpc, parameters, travelling, sent, deadline, torch)


def to_request(call: Call, torch: bool) -> Request:
    operands, parameters = lighten(call)
    serialized = wire.serialize(f"{call.rpc}Request", parameters)
    return new_request(call.rpc, serialized, list(operands.items()), call.options, torch)


def wants_torch(call: Call) -> bool:
    """Whether the results of a call, as the user made it, are PyTorch's."""
    return any(map(from_torch, call.operands.values()))


def needs_gradient(call: Call) -> bool:
    return any(arrays.needs_gradient(elements_of(x)) for x in call.operands.values())
