"""What SciPy's solvers ask of a matrix."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._errors import InvalidArgument
from . import dense as arrays


class LinearOperator:
    """Has `scipy.sparse.linalg` take a matrix that is on a server. Products are NumPy arrays."""

    shape: tuple[int, ...]
    dtype: Any

    def matvec(self, x: Any) -> NDArray[Any]:
        """This matrix times a vector, or times the columns of a matrix."""
        return self._apply(x, transposed=False)

    def rmatvec(self, x: Any) -> NDArray[Any]:
        """The same with this matrix's transpose, which is not made."""
        return self._apply(x, transposed=True)

    matmat = matvec
    rmatmat = rmatvec

    def _times(self, x: NDArray[Any], transposed: bool) -> Any:
        """`x` has the product's dtype."""
        raise NotImplementedError

    def _apply(self, x: Any, transposed: bool) -> NDArray[Any]:
        if len(self.shape) != 2:
            raise InvalidArgument(f"a linear operator is a matrix, not of shape {list(self.shape)}")
        x = np.asarray(x.toarray() if arrays.is_scipy_sparse(x) else x)
        if x.dtype.kind == "c":
            return self._apply(x.real, transposed) + 1j * self._apply(x.imag, transposed)
        dtype = np.result_type("float32" if self.dtype == "bfloat16" else self.dtype, x.dtype)
        x = x.astype(dtype if dtype.kind == "f" else np.float64, copy=False)
        return np.asarray(self._times(x, transposed))
