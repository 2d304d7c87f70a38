"""The system's GEMM libraries as peers. Each takes contiguous tensors, and allocates its result."""

import ctypes
import ctypes.util
import re
from collections.abc import Callable
from ctypes import c_char, c_double, c_float, c_int64, c_void_p
from pathlib import Path

import torch
from torch import Tensor

_ROW_MAJOR, _PLAIN, _TRANSPOSED = 101, 111, 112


def load(name: str, path: str | Path | None) -> ctypes.CDLL | None:
    try:
        if path is not None:
            return ctypes.CDLL(str(path))
    except OSError:
        pass
    print(f"SKIPPED: {name} as a peer, since it is not installed")
    return None


def pointer(tensor: Tensor) -> c_void_p:
    return c_void_p(tensor.data_ptr())


class Libraries:
    def __init__(self, build: Path, threads: int) -> None:
        self._dnnl = load("oneDNN", ctypes.util.find_library("dnnl"))
        self._openblas = load("OpenBLAS", ctypes.util.find_library("openblas"))
        self._xsmm = load("LIBXSMM", build / "lib/libmatlane_bench_xsmm.so")
        mkl = re.findall(r"Math Kernel Library Version ([\d.]+)", torch.__config__.show())
        self.versions = [f"MKL {version}" for version in mkl]
        if self._dnnl:
            self._dnnl.omp_set_num_threads(threads)
            self._dnnl.dnnl_version.restype = ctypes.POINTER(ctypes.c_int)
            self.versions.append("oneDNN {}.{}.{}".format(*self._dnnl.dnnl_version()[:3]))
        if self._openblas:
            self._openblas.openblas_set_num_threads(threads)
            self._openblas.openblas_get_config.restype = ctypes.c_char_p
            self.versions.append(
                " ".join(self._openblas.openblas_get_config().decode().split()[:2])
            )
        if self._xsmm:
            self._xsmm.xsmm_version.restype = ctypes.c_char_p
            self._xsmm.xsmm_batch.restype = ctypes.c_bool
            self.versions.append(f"LIBXSMM {self._xsmm.xsmm_version().decode()}")

    def gemms(self, a: Tensor, b: Tensor, trans_b: bool) -> dict[str, Callable[[], Tensor]]:
        """Ways to multiply two float32 or float64 matrices."""
        (m, k), n, ldb = a.shape, b.shape[0 if trans_b else 1], b.shape[1]
        dnnl, openblas = self._dnnl, self._openblas
        prefix, real = ("s", c_float) if a.dtype == torch.float32 else ("d", c_double)
        one, zero, pa, pb = real(1), real(0), pointer(a), pointer(b)

        def allocating(fill: Callable[[c_void_p], object]) -> Callable[[], Tensor]:
            def multiply() -> Tensor:
                y = torch.empty(m, n, dtype=a.dtype)
                fill(pointer(y))
                return y

            return multiply

        peers = {}
        if dnnl and a.dtype == torch.float32:
            flags = c_char(b"N"), c_char(b"T" if trans_b else b"N")
            m64, n64, k64, ldb64 = map(c_int64, (m, n, k, ldb))
            peers["oneDNN"] = allocating(
                lambda y: dnnl.dnnl_sgemm(
                    *flags, m64, n64, k64, one, pa, k64, pb, ldb64, zero, y, n64
                )
            )
        if openblas and m == 1:
            gemv = getattr(openblas, f"cblas_{prefix}gemv")
            side = _PLAIN if trans_b else _TRANSPOSED
            peers["OpenBLAS"] = allocating(
                lambda y: gemv(_ROW_MAJOR, side, len(b), ldb, one, pb, ldb, pa, 1, zero, y, 1)
            )
        elif openblas:
            gemm = getattr(openblas, f"cblas_{prefix}gemm")
            side = _TRANSPOSED if trans_b else _PLAIN
            peers["OpenBLAS"] = allocating(
                lambda y: gemm(_ROW_MAJOR, _PLAIN, side, m, n, k, one, pa, k, pb, ldb, zero, y, n)
            )
        return peers

    def batched_gemms(self, a: Tensor, b: Tensor) -> dict[str, Callable[[], Tensor]]:
        """Ways to multiply two batches of float32 matrices."""
        xsmm = self._xsmm
        if not xsmm:
            return {}
        (count, m, k), n = a.shape, b.shape[2]

        def multiply() -> Tensor:
            y = torch.empty(count, m, n)
            if not xsmm.xsmm_batch(c_int64(count), m, n, k, *map(pointer, (a, b, y))):
                raise RuntimeError("LIBXSMM has no kernel for this shape")
            return y

        return {"LIBXSMM": multiply}
