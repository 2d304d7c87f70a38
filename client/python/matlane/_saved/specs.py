"""The dtypes and shapes of a saved program's inputs and outputs."""

import dataclasses
import operator
from collections.abc import Iterable
from typing import Any, TypeAlias

from .._arrays import dense as arrays
from .._errors import InvalidArgument
from .._schema import DTYPES, LAYOUTS
from .._spelling import check_choice

_FREE = -1
_MAX_SIZE = 2**63 - 1
LONGEST_NAME_BYTES = 256


def is_plain_text(name: object) -> bool:
    return isinstance(name, str) and name.isprintable() and len(name.encode()) <= LONGEST_NAME_BYTES


@dataclasses.dataclass(frozen=True)
class Dimension:
    """A free dimension, from `min` to `max`. Those of one name must be equal in every run."""

    name: str = ""
    min: int = 0
    max: int | None = None

    def __post_init__(self) -> None:
        if not is_plain_text(self.name):
            raise InvalidArgument(
                f"a Dimension's name is {self.name!r}, "
                f"but must be up to {LONGEST_NAME_BYTES} bytes of printable text"
            )
        vars(self)["min"] = _size(self.min)
        if self.max is not None:
            vars(self)["max"] = _size(self.max)
            if self.max < self.min:
                raise InvalidArgument(f"a Dimension's max is {self.max}, below its min {self.min}")


Shape: TypeAlias = tuple[int | Dimension, ...]


@dataclasses.dataclass(frozen=True, init=False)
class TensorSpec:
    """What an input or an output must be, as `TensorSpec("float32", ("batch", 384))`.

    Each entry of `shape` is a size or a Dimension. A string is short for a Dimension of that name,
    and None or -1 for one without a name. A `shape` or `layout` of None allows any.
    """

    dtype: str
    shape: Shape | None
    layout: str | None

    def __init__(
        self,
        dtype: Any,
        shape: Iterable[int | str | Dimension | None] | None,
        layout: Any = "dense",
    ) -> None:
        dtype = arrays.dtype_name(dtype)
        check_choice("dtype", dtype, DTYPES.numbers)
        if layout is not None:
            check_choice("layout", layout := arrays.layout_name(layout), LAYOUTS.numbers)
        if isinstance(shape, str | int):
            raise InvalidArgument(f"shape is {shape!r}, but must be a tuple")
        entries = None if shape is None else tuple(map(_entry, shape))
        if len(entries or ()) > arrays.MAX_RANK:
            raise InvalidArgument(f"shape has more than {arrays.MAX_RANK} dimensions")
        vars(self).update(dtype=dtype, shape=entries, layout=layout)


def _size(given: Any) -> int:
    if not (hasattr(given, "__index__") and 0 <= operator.index(given) <= _MAX_SIZE):
        raise InvalidArgument(f"a size is {given!r}, but must be an integer from 0 to 2**63 - 1")
    return operator.index(given)


def _entry(given: int | str | Dimension | None) -> int | Dimension:
    if isinstance(given, Dimension):
        return given
    if isinstance(given, str):
        return Dimension(given)
    return Dimension() if given is None or given == _FREE else _size(given)


def to_fields(name: str, spec: TensorSpec) -> dict[str, Any]:
    """Of the message TensorSpec."""
    return {
        "name": name,
        "dtype": DTYPES.numbers[spec.dtype],
        "layout": LAYOUTS.numbers.get(spec.layout or ""),
        "shape": [
            {"size": _FREE, **vars(entry)} if isinstance(entry, Dimension) else {"size": entry}
            for entry in spec.shape or ()
        ],
        "any_rank": spec.shape is None,
    }


def from_message(spec: Any) -> TensorSpec:
    shape = [
        Dimension(entry.name, entry.min, entry.max if entry.HasField("max") else None)
        if entry.size == _FREE
        else entry.size
        for entry in spec.shape
    ]
    return TensorSpec(
        DTYPES.names[spec.dtype], None if spec.any_rank else shape, LAYOUTS.names.get(spec.layout)
    )
