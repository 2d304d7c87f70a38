"""Handles to tensors that stay on the server."""

from typing import Any, Protocol, Self, SupportsIndex

import numpy as np

from .._arrays.linear_operator import LinearOperator
from .._arrays.syntax import ArraySyntax
from .._copying import SharedByCopies
from .._errors import InvalidArgument
from .._schema import DTYPES, LAYOUTS
from . import wire
from .deadline import Deadline
from .leases import Lease, Leases, Place


class Owner(Protocol):
    """The session that a handle comes from, and keeps open."""

    leases: Leases

    def get(self, handle: "Handle", deadline: Deadline) -> wire.Inline: ...


class Handle(ArraySyntax, LinearOperator, SharedByCopies):
    """An immutable tensor on the server, which any operator takes as an operand.

    It comes from `put`, `keep=True`, `borrow` or `preloaded`. The client renews its own handles,
    and releases each on `release()`, at the end of a `with`, when it is garbage collected, or when
    the client is closed.

    It has an array's operators, which give handles, and `np.asarray` fetches a dense one. They
    block, even if the client is asyncio's. SciPy's solvers take a matrix as a linear operator.
    """

    _ADVICE = "it is not dense, so get() fetches it, and convert() makes it dense"
    # Its indices, once a result has had them. Later results then come without.
    _pattern: wire.Indices | None = None

    def __init__(
        self, session: Owner, description: Any, lease: Lease | None, torch: bool = False
    ) -> None:
        self.shape: tuple[int, ...] = tuple(description.shape)
        dtype = DTYPES.names[description.dtype]
        # NumPy's own, which also equals its name. NumPy has no bfloat16, so that is only a name.
        self.dtype: Any = dtype if dtype == "bfloat16" else np.dtype(dtype)
        self.layout: str = LAYOUTS.names.get(description.layout, "dense")
        self.nnz: int = description.nnz
        self.nbytes: int = description.bytes
        # Names the contents of a preloaded tensor, which this handle goes on meaning.
        self.version: str = description.version
        self._name: str = description.preloaded
        self._session = session
        self._lease = lease
        self._torch = torch
        # The serialised Operand, and the place for which it was made.
        self._encoded: tuple[Place | None, bytes] | None = None
        if lease is not None and lease.owned:
            lease.nbytes = self.nbytes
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
        self._pattern = None
        if self._lease is not None:
            self._session.leases.release([self._lease])

    def _fetch(self) -> Any:
        if self.layout != "dense":
            return super()._fetch()
        return np.asarray(wire.from_inline(self._session.get(self, Deadline(None)), torch=False))

    def _times(self, x: Any, transposed: bool) -> Any:
        return self._evaluate("rmatvec" if transposed else "matvec", self, x)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        # Its token is a secret, and its tensor goes when this process does.
        if self._lease is not None:
            raise TypeError(
                "only a preloaded Handle can be pickled: save what get() gives, "
                "or send its token and borrow() that"
            )
        return super().__reduce_ex__(protocol)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_pattern": None}

    def __repr__(self) -> str:
        name = f"{self._name!r}, " if self._name else ""
        nnz = f", nnz={self.nnz}" if self.nnz else ""
        return f"Handle({name}{self.layout}, shape={self.shape}, {self.dtype}{nnz})"


def identify(handle: Handle) -> dict[str, str]:
    """The fields of ResidentTensor that say which tensor it is."""
    if handle._lease is None:
        return {"preloaded": handle._name, "version": handle.version}
    return {"handle": handle.token}
