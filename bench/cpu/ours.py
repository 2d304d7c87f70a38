"""Matlane's side of a comparison, through the C interface in calls.cc."""

import ctypes
import functools
import weakref
from collections.abc import Sequence
from pathlib import Path

import torch

MAX_RANK = 8


class _Array(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("dtype", ctypes.c_char_p),
        ("rank", ctypes.c_int64),
        ("shape", ctypes.c_int64 * MAX_RANK),
    )


def _describe(tensor: torch.Tensor) -> _Array:
    if not tensor.is_contiguous():
        raise ValueError("operands must be contiguous")
    dtype = str(tensor.dtype).removeprefix("torch.").encode()
    return _Array(tensor.data_ptr(), dtype, tensor.dim(), tuple(tensor.shape))


class Backend:
    """The CPU backend, in this process."""

    def __init__(self, build: Path, threads: int) -> None:
        pointer, text, size = ctypes.c_void_p, ctypes.c_char_p, ctypes.c_int64
        self.library = ctypes.CDLL(str(build / "lib/libmatlane_bench.so"))
        for name, result, arguments in (
            ("bench_start", pointer, [ctypes.c_int]),
            ("bench_release_memory", None, []),
            ("bench_describe", text, [pointer]),
            ("bench_new_call", pointer, [text, pointer, size, pointer, size]),
            ("bench_delete_call", None, [pointer]),
            ("bench_run", text, [pointer, pointer, ctypes.c_bool]),
            ("bench_result", pointer, [pointer, pointer]),
        ):
            function = getattr(self.library, name)
            function.restype, function.argtypes = result, arguments
        self._build, self.threads = build, threads
        self.handle = self.library.bench_start(threads)
        self.description: str = self.library.bench_describe(self.handle).decode()

    @functools.cached_property
    def on_one_thread(self) -> "Backend":
        """For a peer that has no more."""
        return Backend(self._build, 1)


class Call:
    """One operator on fixed operands, which it shares with the peers."""

    def __init__(
        self,
        backend: Backend,
        name: str,
        operands: Sequence[torch.Tensor],
        numbers: Sequence[int] = (),
        result_dtype: torch.dtype | None = None,
    ) -> None:
        self.backend = backend
        self.operand_bytes: int = sum(x.nbytes for x in operands)
        self._arguments = name, operands, numbers, result_dtype  # Keeps the operands alive.
        self._dtype = result_dtype or next(x.dtype for x in operands if x.is_floating_point())
        self._handle = backend.library.bench_new_call(
            name.encode(),
            (_Array * len(operands))(*map(_describe, operands)),
            len(operands),
            (ctypes.c_int64 * len(numbers))(*numbers),
            len(numbers),
        )
        weakref.finalize(self, backend.library.bench_delete_call, self._handle)

    def on(self, backend: Backend) -> "Call":
        """The same call, not yet run."""
        return Call(backend, *self._arguments)

    def whole(self) -> "Call":
        """Plans, checks any indices, lowers, allocates the result and computes it."""
        return self._run(steady=False)

    def steady(self) -> "Call":
        """Allocates and computes a sparse operator's result, on the pattern from whole()."""
        return self._run(steady=True)

    def result(self) -> torch.Tensor:
        """A flat copy of the last result's values."""
        size = ctypes.c_int64()
        data = self.backend.library.bench_result(self._handle, ctypes.byref(size))
        return torch.frombuffer(bytearray(ctypes.string_at(data, size.value)), dtype=self._dtype)

    def _run(self, steady: bool) -> "Call":
        error = self.backend.library.bench_run(self.backend.handle, self._handle, steady)
        if error is not None:
            raise RuntimeError(error.decode())
        return self
