"""Chooses where an expression of _arrays/syntax.py is computed, and computes it there."""

from typing import Any

from ._arrays import dtypes
from ._arrays.sparse import SparseTensor
from ._arrays.syntax import ArraySyntax
from ._calls import call as calls
from ._calls.call import Call
from ._calls.expression import new_expression
from ._calls.lowering import Lowering
from ._calls.node import Node
from ._calls.size import Size, sizes_in
from ._client import Client
from ._default_server import client_for
from ._errors import InvalidArgument
from ._torch_modes.compiler import never_compiled
from ._transport.handle import Handle


class _OnServer(Lowering):
    """Makes each call at once. With `keep`, every result stays on the server."""

    def __init__(self, client: Client, keep: bool) -> None:
        self._client = client
        self._keep = keep
        self._made: list[Handle] = []

    def _given(self, x: Any) -> Any:
        return x

    def _one(self, call: Call, requires_grad: bool = False) -> Any:
        if self._keep:
            call.options["keep"] = True
        if isinstance(result := self._client._one(call), Handle):
            self._made.append(result)
        return result

    def _cast(self, x: Any, dtype: str) -> Any:
        if isinstance(x, Handle):
            return self.convert(x, dtype=dtype, keep=True)
        return dtypes.cast("an operand", self._tensor(x), dtype)

    def release_all_but(self, result: object) -> None:
        for handle in self._made:
            if handle is not result:
                handle.release()


@never_compiled
def evaluate(symbol: str, *given: Any) -> Any:
    """A Node or a Size makes the result a Node, and otherwise a Handle makes it a Handle.

    "matvec" and "rmatvec" are products of a handle that come back.
    """
    comes_back = symbol in ("matvec", "rmatvec")
    expression = new_expression(symbol, *given)
    operands = expression.operands.values()
    sizes = [size for *_, size in sizes_in(expression.parameters)]
    programs: set[Any] = {x._program for x in (*operands, *sizes) if isinstance(x, Node | Size)}
    if len(programs) > 1:
        raise InvalidArgument("the nodes and sizes of an expression must come from one program")
    if programs:
        return programs.pop().program()._express(expression)
    keep = not comes_back and any(map(calls.is_remote, operands))
    lowering = _OnServer(_client_of(operands), keep)
    result = None
    try:
        if comes_back:
            result = lowering.product(given[0], given[1], trans_a=symbol == "rmatvec")
        else:
            result = lowering.lower(expression)
        return result
    finally:
        lowering.release_all_but(result)


def _client_of(operands: Any) -> Client:
    """That of a handle, or else the one that made a sparse tensor, or else the default one."""
    sessions: list[Any] = [x._session for x in operands if isinstance(x, Handle)]
    origins = [x._origin() for x in operands if isinstance(x, SparseTensor) and x._origin]
    sessions += [session for session in origins if session is not None and session.usable]
    return Client(sessions[0]) if sessions else client_for(None)


ArraySyntax._evaluate = staticmethod(evaluate)
