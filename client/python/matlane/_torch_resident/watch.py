"""Tells whether a PyTorch tensor has changed, by whatever way.

A version counter misses writes through `.data` and NumPy. So a tensor's storage is made
copy-on-write, which moves it to another address at its first write. Memory that something other
than PyTorch can write is compared with a copy instead, as is all memory if PyTorch lacks the
private functions that this needs.
"""

import contextlib
import ctypes
import re
from pathlib import Path
from typing import Any

import torch

_memcmp = ctypes.CDLL(None).memcmp
_memcmp.argtypes = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t

address_of: Any = getattr(torch.Tensor, "const_data_ptr", torch.Tensor.data_ptr)
"""Where a tensor's first element is. Unlike `data_ptr()`, it does not count as a write."""


class Watch:
    """Remembers a dense CPU tensor's contents, without keeping the tensor alive."""

    def __init__(self, tensor: Any) -> None:
        self._view = _view_of(tensor)
        self._held = _lazy_clone(tensor)
        self.is_free = self._held is not None
        """Whether the contents last exactly as long as the tensor stays at `address`."""
        if self._held is None:
            self._held = _span(tensor).clone().as_strided(tensor.shape, tensor.stride(), 0)
        self.address: int = address_of(self._held if self.is_free else tensor)

    def holds(self, tensor: Any) -> bool:
        """Whether `tensor` has the memory, the view of it and the contents that were watched."""
        if address_of(tensor) != self.address or _view_of(tensor) != self._view:
            return False
        if self.is_free:
            return True
        return bool(_memcmp(self.address, address_of(self._held), _span(tensor).nbytes) == 0)

    @property
    def snapshot(self) -> Any:
        """The contents. Read this, since `numpy()` on the watched tensor counts as a write."""
        # A clone of its own, since the held one must never stop sharing the tensor's memory.
        return torch._lazy_clone(self._held) if self.is_free else self._held


def _view_of(tensor: Any) -> tuple[Any, ...]:
    return tensor.shape, tensor.stride(), tensor.dtype, tensor.is_neg()


def _span(tensor: Any) -> Any:
    """All the memory from its first element to its last."""
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.detach().as_strided([last + 1 if tensor.numel() else 0], [1])


def _lazy_clone(tensor: Any) -> Any:
    """None if a write could go unnoticed."""
    if tensor.is_shared() or address_of is torch.Tensor.data_ptr:
        return None
    with contextlib.suppress(AttributeError, RuntimeError):
        storage = tensor.untyped_storage()
        if _has_other_holders(tensor, storage):
            return None
        if not storage.resizable():
            if not (_is_pytorchs_own(tensor) or _is_in_private_file_mapping(address_of(tensor))):
                return None
            # A checkpoint's storage has no allocator, without which copying on write crashes.
            storage._swap_data_ptr_(storage.clone())
        if storage.resizable():
            return torch._lazy_clone(tensor.detach())
    return None


def _has_other_holders(tensor: Any, storage: Any) -> bool:
    """Any of them may be an array from numpy() or DLPack, which writes past PyTorch."""
    is_view = tensor._base is not None
    if torch._C._storage_Use_Count(storage._cdata) > 2 + is_view:
        return True
    # DLPack holds the tensor itself. It refuses one that requires a gradient, which autograd holds.
    return not tensor.requires_grad and (
        tensor._use_count() > 1 or (is_view and tensor._base._use_count() > 2)
    )


def _is_pytorchs_own(tensor: Any) -> bool:
    """Whether PyTorch allocated its memory, which is all that it clones lazily."""
    try:
        torch._lazy_clone(tensor.detach())
    except RuntimeError:
        return False
    # The clone is gone, so this makes the memory ordinary again without a copy.
    tensor.data_ptr()
    return True


def _is_in_private_file_mapping(address: int) -> bool:
    with contextlib.suppress(OSError):
        maps = Path("/proc/self/maps").read_bytes()
        for start, end in re.findall(rb"^(\w+)-(\w+) ...p \w+ \S+ [1-9]", maps, re.MULTILINE):
            if int(start, 16) <= address < int(end, 16):
                return True
    return False
