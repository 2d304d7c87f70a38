"""A call of an operator: from what the user passed to what is sent."""

import copy
import dataclasses
from typing import Any, Literal, NamedTuple, TypeAlias, TypedDict

import numpy as np

from .._arrays import dense as arrays
from .._arrays import dtypes, sparse
from .._arrays.dtypes import StepResult, Untyped, dtype_of
from .._arrays.sparse import SparseTensor
from .._arrays.tiles import CompressedWeights, TiledTensor
from .._signatures.signature import Result, Role, Signature
from .._signatures.table import SIGNATURES
from .._torch_modes import autocast
from .._transport import wire
from .._transport.deadline import Deadline
from .._transport.handle import Handle
from .._transport.request import Request
from .untyped import give_dtypes

# So many of a mask's values are looked at before the rest.
_SAMPLE = 16
_OWN_TENSORS = (Handle, StepResult, SparseTensor, TiledTensor, CompressedWeights)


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


OPTIONS = tuple(CallOptions.__annotations__)


@dataclasses.dataclass(repr=False, slots=True)
class Call:
    rpc: str
    # By the request's field names. An optional operand that is left out is absent.
    operands: dict[str, Any]
    parameters: dict[str, Any]
    options: CallOptions

    @property
    def signature(self) -> Signature:
        return SIGNATURES[self.rpc]

    def results(self) -> list[Result]:
        return [r for r in self.signature.results if r.only_with in (None, *self.operands)]


def as_tensor(name: str, x: Any) -> Any:
    """Whatever a user holds, as an array or one of this package's types."""
    if type(x) is np.ndarray:
        return x if x.dtype in arrays.NUMPY_DTYPES else arrays.as_array(name, x)
    if isinstance(x, _OWN_TENSORS):
        return x
    if isinstance(x, Untyped):
        return x.array
    foreign = sparse.from_foreign(x)
    return arrays.as_array(name, x) if foreign is None else foreign


def elements_of(x: Any) -> Any:
    """The array that holds a tensor's elements, or else `x`."""
    if isinstance(x, SparseTensor):
        return x.values
    if isinstance(x, TiledTensor):
        return x.data
    return x.tiles if isinstance(x, CompressedWeights) else x


def from_torch(x: Any) -> bool:
    if isinstance(x, StepResult):
        return x.torch
    return x._torch if isinstance(x, Handle) else arrays.is_torch(elements_of(x))


def is_remote(x: Any) -> bool:
    return isinstance(x, (Handle, StepResult))


def snapshot(x: Any) -> Any:
    """What `as_tensor` gave, in memory that the caller cannot change."""
    if is_remote(x):
        return x
    if not isinstance(x, SparseTensor | TiledTensor | CompressedWeights):
        return arrays.snapshot(x)
    copied = copy.copy(x)
    vars(copied).update(
        {part: arrays.snapshot(getattr(x, part)) for part in wire.to_inline(x).parts}
    )
    return copied


def _device(call: Call) -> str | None:
    """The type of device that the call's PyTorch operands are on, if it has any."""
    devices = {x.device.type for x in call.operands.values() if arrays.is_torch(x)}
    if not (devices or wants_torch(call)):
        return None
    return str(min(devices - {"cpu"}, default="cpu"))


class Prepared(NamedTuple):
    # Its operands are tensors, and its lists and numbers have their dtypes.
    call: Call
    # The dtypes that autocast gives operands on the server, which must be converted there first.
    conversions: dict[str, str]


def tensors_of(call: Call) -> dict[str, Any]:
    return {name: as_tensor(name, x) for name, x in call.operands.items()}


def prepare(call: Call, tensors: dict[str, Any] | None = None) -> Prepared:
    """`tensors` are from `tensors_of`, if the caller has them already."""
    operands = tensors_of(call) if tensors is None else dict(tensors)
    untyped = [name for name, x in call.operands.items() if dtypes.is_untyped(x)]
    conversions = {}
    if (device := _device(call)) and (lower := autocast.lower_dtype(device)):
        # Other libraries' sparse values need no cast, and so lose nothing.
        typed = {
            name: x
            for name, x in operands.items()
            if name not in untyped and (from_torch(x) or dtypes.form_of(x) != "sparse")
        }
        own = {name: dtype_of(x) for name, x in typed.items()}
        dense = [name for name, x in typed.items() if dtypes.form_of(x) == "dense"]
        for name, target in autocast.targets(call.rpc, own, dense, device, lower).items():
            x = operands[name]
            if is_remote(x) or isinstance(x, TiledTensor | CompressedWeights):
                conversions[name] = target
            else:
                operands[name] = dtypes.cast(name, x, target)
    prepared = Call(call.rpc, operands, dict(call.parameters), call.options)
    give_dtypes(prepared, untyped, conversions)
    return Prepared(prepared, conversions)


def _inner_dimensions_differ(call: Call) -> bool:
    left, right, *_ = call.signature.roles
    sizes = set()
    for name, axis in (left, -1), (right, -2):
        if len(shape := getattr(call.operands[name], "shape", ())) >= 2:
            transposed = call.parameters.get(call.signature.transposed_by.get(name, ""))
            sizes.add(shape[-3 - axis if transposed else axis])
    return len(sizes) > 1


def lighten(call: Call) -> tuple[dict[str, Any], dict[str, Any]]:
    """A prepared call's operands and parameters, in the form that is cheapest to send."""
    operands, parameters = dict(call.operands), dict(call.parameters)
    for name, flag in call.signature.transposed_by.items():
        # The server's complaint about a mismatch should show the caller's own shapes.
        if is_transposed_view(x := operands[name]) and not _inner_dimensions_differ(call):
            operands[name], parameters[flag] = x.swapaxes(-1, -2), not parameters[flag]
    if use := mask_use(call):
        operands["mask"] = lighten_mask(operands["mask"], use)
    # A learnt parameter was an operand only for autograd's sake.
    for name in call.signature.floats:
        if name in operands:
            parameters[name] = operands.pop(name).item()
    return operands, parameters


def is_transposed_view(x: Any) -> bool:
    """Whether it is an array that would be contiguous with its last two axes swapped."""
    if isinstance(x, np.ndarray):
        return x.ndim >= 2 and not x.flags.c_contiguous and x.swapaxes(-1, -2).flags.c_contiguous
    if not arrays.is_torch(x):
        return False
    return bool(x.ndim >= 2 and not x.is_contiguous() and x.mT.is_contiguous())


MaskUse: TypeAlias = Literal["positions", "nonzeros"]


def mask_use(call: Call) -> MaskUse | None:
    """What a prepared call reads of its mask, if that is a SparseTensor and is not added."""
    if not isinstance(call.operands.get("mask"), SparseTensor):
        return None
    if call.signature.roles["mask"] is Role.LEADS_IF_ADDED:
        return None if call.parameters["beta"] else "positions"
    return "nonzeros" if call.rpc.startswith("SparseAttention") else None


def lighten_mask(mask: SparseTensor, use: MaskUse) -> SparseTensor:
    """With values of one byte, if its own make no difference."""
    if use == "nonzeros":
        # A zero excludes, and so do duplicates that cancel.
        dtype, data = arrays.to_raw(mask.values)
        # A bfloat16's bits have its sign when they are read as an integer.
        signed = data.view(np.int16) if dtype == "bfloat16" else data
        # Values of both signs mostly show that at once.
        if signed.size and not (min(signed.flat[:_SAMPLE].tolist()) > 0 and signed.min() > 0):
            return mask
    return sparse.with_values(mask, np.broadcast_to(True, tuple(mask.values.shape)))


def split_options(options: CallOptions) -> tuple[dict[str, Any], Deadline]:
    """Those that the request carries, and the rest."""
    if not options:
        return {}, Deadline(None)
    sent: dict[str, Any] = dict(options)
    return sent, Deadline(sent.pop("timeout", None), sent.pop("traceparent", None))


def travelling(operands: dict[str, Any]) -> list[tuple[str, wire.Inline | Handle]]:
    return [
        (field, x if isinstance(x, Handle) else wire.to_inline(x)) for field, x in operands.items()
    ]


def to_request(call: Call, torch: bool) -> Request:
    """For a prepared call."""
    operands, parameters = lighten(call)
    serialized = wire.serialize(f"{call.rpc}Request", parameters)
    return Request(call.rpc, serialized, travelling(operands), *split_options(call.options), torch)


def wants_torch(call: Call) -> bool:
    """Whether the results of a call, as the user made it, are PyTorch's."""
    return any(map(from_torch, call.operands.values()))


def needs_gradient(call: Call) -> bool:
    for x in call.operands.values():
        if type(x) not in (np.ndarray, Handle) and arrays.needs_gradient(elements_of(x)):
            return True
    return False
