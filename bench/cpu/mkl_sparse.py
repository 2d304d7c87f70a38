"""MKL's sparse product as a peer, called directly through its inspector-executor interface."""

import ctypes
import ctypes.util
import weakref
from collections.abc import Callable
from ctypes import byref, c_float, c_void_p
from functools import cache

import torch
from blas import load, pointer
from torch import Tensor

# From mkl_spblas.h.
_ZERO_BASED, _PLAIN, _GENERAL, _AGGRESSIVE, _ROW_MAJOR = 0, 10, 20, 81, 101
# So many that no analysis is too costly.
_EXPECTED_CALLS = 1_000_000


class _Description(ctypes.Structure):
    _fields_ = (("type", ctypes.c_int), ("mode", ctypes.c_int), ("diagonal", ctypes.c_int))


@cache
def _library() -> ctypes.CDLL | None:
    return load("MKL's sparse interface", ctypes.util.find_library("mkl_rt"))


def _product(mkl: ctypes.CDLL, a: Tensor, b: Tensor, optimize: bool) -> Callable[[], Tensor]:
    def call(name: str, *arguments: object) -> None:
        if status := getattr(mkl, name)(*arguments):
            raise RuntimeError(f"{name} failed with status {status}")

    handle, general, width = c_void_p(), _Description(_GENERAL), b.shape[1]
    kind = "mv" if width == 1 else "mm"
    offsets = a.crow_indices()
    arrays = map(pointer, (offsets, offsets[1:], a.col_indices(), a.values()))
    call("mkl_sparse_s_create_csr", byref(handle), _ZERO_BASED, *a.shape, *arrays)
    if optimize:
        shape = () if width == 1 else (_ROW_MAJOR, width)
        call(f"mkl_sparse_set_{kind}_hint", handle, _PLAIN, general, *shape, _EXPECTED_CALLS)
        call("mkl_sparse_set_memory_hint", handle, _AGGRESSIVE)
        call("mkl_sparse_optimize", handle)
    dense = (pointer(b),) if width == 1 else (_ROW_MAJOR, pointer(b), width, width)
    operands = _PLAIN, c_float(1), handle, general, *dense

    def multiply() -> Tensor:
        y = torch.empty(a.shape[0], b.shape[1])
        stride = () if width == 1 else (width,)
        call(f"mkl_sparse_s_{kind}", *operands, c_float(0), pointer(y), *stride)
        return y

    weakref.finalize(multiply, mkl.mkl_sparse_destroy, handle)
    return multiply


def products(a: Tensor, b: Tensor) -> dict[str, Callable[[], Tensor]]:
    """Ways to multiply a float32 CSR matrix with int32 indices by a contiguous dense one.

    The analysis is done here, so it is not timed. MKL's optimized form is not always its faster.
    """
    mkl = _library()
    if not mkl:
        return {}
    return {"MKL": _product(mkl, a, b, False), "MKL optimized": _product(mkl, a, b, True)}


def product_of_new_values(a: Tensor, b: Tensor) -> dict[str, Callable[[Tensor], Tensor]]:
    """The same for values that change with each call, which leaves no time for the analysis."""
    mkl = _library()
    if not mkl:
        return {}

    def multiply(values: Tensor) -> Tensor:
        matrix = torch.sparse_csr_tensor(a.crow_indices(), a.col_indices(), values, a.shape)
        return _product(mkl, matrix, b, False)()

    return {"MKL": multiply}
