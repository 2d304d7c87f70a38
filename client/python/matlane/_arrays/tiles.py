"""Dense tensors in the fractal formats, and compressed weights."""

import dataclasses
from typing import Any

import numpy as np

from .._errors import InvalidArgument
from .._spelling import check_choice
from .._torch_modes.compiler import never_compiled
from . import dense as arrays

FORMATS = ("nz", "zz", "zn")


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class TiledTensor(arrays.NotAnArray):
    """A dense tensor of logical `shape`, stored in `data` as zero-padded "nz", "zz" or "zn" tiles.

    `convert` makes one from a dense tensor, and undoes it.
    """

    _ADVICE = 'convert(x, "dense") gives its array'

    data: Any
    format: str
    shape: tuple[int, ...]

    @never_compiled
    def __post_init__(self) -> None:
        name = arrays.layout_name(self.format)
        check_choice("format", name, FORMATS)
        data = arrays.as_array("data", self.data)
        vars(self).update(data=data, format=name, shape=arrays.as_shape(self.shape))

    @property
    def layout(self) -> str:
        return self.format

    @property
    def dtype(self) -> Any:
        return self.data.dtype

    def __repr__(self) -> str:
        return f"TiledTensor({self.format}, shape={self.shape}, {arrays.dtype_name(self.dtype)})"


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class CompressedWeights(arrays.NotAnArray):
    """A matrix as its distinct non-zero "zn" tiles, and each tile's place among them, or -1."""

    _ADVICE = 'convert(x, "dense") gives its array'

    tiles: Any
    compress_index: Any
    shape: tuple[int, ...]

    @never_compiled
    def __post_init__(self) -> None:
        index = arrays.as_indices("compress_index", self.compress_index)
        if np.array_equal(narrow := index.astype(np.int32), index):
            index = narrow
        tiles = arrays.as_array("tiles", self.tiles)
        vars(self).update(tiles=tiles, compress_index=index, shape=arrays.as_shape(self.shape))

    @property
    def dtype(self) -> Any:
        return self.tiles.dtype

    def __repr__(self) -> str:
        dtype = arrays.dtype_name(self.dtype)
        return f"CompressedWeights(shape={self.shape}, {dtype}, tiles={len(self.tiles)})"


@never_compiled
def compress(b: Any) -> CompressedWeights:
    """Compresses a matrix for `gemm`, without loss and without a server."""
    b = arrays.as_array("b", b)
    arrays.refuse_gradient("b", b, "compress()")
    if b.ndim != 2:
        raise InvalidArgument(f"only a matrix can be compressed, not shape {list(b.shape)}")
    dtype, matrix = arrays.copied(arrays.to_raw(b))
    t = 32 if matrix.itemsize == 1 else 16
    padded = np.pad(matrix, [(0, -matrix.shape[0] % t), (0, -matrix.shape[1] % 16)])
    down, across = padded.shape[0] // t, padded.shape[1] // 16
    tiles = padded.reshape(down, t, across, 16).transpose(0, 2, 3, 1).reshape(-1, 16, t)

    # Tiles are compared by their bytes, so NaN and -0.0 survive.
    place_of = {bytes(16 * t * matrix.itemsize): -1}
    places = [place_of.setdefault(tile.tobytes(), len(place_of) - 1) for tile in tiles]
    distinct = np.frombuffer(bytearray().join(list(place_of)[1:]), matrix.dtype).reshape(-1, 16, t)
    return CompressedWeights(
        arrays.from_raw(arrays.Raw(dtype, distinct), arrays.is_torch(b)),
        np.array(places, np.int32).reshape(down, across),
        matrix.shape,
    )
