"""Tensors as they travel.

protobuf would copy each array three times on its way into a request. So messages are serialised
without their arrays, and those are appended as fields of their own, in a single copy.
All but the arrays is the same whenever dtypes and shapes are, and is worked out once.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._arrays import dense as arrays
from .._arrays import sparse
from .._arrays.dense import Raw
from .._arrays.sparse import SparseTensor, index_parts
from .._arrays.threaded_copy import copy_all
from .._arrays.tiles import CompressedWeights, TiledTensor
from .._errors import DataLoss, InvalidArgument
from .._schema import DTYPES, LAYOUTS, field_number, message

Pieces: TypeAlias = list[Any]
"""Byte buffers that, joined, are a serialised message."""

Indices: TypeAlias = dict[str, NDArray[Any]]
"""A sparse tensor's index arrays, by their names."""

# A tensor's kind, its serialised header, and each array's name, dtype and shape.
_Outline: TypeAlias = tuple[str, bytes, tuple[tuple[str, str, tuple[int, ...]], ...]]

_MESSAGES = {
    "sparse": "SparseTensor",
    "tiled": "TiledTensor",
    "compressed_weights": "CompressedWeights",
}
# More than an array's or a tensor's dtype, layout and framing take, and than a dimension does.
_FRAMING_BYTES = 24
_DIMENSION_BYTES = 10


@dataclasses.dataclass(repr=False, slots=True)
class Inline:
    """A tensor's bytes and description. `kind` is its field in Operand."""

    kind: str
    # In the order of their field numbers, which is also their order in a transfer.
    parts: dict[str, Raw]
    header: dict[str, Any] = dataclasses.field(default_factory=dict)
    # In a sparse result: the field of a resident operand that has the same indices. They are left
    # out if that operand's handle has them.
    pattern_of: str = ""

    @property
    def nbytes(self) -> int:
        return sum(raw.data.nbytes for raw in self.parts.values())

    @property
    def size(self) -> int:
        """An upper bound on what it takes in a message."""
        size = _FRAMING_BYTES + _DIMENSION_BYTES * len(self.header.get("shape", ()))
        for _, data in self.parts.values():
            size += _FRAMING_BYTES + _DIMENSION_BYTES * data.ndim + data.nbytes
        return size

    def copy(self) -> "Inline":
        parts = {name: arrays.copied(raw) for name, raw in self.parts.items()}
        return Inline(self.kind, parts, self.header)

    def equals(self, other: "Inline") -> bool:
        """Bit for bit."""
        return encode(self, with_data=False) == encode(other, with_data=False) and all(
            np.array_equal(_bytes_of(*raw), _bytes_of(*other.parts[name]))
            for name, raw in self.parts.items()
        )


def to_inline(x: Any) -> Inline:
    """Shares the memory of an array, a SparseTensor, a TiledTensor or CompressedWeights."""
    if not isinstance(x, arrays.NotAnArray):
        return Inline("dense", {"dense": arrays.to_raw(x)})
    header: dict[str, Any]
    names: tuple[str, ...]
    if isinstance(x, SparseTensor):
        kind, names = "sparse", (*index_parts(x.layout), "values")
        header = {"layout": LAYOUTS.numbers[x.layout]}
    elif isinstance(x, TiledTensor):
        kind, names, header = "tiled", ("data",), {"format": LAYOUTS.numbers[x.format]}
    else:
        assert isinstance(x, CompressedWeights)
        kind, names, header = "compressed_weights", ("tiles", "compress_index"), {}
    parts = {name: arrays.to_raw(getattr(x, name)) for name in names}
    return Inline(kind, parts, {**header, "shape": x.shape})


def indices_of(x: Inline) -> Indices:
    return {name: x.parts[name].data for name in index_parts(LAYOUTS.names[x.header["layout"]])}


def from_inline(x: Inline, torch: bool, pattern: Indices | None = None) -> Any:
    """`pattern` stands for a sparse tensor's own indices, and is never written."""
    if x.kind == "dense":
        return arrays.from_raw(x.parts["dense"], torch)

    def array(name: str) -> arrays.Array:
        return arrays.from_raw(x.parts[name], torch)

    shape = x.header["shape"]
    if x.kind == "tiled":
        return TiledTensor(array("data"), LAYOUTS.names[x.header["format"]], shape)
    if x.kind == "compressed_weights":
        return CompressedWeights(array("tiles"), x.parts["compress_index"].data, shape)
    layout = LAYOUTS.names[x.header["layout"]]
    if pattern is not None:
        return sparse.on_pattern(layout, shape, array("values"), pattern)
    return sparse.of_valid_parts(layout, shape, array("values"), indices_of(x))


def serialize(name: str, fields: Mapping[str, Any]) -> bytes:
    """A message with the given fields, in which None stands for one that is left out."""
    try:
        return bytes(message(name)(**fields).SerializeToString())
    except (TypeError, ValueError):
        # protobuf does not say which field it was.
        for field, value in fields.items():
            try:
                message(name)(**{field: value})
            except (TypeError, ValueError) as error:
                raise InvalidArgument(f"{field} is not valid: {error}") from None
        raise


def _varint(value: int) -> bytes:
    digits = bytearray()
    while value > 0x7F:
        digits.append(value & 0x7F | 0x80)
        value >>= 7
    digits.append(value)
    return bytes(digits)


def nest(message_name: str, field: str, content: Pieces) -> Pieces:
    """`content` as a message's field of bytes, or of a message type."""
    return [field_head(message_name, field, sum(map(len, content))), *content]


@functools.lru_cache(maxsize=1024)
def field_head(message_name: str, field: str, length: int) -> bytes:
    """What precedes a field's content."""
    return _varint(field_number(message_name, field) << 3 | 2) + _varint(length)


@functools.lru_cache(maxsize=1024)
def _array_head(dtype: str, shape: tuple[int, ...]) -> bytes:
    return serialize("DenseTensor", {"dtype": DTYPES.numbers[dtype], "shape": shape})


def _bytes_of(dtype: str, data: Any) -> Any:
    return np.ascontiguousarray(data, arrays.storage_dtype(dtype)).reshape(-1).view(np.uint8)


def _outline(x: Inline) -> _Outline:
    if x.kind == "dense":
        dtype, data = x.parts["dense"]
        return "dense", b"", (("dense", dtype, data.shape),)
    parts = [(name, dtype, data.shape) for name, (dtype, data) in x.parts.items()]
    return x.kind, _header(x.kind, *x.header.items()), tuple(parts)


@functools.lru_cache(maxsize=1024)
def _header(kind: str, *fields: tuple[str, Any]) -> bytes:
    return serialize(_MESSAGES[kind], dict(fields))


def _operand(outline: _Outline, elements: Iterable[Pieces]) -> Pieces:
    """`elements` has, for each array, the field of DenseTensor that holds them or says where."""
    kind, header, parts = outline
    content: Pieces = [header]
    for (name, dtype, shape), field in zip(parts, elements, strict=True):
        dense = [_array_head(dtype, shape), *field]
        content += dense if kind == "dense" else nest(_MESSAGES[kind], name, dense)
    return nest("Operand", kind, content)


def encode(x: Inline, with_data: bool = True) -> Pieces:
    """An Operand. Without data, it is the outline that starts an upload."""
    elements = [
        nest("DenseTensor", "data", [_bytes_of(*raw)]) if with_data else []
        for raw in x.parts.values()
    ]
    return _operand(_outline(x), elements)


def inline_field(message_name: str, field: str, x: Inline) -> list[Any]:
    """Buffers that, joined, are a message's field with `x` as its Operand."""
    buffers: list[Any] = []
    heads = _data_heads(message_name, field, _outline(x))
    for i, (dtype, data) in enumerate(x.parts.values()):
        buffers += heads[i], np.ascontiguousarray(data, arrays.storage_dtype(dtype))
    return buffers


@functools.lru_cache(maxsize=1024)
def _data_heads(message_name: str, field: str, outline: _Outline) -> list[bytes]:
    """What precedes each array's bytes. Nothing follows the last."""
    sizes = [math.prod(shape) * arrays.storage_dtype(own).itemsize for _, own, shape in outline[2]]
    # A range stands for so many bytes.
    elements = [nest("DenseTensor", "data", [range(size)]) for size in sizes]
    pieces = nest(message_name, field, _operand(outline, elements))
    return [b"".join(run) for kind, run in itertools.groupby(pieces, type) if kind is bytes]


def shared_field(message_name: str, field: str, x: Inline, offsets: Iterator[int]) -> bytes:
    """A message's field with `x` as its Operand, whose arrays lie at the next `offsets`."""
    own = tuple(itertools.islice(offsets, len(x.parts)))
    return _shared_field(message_name, field, _outline(x), own)


@functools.lru_cache(maxsize=1024)
def _shared_field(
    message_name: str, field: str, outline: _Outline, offsets: tuple[int, ...]
) -> bytes:
    elements = [[serialize("DenseTensor", {"offset": offset})] for offset in offsets]
    return b"".join(nest(message_name, field, _operand(outline, elements)))


def chunks(x: Inline, size: int, start: int, end: int) -> Iterator[Any]:
    """The tensor's bytes from `start` to `end`, at most `size` at a time.

    A strided array is never copied whole.
    """
    offset = 0
    for dtype, data in x.parts.values():
        low, high = max(start - offset, 0), min(end - offset, data.nbytes)
        offset += data.nbytes
        if low >= high:
            continue
        flags: Any = ["external_loop", "buffered", "ranged"]
        runs: Any = np.nditer(data, flags, order="C", buffersize=size // data.itemsize)
        # Either end may lie within an element.
        runs.iterrange = low // data.itemsize, -(-high // data.itemsize)
        at = low - low % data.itemsize
        for run in runs:
            chunk = _bytes_of(dtype, run)
            yield chunk[max(low - at, 0) : high - at]
            at += len(chunk)


def decode(
    operand: Any,
    sent: Iterable[tuple[str, object]] = (),
    with_data: bool = True,
    shared: Any = None,
) -> Inline:
    """An Operand in fresh, writable arrays. An outline's are left for a download to fill.

    `sent` has the request's operands, whose indices a sparse result may refer to. `shared` is the
    buffer that offsets refer to.
    """
    kind = operand.WhichOneof("kind")
    if kind == "dense":
        return Inline(kind, {"dense": _decode_array(operand.dense, with_data, shared)}, {})
    tensor = getattr(operand, kind)
    result = Inline(kind, {}, {"shape": tuple(tensor.shape)})
    if kind == "sparse":
        if isinstance(source := dict(sent).get(tensor.pattern_from), Inline):
            for name in index_parts(LAYOUTS.names[tensor.layout]):
                result.parts[name] = arrays.copied(source.parts[name])
        else:
            result.pattern_of = tensor.pattern_from or tensor.pattern_same_as
    for field, value in tensor.ListFields():
        if field.message_type is not None:
            result.parts[field.name] = _decode_array(value, with_data, shared)
        elif field.enum_type is not None:
            result.header[field.name] = value
    return result


def _decode_array(dense: Any, with_data: bool, shared: Any) -> Raw:
    dtype = DTYPES.names[dense.dtype]
    storage, shape = arrays.storage_dtype(dtype), dense.shape[:]
    if not with_data:
        return Raw(dtype, np.empty(shape, storage))
    if offset := dense.offset:
        if shared is None:
            raise DataLoss("a result lies in a shared memory that this client does not have")
        result = np.empty(shape, storage)
        copy_all([(result, np.ndarray(shape, storage, shared, offset))])
        return Raw(dtype, result)
    return Raw(dtype, np.frombuffer(dense.data, storage).reshape(shape).copy())
