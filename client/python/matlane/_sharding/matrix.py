"""What `matlane.ray.shard` gives."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn, Self, SupportsFloat

import numpy as np

from .._arrays import dense as arrays
from .._arrays import dtypes
from .._arrays.dense import Array
from .._arrays.linear_operator import LinearOperator
from .._calls import call as calls
from .._copying import SharedByCopies
from .._errors import FailedPrecondition, InvalidArgument, Unimplemented
from .._schema import enum
from .._spelling import suggests_keywords
from .._torch_modes import autocast
from .._torch_modes.compiler import never_compiled
from .group import Group
from .shard import Shard


class ShardInfo(NamedTuple):
    rows: range
    entries: int
    # How many rows of a dense operand it is sent.
    columns: int
    address: str


class ShardedMatrix(LinearOperator, SharedByCopies):
    """A sparse matrix whose rows are on several servers. From `matlane.ray.shard`.

    Operands and results are NumPy arrays or PyTorch tensors, and gradients flow to the operands.
    SciPy's solvers take it as a linear operator. Threads may share it. Its servers end on
    `close()`, at the end of a `with`, when it is garbage collected, or with this process.
    """

    ndim = 2
    # NumPy then leaves `x @ matrix` to it.
    __array_ufunc__ = None

    def __init__(self, shards: Sequence[Shard], width: int, stop: Callable[[], None]) -> None:
        """`stop` ends the servers, as dropping the last reference to it and to `shards` does."""
        self._group = Group(shards, width)
        self.shape = self._group.shape
        self.dtype = shards[0].matrix.dtype
        self.nnz = sum(shard.matrix.nnz for shard in shards)
        self._stop = stop
        self._closed = False

    @property
    def shards(self) -> list[ShardInfo]:
        tops = self._group.tops
        return [
            ShardInfo(range(*tops[i : i + 2]), x.matrix.nnz, len(x.columns), x.address)
            for i, x in enumerate(self._group.shards)
        ]

    @never_compiled
    @suggests_keywords
    def sparse_matmul(
        self, b: Any, *, trans_a: bool = False, reduce: str = "sum", timeout: float | None = None
    ) -> Array:
        """As the client's, with this matrix as `a`. `timeout` is for each call of a server."""
        enum("Reduction").number("reduce", reduce)
        if trans_a and reduce != "sum":
            raise Unimplemented("with trans_a, a sharded matrix can only reduce by sum")
        operands = self._operands("SparseMatmul", {"b": (b, self.shape[not trans_a])})
        options = {"timeout": timeout}

        def forward(b: Array) -> Array:
            if trans_a:
                return self._open().transposed_product(b, options)
            return self._open().product(b, reduce, options)

        def gradients(b: Array, grad: Array) -> list[Array]:
            if trans_a:
                return [self._open().product(grad, "sum", options)]
            return [self._open().product_gradient(b, grad, reduce, options)]

        return _run(forward, gradients, operands)

    @never_compiled
    @suggests_keywords
    def sparse_attention(
        self,
        q: Any,
        k: Any,
        v: Any,
        *,
        heads: int | None = None,
        scale: SupportsFloat | None = None,
        timeout: float | None = None,
    ) -> Array:
        """As the client's, with this matrix as `mask`. To learn a scale, multiply `q` by it."""
        arrays.refuse_gradient("scale", scale, "a sharded matrix's parameter")
        rows, columns = self.shape
        given = {"q": (q, rows), "k": (k, columns), "v": (v, columns)}
        scale = None if scale is None else float(scale)
        keywords = {"heads": heads, "scale": scale, "timeout": timeout}
        return _run(
            lambda q, k, v: self._open().attention(q, k, v, keywords),
            lambda q, k, v, grad: self._open().attention_gradients(q, k, v, grad, keywords),
            self._operands("SparseAttention", given),
        )

    def __matmul__(self, x: Any) -> Array:
        return self._product(x, transposed=False)

    def __rmatmul__(self, x: Any) -> Array:
        return self._product_from_left(x, transposed=False)

    @property
    def T(self) -> "_Transposed":
        """For `matrix.T @ x`. Nothing is moved."""
        return _Transposed(self)

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            for shard in self._group.shards:
                shard.close()
            self._stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a ShardedMatrix cannot be pickled: only its own process may use it")

    def __repr__(self) -> str:
        shards = len(self._group.shards)
        return f"ShardedMatrix(shape={self.shape}, {self.dtype}, nnz={self.nnz}, shards={shards})"

    def _open(self) -> Group:
        if self._closed:
            raise FailedPrecondition("the sharded matrix is closed")
        return self._group

    def _times(self, x: Any, transposed: bool) -> Any:
        return self.sparse_matmul(x, trans_a=transposed)

    @never_compiled
    def _product(self, x: Any, transposed: bool) -> Array:
        """NumPy's operands get SciPy's dtype, and PyTorch's get the server's."""
        if isinstance(x, np.ndarray | list | tuple):
            return self._apply(x, transposed)
        return self._times(x, transposed)

    def _product_from_left(self, x: Any, transposed: bool) -> Array:
        if (x := _dense("x", x)).ndim < 2:
            return self._product(x, not transposed)
        return self._product(x.swapaxes(-1, -2), not transposed).swapaxes(-1, -2)

    def _operands(self, rpc: str, given: dict[str, tuple[Any, int]]) -> list[Array]:
        """Each is given with the rows that it must have. The shards' threads have no autocast."""
        tensors = {name: _dense(name, x) for name, (x, _) in given.items()}
        for name, (_, rows) in given.items():
            if not (shape := list(tensors[name].shape)) or shape[-2:][0] != rows:
                raise InvalidArgument(f"{name} has shape {shape}, but must have {rows} rows")
        if any(map(arrays.is_torch, tensors.values())) and (lower := autocast.lower_dtype("cpu")):
            own = {name: dtypes.dtype_of(x) for name, x in tensors.items()}
            for name, dtype in autocast.targets(rpc, own, own, "cpu", lower).items():
                tensors[name] = arrays.cast(tensors[name], dtype)
        return list(tensors.values())


class _Transposed:
    __array_ufunc__ = None

    def __init__(self, matrix: ShardedMatrix) -> None:
        self.T = matrix
        self.shape = matrix.shape[::-1]

    def __matmul__(self, x: Any) -> Array:
        return self.T._product(x, transposed=True)

    def __rmatmul__(self, x: Any) -> Array:
        return self.T._product_from_left(x, transposed=True)


def _dense(name: str, x: Any) -> Array:
    if isinstance(tensor := calls.as_tensor(name, x), arrays.NotAnArray):
        raise InvalidArgument(
            f"{name} is a {type(x).__name__}, but a sharded matrix takes only dense arrays that "
            "are in this process"
        )
    return arrays.cast(tensor, "float64") if dtypes.is_untyped(x) else tensor


def _run(
    forward: Callable[..., Array], gradients: Callable[..., list[Array]], operands: list[Array]
) -> Array:
    if any(map(arrays.needs_gradient, operands)):
        from . import autograd

        return autograd.record(forward, gradients, operands)
    return forward(*(x.detach() if arrays.is_torch(x) else x for x in operands))
