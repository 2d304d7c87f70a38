"""Dense arrays of NumPy and PyTorch, behind one set of functions.

PyTorch is imported only by callers who use it, and ml_dtypes only for bfloat16 in NumPy.
"""

import functools
import inspect
import operator
import sys
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._errors import FailedPrecondition, InvalidArgument, Unimplemented
from .._schema import DTYPES, LAYOUTS

Array: TypeAlias = Any
"""A numpy.ndarray or a torch.Tensor."""

MAX_RANK = 8
HALVES = ("float16", "bfloat16")
FLOATS = ("float64", "float32", *HALVES)
# The server's dtypes that NumPy has, in this machine's byte order.
NUMPY_DTYPES = frozenset(np.dtype(name) for name in DTYPES.numbers if name != "bfloat16")
_WIDENED = {"int16": "int32", "uint16": "int32", "uint32": "int64", "uint64": "int64"}


class NotAnArray:
    """A base for tensors that NumPy would otherwise take for one object, and so for a scalar."""

    # How to get an array instead.
    _ADVICE: ClassVar[str]

    def _fetch(self) -> Any:
        """Its elements as a new NumPy array, if it has such a meaning."""
        raise TypeError(f"it is a {type(self).__name__}: {self._ADVICE}")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self._fetch()

    # Some functions, such as array_equal, would swallow that error.
    def __array_function__(self, function: object, *arguments: object) -> Any:
        if function is np.shape and hasattr(self, "shape"):
            return self.shape
        return self._fetch()


def is_torch(x: object) -> bool:
    return "torch" in sys.modules and isinstance(x, sys.modules["torch"].Tensor)


def is_paddle(x: object) -> bool:
    return "paddle" in sys.modules and isinstance(x, sys.modules["paddle"].Tensor)


def is_scipy_sparse(x: object) -> bool:
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(x)


def needs_gradient(x: object) -> bool:
    return is_torch(x) and getattr(x, "requires_grad") and sys.modules["torch"].is_grad_enabled()  # noqa: B009


def refuse_gradient(name: str, x: object, where: str) -> None:
    if needs_gradient(x):
        raise Unimplemented(
            f"{name} requires a gradient, but none flows through {where}: "
            "detach() it, or use torch.no_grad()"
        )


@functools.lru_cache(maxsize=256)
def dtype_name(dtype: Any) -> str:
    """Names a dtype of NumPy, PyTorch or Paddle, or a string."""
    if isinstance(dtype, type):
        return str(np.dtype(dtype).name)
    if isinstance(dtype, np.dtype):
        return str(dtype.name)
    return str(dtype).rpartition(".")[2].lower()


def dtype_number(what: str, dtype: Any) -> int | None:
    return None if dtype is None else DTYPES.number(what, dtype_name(dtype))


def layout_name(layout: Any) -> str:
    return _layout_name(str(layout))


@functools.lru_cache(maxsize=64)
def _layout_name(spelling: str) -> str:
    name = spelling.lower().removeprefix("torch.").removeprefix("sparse_")
    return "dense" if name == "strided" else name


def layout_number(what: str, layout: Any) -> int | None:
    return None if layout is None else LAYOUTS.number(what, layout_name(layout))


def as_array(name: str, x: Any) -> Array:
    """`x` as a host array of a dtype that the server has. It keeps its strides and its graph."""
    if is_torch(x):
        torch = sys.modules["torch"]
        if torch._C._are_functorch_transforms_active():
            raise Unimplemented(
                f"{name} is under a transform of torch.func, which cannot see into a call to the "
                "server: use backward() or torch.autograd.grad, and a batch dimension for vmap"
            )
        if x.is_nested or x.layout != torch.strided:
            raise InvalidArgument(f"{name} must be a plain dense tensor")
        if torch.autograd.forward_ad.unpack_dual(x).tangent is not None:
            raise Unimplemented(f"{name} has a tangent, but only reverse-mode gradients work")
        x = x if x.is_cpu else x.cpu()
    elif is_paddle(x):
        x = _from_paddle(name, x)
    elif type(x) is not np.ndarray:
        x = _from_array_like(name, x)
    dtype = dtype_name(x.dtype)
    if dtype in DTYPES.numbers:
        return x
    if dtype not in _WIDENED:
        raise InvalidArgument(
            f"{name} has dtype {dtype}, but must have one of {', '.join(DTYPES.numbers)}"
        )
    wide = cast(x, _WIDENED[dtype])
    if dtype == "uint64" and (wide < 0).any():
        raise InvalidArgument(f"{name} holds a uint64 that does not fit int64")
    return wide


def _from_array_like(name: str, x: Any) -> Array:
    if type(x) is int and not -(2**63) <= x < 2**63:
        # PyTorch's seeds have 64 bits and no sign.
        return np.asarray((x + 2**63) % 2**64 - 2**63 if name == "seed" else float(x))
    if np.ma.is_masked(x):
        raise InvalidArgument(f"{name} has masked elements: fill them, or make it sparse")
    try:
        array = np.asarray(x)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InvalidArgument(f"{name} is not an array: {error}") from None
    if array.dtype == object and array.ndim == 0:
        advice = ": await it first" if inspect.isawaitable(x) else ""
        raise InvalidArgument(f"{name} is a {type(x).__name__}, but must be a tensor{advice}")
    return array


def _from_paddle(name: str, x: Any) -> Array:
    if not x.stop_gradient and sys.modules["paddle"].is_grad_enabled():
        raise Unimplemented(f"{name} requires a gradient, but only PyTorch's work: detach() it")
    # Paddle hands over bfloat16 as its bits.
    return from_raw(Raw(dtype_name(x.dtype), x.numpy()), torch=False)


def cast(x: Array, dtype: str) -> Array:
    if dtype_name(x.dtype) == dtype:
        return x
    if is_torch(x):
        return x.to(getattr(sys.modules["torch"], dtype))
    if dtype != "bfloat16":
        return x.astype(dtype)
    if "torch" in sys.modules:
        return cast(to_torch(x), dtype)
    return x.astype(_numpy_bfloat16())


def _numpy_bfloat16() -> Any:
    try:
        import ml_dtypes
    except ImportError:
        raise FailedPrecondition(
            "NumPy has no bfloat16: install ml_dtypes, or pass PyTorch tensors"
        ) from None
    return ml_dtypes.bfloat16


class Raw(NamedTuple):
    """An array's elements in NumPy, with any strides and byte order. bfloat16 is held as uint16."""

    dtype: str
    data: NDArray[Any]


@functools.cache
def storage_dtype(dtype: str) -> np.dtype[Any]:
    return np.dtype("uint16" if dtype == "bfloat16" else dtype).newbyteorder("<")


def to_raw(x: Array) -> Raw:
    """Shares `x`'s memory, and leaves its graph behind."""
    dtype = dtype_name(x.dtype)
    if type(x) is np.ndarray or not is_torch(x):
        return Raw(dtype, x.view(np.uint16) if dtype == "bfloat16" else x)
    if dtype == "bfloat16":
        bits = x.detach().resolve_neg().view(sys.modules["torch"].int16)
        return Raw(dtype, bits.numpy().view(np.uint16))
    return Raw(dtype, x.numpy(force=True))


def from_raw(raw: Raw, torch: bool) -> Array:
    """Shares `raw`'s memory."""
    if not torch:
        return raw.data.view(_numpy_bfloat16()) if raw.dtype == "bfloat16" else raw.data
    import torch as pytorch

    if raw.dtype == "bfloat16":
        return pytorch.from_numpy(raw.data.view(np.int16)).view(pytorch.bfloat16)
    return pytorch.from_numpy(raw.data)


def copied(raw: Raw) -> Raw:
    return Raw(raw.dtype, raw.data.astype(storage_dtype(raw.dtype), order="C"))


def snapshot(x: Array) -> Array:
    """A copy in the same memory order. A PyTorch tensor's stays in its graph."""
    return x.clone() if is_torch(x) else x.copy(order="K")


def to_torch(x: Array) -> Array:
    """Copies a NumPy array, and passes a PyTorch tensor through."""
    return x if is_torch(x) else from_raw(copied(to_raw(x)), torch=True)


def as_shape(shape: Any) -> tuple[int, ...]:
    try:
        return tuple(map(operator.index, shape))
    except TypeError:
        raise InvalidArgument(f"shape is {shape!r}, but must be a sequence of integers") from None


def as_indices(name: str, x: Any) -> NDArray[Any]:
    array = as_array(name, x)
    if not hasattr(x, "dtype") and 0 in array.shape:
        array = array.astype(np.int64)
    dtype = dtype_name(array.dtype)
    if "int" not in dtype:
        raise InvalidArgument(f"{name} has dtype {dtype}, but must hold integers")
    return to_raw(array if dtype in ("int32", "int64") else cast(array, "int32")).data
