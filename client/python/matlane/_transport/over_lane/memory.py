"""A memory that a lane's server shares with its client."""

import mmap
from collections.abc import Iterable

import numpy as np

from ..._arrays.dense import Raw, storage_dtype
from ..._arrays.threaded_copy import copy_all

# The size of the header, and what each array's offset is a multiple of.
_ALIGNMENT = 64
_ALIVE, _CLAIMED = 0, 1


def lay_out(arrays: Iterable[Raw]) -> tuple[list[int], int]:
    """Each array's offset, which is 0 for an empty one, and the size of a memory for them all."""
    offsets, end = [], _ALIGNMENT
    for _, data in arrays:
        offsets.append(end if data.size else 0)
        end += -(-data.nbytes // _ALIGNMENT) * _ALIGNMENT
    return offsets, end


class SharedMemory:
    """It is unmapped once nothing refers to it. The server may turn it to zeros at any time."""

    def __init__(self, descriptor: int) -> None:
        """The descriptor stays the caller's."""
        # One fault for each page would cost more than the first copy.
        self.mapping = mmap.mmap(descriptor, 0, mmap.MAP_SHARED | mmap.MAP_POPULATE)

    @property
    def alive(self) -> bool:
        return bool(self.mapping[_ALIVE])

    def claim(self, size: int) -> bool:
        """Whether it has that size, and the server will now leave it to this client."""
        if size > len(self.mapping):
            return False
        self.mapping[_CLAIMED] = 1
        return self.alive

    def release(self) -> bool:
        """Lets the server take it back. False if the server has done so."""
        self.mapping[_CLAIMED] = 0
        return self.alive

    def write(self, arrays: Iterable[Raw], offsets: Iterable[int]) -> None:
        copies = [
            (np.ndarray(data.shape, storage_dtype(dtype), self.mapping, offset), data)
            for (dtype, data), offset in zip(arrays, offsets, strict=True)
        ]
        copy_all(copies)
