"""Sparse tensors, and their exchange with SciPy, PyTorch and Paddle."""

import dataclasses
import math
import sys
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._errors import InvalidArgument
from .._spelling import check_choice
from .._torch_modes.compiler import never_compiled
from . import dense as arrays
from .syntax import ArraySyntax

LAYOUTS = ("coo", "csr", "csc", "bsr", "bsc")


class Origin(weakref.ref[Any]):
    """The session that gave a result. It stays out of pickles, and does not keep that open."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()

    def __deepcopy__(self, memo: object) -> "Origin":
        return self


class _IndexArray:
    """A field that is None by default. A result of `on_pattern` copies it when it is first read."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, x: object, owner: type) -> Any:
        own = {} if x is None else vars(x)
        if (shared := own.get(f"_shared_{self._name}")) is not None:
            own.setdefault(self._name, shared.copy())
            own[f"_shared_{self._name}"] = None
        return own.get(self._name)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class SparseTensor(ArraySyntax):
    """A COO, CSR, CSC, BSR or BSC tensor, with batch, block and dense dimensions.

    COO has `indices`, and the others `compressed_indices` and `plain_indices`: NumPy arrays, shaped
    as tensor.proto says. `values` is a NumPy array or a PyTorch tensor. Results are sorted and free
    of duplicates. One that is built directly is checked by the server when it is used.

    It has the operators of SciPy's sparse arrays. They call the client that made it, or else the
    default server.
    """

    _ADVICE = "to_dense() gives its array"

    layout: str
    shape: tuple[int, ...]
    values: Any
    _: dataclasses.KW_ONLY
    indices: Any = _IndexArray()
    compressed_indices: Any = _IndexArray()
    plain_indices: Any = _IndexArray()
    _origin: Any = None

    @never_compiled
    def __post_init__(self) -> None:
        layout = arrays.layout_name(self.layout)
        check_choice("layout", layout, LAYOUTS)
        parts = {}
        for part in index_parts(layout):
            if getattr(self, part) is None:
                raise InvalidArgument(f"{part} is missing, but {layout} needs it")
            parts[part] = arrays.as_indices(part, getattr(self, part))
        if len({index.itemsize for index in parts.values()}) > 1:
            parts = {part: index.astype(np.int64) for part, index in parts.items()}
        values = arrays.as_array("values", self.values)
        vars(self).update(parts, layout=layout, shape=arrays.as_shape(self.shape), values=values)

    @property
    def dtype(self) -> Any:
        return self.values.dtype

    @property
    def nnz(self) -> int:
        """The stored entries, or blocks, in the whole batch."""
        entries = _entry_indices(self)
        return int(entries.shape[-1] if self.layout == "coo" else entries.size)

    @never_compiled
    def to_dense(self) -> Any:
        """An array of the same library as `values`. Gradients flow through it."""
        dense = dense_shape(self)
        sparse = self.shape[: len(self.shape) - len(dense)]
        places = np.ravel_multi_index(tuple(coordinates(self)), sparse)
        values = self.values.reshape(len(places), *dense)
        flat_shape = (math.prod(sparse), *dense)
        if "int" in arrays.dtype_name(self.dtype):
            _refuse_overflow(places, arrays.to_raw(values).data)
        if arrays.is_torch(values):
            flat = values.new_zeros(flat_shape).index_add(0, arrays.to_torch(places), values)
        else:
            flat = np.zeros(flat_shape, values.dtype)
            np.add.at(flat, places, values)
        return flat.reshape(self.shape)

    @never_compiled
    def to_scipy(self) -> Any:
        """A copy as a SciPy sparse array: COO for BSC and batches, float32 for the half types."""
        import scipy.sparse

        arrays.refuse_gradient("values", self.values, "to_scipy()")
        if dense_shape(self):
            raise InvalidArgument("SciPy cannot hold a sparse tensor with dense dimensions")
        half = arrays.dtype_name(self.dtype) in arrays.HALVES
        values = arrays.to_raw(arrays.cast(self.values, "float32") if half else self.values).data
        if len(self.shape) != 2 or self.layout in ("coo", "bsc"):
            entries = (values.reshape(-1), tuple(coordinates(self)))
            return scipy.sparse.coo_array(entries, shape=self.shape, copy=True)
        parts = (values, self.plain_indices, self.compressed_indices)
        return getattr(scipy.sparse, f"{self.layout}_array")(parts, shape=self.shape, copy=True)

    @never_compiled
    def to_torch(self) -> Any:
        """A PyTorch sparse tensor of the same layout. A batch's members need equal nnz."""
        import torch

        values = arrays.to_torch(self.values)
        if self.layout == "coo":
            indices = arrays.to_torch(self.indices).long()
            tensor = torch.sparse_coo_tensor(indices, values, self.shape, check_invariants=True)
            return tensor.coalesce()
        offsets = _offsets(self)
        if len(counts := np.unique(offsets[..., -1])) > 1:
            raise InvalidArgument(
                f"PyTorch cannot hold a {self.layout} batch whose members differ in nnz: "
                "convert it to coo first"
            )
        entries = (*offsets.shape[:-1], int(counts.sum()))
        return torch.sparse_compressed_tensor(
            arrays.to_torch(offsets),
            arrays.to_torch(self.plain_indices.reshape(entries)),
            values.reshape(*entries, *values.shape[self.plain_indices.ndim :]),
            self.shape,
            layout=getattr(torch, f"sparse_{self.layout}"),
            check_invariants=True,
        )

    def __getstate__(self) -> dict[str, Any]:
        # Read first, so that a copy has no indices that are yet to be copied.
        indices = {name: getattr(self, name) for name in index_parts(self.layout)}
        return vars(self) | indices

    def __repr__(self) -> str:
        dtype = arrays.dtype_name(self.dtype)
        return f"SparseTensor({self.layout}, shape={self.shape}, {dtype}, nnz={self.nnz})"


def _entry_indices(x: SparseTensor) -> Any:
    """The index array that counts the entries, for its shape alone: it may be a shared one."""
    name = index_parts(x.layout)[-1]
    shared = vars(x).get(f"_shared_{name}")
    return getattr(x, name) if shared is None else shared


def _refuse_overflow(places: NDArray[Any], values: NDArray[Any]) -> None:
    """Integers that share a place must have a sum that fits their dtype."""
    distinct, groups = np.unique(places, return_inverse=True)
    if len(distinct) == len(places):
        return
    sums = np.zeros((len(distinct), *values.shape[1:]), np.longdouble)
    np.add.at(sums, groups, values)
    limits = np.iinfo(values.dtype)
    if (beyond := sums[(sums < limits.min) | (sums > limits.max)]).size:
        raise InvalidArgument(
            f"duplicate entries sum to {int(beyond[0])}, which {values.dtype.name} cannot hold: "
            "cast the values to a wider dtype"
        )


def may_have_duplicates(x: SparseTensor) -> bool:
    """False only if it has none. Its indices need not be valid."""
    if x.layout == "coo":
        try:
            places = np.ravel_multi_index(tuple(x.indices), x.shape[: len(x.indices)])
        except (TypeError, ValueError):
            return True
        return not np.diff(np.sort(places, axis=None)).all()
    # A flat batch's offsets fall back to 0 between members.
    starts = np.diff(x.compressed_indices.reshape(-1)).clip(0).cumsum()
    not_rising = np.flatnonzero(np.diff(x.plain_indices.reshape(-1)) <= 0) + 1
    return not np.isin(not_rising, starts).all()


def index_parts(layout: str) -> tuple[str, ...]:
    return ("indices",) if layout == "coo" else ("compressed_indices", "plain_indices")


def of_valid_parts(
    layout: str, shape: tuple[int, ...], values: arrays.Array, indices: Mapping[str, NDArray[Any]]
) -> SparseTensor:
    """For parts that are as the constructor would leave them."""
    x = object.__new__(SparseTensor)
    vars(x).update(indices, layout=layout, shape=shape, values=values)
    return x


def on_pattern(
    layout: str, shape: tuple[int, ...], values: arrays.Array, indices: Mapping[str, NDArray[Any]]
) -> SparseTensor:
    """Likewise, but for `indices` that other tensors have too, and that nothing ever writes."""
    shared = {f"_shared_{name}": index for name, index in indices.items()}
    return of_valid_parts(layout, shape, values, shared)


def with_values(x: SparseTensor, values: arrays.Array) -> SparseTensor:
    copied = object.__new__(SparseTensor)
    vars(copied).update(vars(x), values=values)
    return copied


def dense_shape(x: SparseTensor) -> tuple[int, ...]:
    if x.layout == "coo":
        return tuple(x.values.shape[1:])
    return tuple(x.values.shape[_entry_indices(x).ndim + 2 * (x.layout in ("bsr", "bsc")) :])


def _offsets(x: SparseTensor) -> Any:
    """compressed_indices with its batch dimensions, which the flat form may leave out."""
    batch = x.shape[: len(x.shape) - len(dense_shape(x)) - 2]
    if x.compressed_indices.ndim == len(batch) + 1:
        return x.compressed_indices
    return x.compressed_indices.reshape(*batch, -1 if math.prod(batch) else 1)


def coordinates(x: SparseTensor) -> NDArray[np.int64]:
    """[sparse dimensions, elements]: where each stored element is, in the order of `values`."""
    if x.layout == "coo":
        return np.asarray(x.indices, np.int64)
    counts = np.diff(_offsets(x))
    lines = np.repeat(np.arange(counts.size), counts.reshape(-1))
    places = np.stack([*np.unravel_index(lines, counts.shape), x.plain_indices.reshape(-1)])
    if x.layout in ("csc", "bsc"):
        places[[-2, -1]] = places[[-1, -2]]
    if x.layout in ("csr", "csc"):
        return places
    block = tuple(x.values.shape[x.plain_indices.ndim :][:2])
    places = np.repeat(places, math.prod(block), axis=1)
    places[-2:] = places[-2:] * np.array(block)[:, None] + np.tile(
        np.indices(block).reshape(2, -1), x.nnz
    )
    return places


def from_foreign(x: Any) -> SparseTensor | None:
    """`x` if it is a sparse tensor of SciPy, PyTorch or Paddle, with shared arrays if possible."""
    if arrays.is_torch(x):
        dense = x.layout is sys.modules["torch"].strided
        return None if dense or arrays.layout_name(x.layout) not in LAYOUTS else _from_torch(x)
    if arrays.is_scipy_sparse(x):
        return _from_scipy(x)
    if arrays.is_paddle(x) and x.is_sparse():
        if x.is_sparse_coo():
            return SparseTensor("coo", x.shape, x.values(), indices=x.indices())
        return _compressed("csr", x.shape, x.crows(), x.cols(), x.values())
    return None


def _compressed(layout: str, shape: Any, offsets: Any, plain: Any, values: Any) -> SparseTensor:
    return SparseTensor(layout, shape, values, compressed_indices=offsets, plain_indices=plain)


def _from_scipy(x: Any) -> SparseTensor:
    if x.format == "coo" or x.ndim != 2:
        x = x.tocoo()
        indices = np.stack((x.row, x.col) if x.ndim == 2 else x.coords)
        return SparseTensor("coo", x.shape, x.data, indices=indices)
    if x.format not in LAYOUTS:
        x = x.tocsr()
    # SciPy's arrays may have room to spare after the last entry.
    used = x.indptr[-1]
    return _compressed(x.format, x.shape, x.indptr, x.indices[:used], x.data[:used])


def _from_torch(x: Any) -> SparseTensor:
    layout = arrays.layout_name(x.layout)
    if layout != "coo":
        values, by_rows = arrays.as_array("values", x.values()), layout in ("csr", "bsr")
        offsets = (x.crow_indices() if by_rows else x.ccol_indices()).numpy(force=True)
        plain = (x.col_indices() if by_rows else x.row_indices()).numpy(force=True)
        if offsets.dtype != plain.dtype or plain.dtype.char not in "il":
            return _compressed(layout, x.shape, offsets, plain, values)
        indices = {"compressed_indices": offsets, "plain_indices": plain}
        return of_valid_parts(layout, tuple(x.shape), values, indices)
    if not arrays.needs_gradient(x):
        return SparseTensor(layout, x.shape, x._values(), indices=x._indices())
    # Only a coalesced tensor's values carry its graph.
    x = x.coalesce()
    return SparseTensor(layout, x.shape, x.values(), indices=x.indices())
