"""From a method's arguments to a Call. The generated methods in `operators` use these."""

import numbers
from collections.abc import Callable, Iterable
from typing import Any, SupportsIndex, TypeAlias

from .._arrays import dense as arrays
from .._errors import InvalidArgument
from .._schema import ACTIVATIONS
from .._signatures.table import SIGNATURES
from .._spelling import check_keywords, keywords_of
from .call import OPTIONS, Call, CallOptions
from .size import Size

Operand: TypeAlias = Any
Integers: TypeAlias = Iterable[SupportsIndex]
# In a program these may follow from its inputs' shapes.
Length: TypeAlias = int | Size
Lengths: TypeAlias = Iterable[SupportsIndex | Size]

_PLAIN_TYPES = frozenset((type(None), bool, int, float, dict))


def checked(options: CallOptions, method: Callable[..., Any]) -> CallOptions:
    """`options` has whatever keywords are not among the method's own."""
    for name in options:
        if name not in OPTIONS:
            check_keywords(f"{method.__name__}()", [name], [*keywords_of(method), *OPTIONS])
    return options


def new_call(
    rpc: str, options: CallOptions, operands: dict[str, Operand], /, **parameters: Any
) -> Call:
    signature = SIGNATURES[rpc]
    if name := signature.repeated:
        if not isinstance(tensors := operands.pop(name), list | tuple) or not tensors:
            raise InvalidArgument(f"{name} must be a list or tuple with at least one tensor")
        operands.update({f"{name}[{i}]": x for i, x in enumerate(tensors)})
    for name in signature.learnable:
        if arrays.needs_gradient(value := parameters[name]):
            # As an operand it gets its gradient. It still travels as a number.
            if value.numel() != 1:
                shape = list(value.shape)
                raise InvalidArgument(f"{name} has shape {shape}, but must be one number")
            operands[name], parameters[name] = value, None
    given = {}
    for name, x in operands.items():
        if x is not None:
            given[name] = x
        elif name not in signature.optional:
            raise InvalidArgument(f"{name} is None, but must be a tensor")
    for name, value in parameters.items():
        if type(value) not in _PLAIN_TYPES:
            parameters[name] = _plain(name, value, one_number=name in signature.floats)
    return Call(rpc, given, parameters, options)


def _plain(name: str, value: Any, one_number: bool = False) -> Any:
    """A parameter as Python's own numbers, which a later change by the caller cannot reach."""
    arrays.refuse_gradient(name, value, "that parameter")
    if isinstance(value, arrays.NotAnArray):
        kind = type(value).__name__
        raise InvalidArgument(f"{name} is a {kind}, but this parameter takes only plain numbers")
    if hasattr(value, "tolist"):
        value = arrays.as_array(name, value)
        return value.item() if one_number and value.reshape(-1).shape == (1,) else value.tolist()
    if isinstance(value, Iterable) and not isinstance(value, str):
        return [_plain(name, item) for item in value]
    return value


def not_none(name: str, value: int | None) -> int:
    """For an axis, to which NumPy's None would give another meaning than leaving it out."""
    if value is None:
        raise InvalidArgument(f"{name} is None, but must be an integer; reshape to flatten")
    return value


def as_size(name: str, size: SupportsIndex | Integers | None) -> dict[str, Any] | None:
    return None if size is None else {"dims": _plain(name, as_list(size, 1))}


def as_list(value: SupportsIndex | Size | Lengths | None, length: int) -> Any:
    """One integer stands for `length` of them."""
    return (value,) * length if isinstance(value, numbers.Integral | Size) else value


def activation_number(name: str, activation: str | None) -> int | None:
    plain = activation is None or activation == "none"
    return None if plain else ACTIVATIONS.number(name, str(activation))
