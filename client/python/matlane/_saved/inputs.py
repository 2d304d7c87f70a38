"""What is known of a program's inputs when it is saved, before any trial on a server."""

from collections import Counter
from typing import Any, NamedTuple

from .._arrays import dense as arrays
from .._arrays import dtypes
from .._calls import call as calls
from .._calls.expression import Expression
from .._calls.node import Node
from .._calls.saving import Saving, Seen, seen
from .._errors import InvalidArgument
from .._signatures.signature import Role
from .specs import Dimension, TensorSpec

# The operands that only say which elements count, and are mostly bools.
_MASKS = ("condition", "key_keep", "attn_keep")


class Input(NamedTuple):
    spec: TensorSpec
    # Unless the caller gave the spec: an example's shape, or a run's. The spec's is then all free.
    seen: tuple[int, ...] | None = None
    example: Any = None
    # Whether a Node's operators follow PyTorch's rules for its dtype, and not NumPy's.
    torch: bool = False


def known_inputs(saving: Saving) -> dict[str, Input]:
    """By the caller's spec or example, or else the latest run, or else how the steps use it."""
    inputs = {name: _given(name, x, saving) for name, x in saving.inputs.items()}
    for name in saving.input_names:
        if name in inputs:
            continue
        if name in saving.latest:
            inputs[name] = _like(saving.latest[name], saving)
        else:
            inputs[name] = Input(TensorSpec(_dtype_by_use(name, saving), None, None))
    return inputs


def _given(name: str, x: Any, saving: Saving) -> Input:
    if isinstance(x, TensorSpec):
        return Input(x)
    if isinstance(x, Node):
        raise InvalidArgument(f"inputs[{name!r}] is a Node, but must be an example or a TensorSpec")
    example = calls.as_tensor(name, x)
    like = _like(seen(x, example), saving)
    if dtypes.is_untyped(x):
        example = dtypes.cast_list(name, example, like.spec.dtype)
    return like._replace(example=example)


def _like(x: Seen, saving: Saving) -> Input:
    # A list of floats has no width of its own.
    loose = x.untyped and arrays.dtype_name(x.dtype) in arrays.FLOATS
    dtype = _main_float(saving) if loose else x.dtype
    spec = TensorSpec(dtype, [Dimension()] * len(x.shape), x.layout)
    return Input(spec, tuple(x.shape), torch=x.torch)


def _main_float(saving: Saving) -> str:
    """The float dtype that most of the weights have."""
    operands = [x for step in saving.steps.values() for x in step.operands.values()]
    weights = [
        saving.parameters.get(str(x._source)) if isinstance(x, Node) else x for x in operands
    ]
    own = [dtypes.dtype_of(x) for x in weights if getattr(x, "shape", ())]
    counts = Counter(dtype for dtype in own if dtype in arrays.FLOATS)
    return counts.most_common(1)[0][0] if counts else "float32"


def _dtype_by_use(name: str, saving: Saving) -> str:
    # The input, and the steps that only move its elements.
    carriers: set[str | int] = {name}
    for number, step in saving.steps.items():
        for operand, x in step.operands.items():
            if not (isinstance(x, Node) and x._source in carriers):
                continue
            role = _role_of(step, operand)
            if role is Role.INDEXES or operand == "edges":
                return "int64"
            if operand in _MASKS:
                return "bool"
            if role is Role.CARRIED and step.rpc != "Convert":
                carriers.add(number)
    return _main_float(saving)


def _role_of(step: calls.Call, operand: str) -> Role | None:
    if not isinstance(step, Expression):
        return step.signature.role_of(operand)
    if operand == "indices":
        return Role.INDEXES
    return Role.CARRIED if step.rpc in ("[]", "T", "mT") else Role.LEADS
