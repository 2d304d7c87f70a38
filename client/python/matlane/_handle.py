"""Handles to tensors that stay on the server."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np

from ._errors import InvalidArgument
from ._schema import DTYPES, LAYOUTS

if TYPE_CHECKING:
    from ._leases import Lease
    from ._session import Session


class Handle:
    """An immutable tensor on the server, which any operator takes as an operand.

    It comes from `put`, `keep=True`, `borrow` or `preloaded`. The client renews its own handles,
    and releases each on `release()`, at the end of a `with`, when it is garbage collected, or when
    the client is closed.
    """

    def __init__(
        self, session: Session, description: Any, lease: Lease | None, torch: bool = False
    ) -> None:
        self.shape: tuple[int, ...] = tuple(description.shape)
        dtype = DTYPES.names[description.dtype]
        # NumPy's own, which also equals its name. NumPy has no bfloat16, so that is only a name.
        self.dtype: Any = dtype if dtype == "bfloat16" else np.dtype(dtype)
        self.layout: str = LAYOUTS.names.get(description.layout, "dense")
        self.nnz: int = description.nnz
        self.nbytes: int = description.bytes
        self._name: str = description.preloaded
        self._session = session
        self._lease = lease
        self._torch = torch
        if lease is not None and lease.owned:
            session.leases.add(lease)
            session.leases.when_collected(self, lease)

    @property
    def token(self) -> str:
        """The secret that lets another client `borrow` this tensor."""
        if self._lease is None:
            raise InvalidArgument(f"{self._name!r} is preloaded, so it has a name and no token")
        return self._lease.place.token

    def release(self) -> None:
        """Frees the tensor. A borrowed or preloaded one stays on the server."""
        if self._lease is not None:
            self._session.leases.release([self._lease])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Handle cannot be pickled: send its token, and borrow() that")

    def __repr__(self) -> str:
        name = f"{self._name!r}, " if self._name else ""
        nnz = f", nnz={self.nnz}" if self.nnz else ""
        return f"Handle({name}{self.layout}, shape={self.shape}, {self.dtype}{nnz})"
