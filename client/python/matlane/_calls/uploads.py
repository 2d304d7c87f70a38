"""From what `put` is given to the tensors that it sends."""

from collections.abc import Hashable, Mapping
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, TypeGuard

import numpy as np

from .._arrays import dense as arrays
from .._arrays import dtypes, sparse
from .._arrays.sparse import SparseTensor
from .._arrays.tiles import CompressedWeights, TiledTensor
from .._errors import InvalidArgument, prefixing
from .._schema import DTYPES
from .._transport.handle import Handle
from . import call as calls
from .arguments import Operand


class Upload(NamedTuple):
    tensor: Any
    # What to cast it to.
    dtype: str | None
    torch: bool


def to_uploads(x: Operand, dtype: Any, copy: bool) -> Upload | dict[Any, Upload]:
    """Those keys of a mapping whose tensors are tied get the same Upload."""
    target = DTYPES.names.get(arrays.dtype_number("dtype", dtype) or 0)
    if not _is_mapping(x):
        return _to_upload(x, target, copy, floats_only=False)
    uploads = {}
    # It holds each tensor, so that no later one can take its address.
    seen: dict[Hashable, tuple[Any, Upload]] = {}
    for key, value in x.items():
        with naming(key):
            if (memory := _memory_of(value)) not in seen:
                seen[memory] = value, _to_upload(value, target, copy, target in arrays.FLOATS)
            uploads[key] = seen[memory][1]
    return uploads


def naming(key: object) -> AbstractContextManager[None]:
    return prefixing(f"at the key {key!r}")


def _is_mapping(x: object) -> TypeGuard[Mapping[Any, Any]]:
    # SciPy's DOK matrices are dicts.
    return isinstance(x, Mapping) and not arrays.is_scipy_sparse(x)


def _memory_of(x: Any) -> Hashable:
    """It is equal for two views of the same elements, as a state_dict has for tied weights."""
    if type(x) is np.ndarray:
        return x.ctypes.data, x.dtype, x.shape, x.strides
    if arrays.is_torch(x) and arrays.layout_name(x.layout) == "dense" and not x.is_nested:
        # data_ptr() would count as a write to copy-on-write storage.
        storage = x.untyped_storage()._cdata, x.storage_offset()
        return storage, x.dtype, x.shape, x.stride(), x.is_neg(), x.requires_grad
    return id(x)


def _to_upload(x: Operand, dtype: str | None, copy: bool, floats_only: bool) -> Upload:
    tensor = calls.as_tensor("x", x)
    if isinstance(tensor, Handle):
        raise InvalidArgument("x is a Handle, so it is on the server already")
    arrays.refuse_gradient("x", calls.elements_of(tensor), "put()")
    own = dtypes.dtype_of(tensor)
    if dtype == own or (floats_only and own not in arrays.FLOATS):
        dtype = None
    if dtype and isinstance(tensor, TiledTensor | CompressedWeights):
        raise InvalidArgument("x is in tiles, whose dtype only convert() can change")
    return Upload(calls.snapshot(tensor) if copy else tensor, dtype, calls.from_torch(x))


def cast_changes_sums(x: Any, dtype: str) -> bool:
    """Whether a tensor's duplicates must be combined first: only a widening cast precedes that."""
    if not isinstance(x, SparseTensor):
        return False
    own = dtypes.dtype_of(x)
    if own in arrays.FLOATS:
        widens = dtype in ("float32", "float64") and own != "float64"
    else:
        widens = own != "bool" and dtype not in ("bool", "int8", "uint8", *arrays.HALVES)
    return not widens and sparse.may_have_duplicates(x)
