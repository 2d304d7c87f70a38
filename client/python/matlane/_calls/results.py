"""What the server will make of a step's result, which only decides the dtypes of later lists and
what autocast does. The call's operands are tensors, and a bad call gets any answer.
"""

from typing import Any, Protocol

from .._arrays import dense as arrays
from .._arrays import dtypes, sparse
from .._arrays.dtypes import Form, dtype_of, form_of, rank_of
from .._schema import DTYPES, FUNCTIONS, LAYOUTS
from .._signatures.signature import Result, Role, Signature

KEEP_INTEGERS = (
    "add",
    "subtract",
    "multiply",
    "negative",
    "abs",
    "square",
    "maximum",
    "minimum",
    "clip",
    "where",
)
"""The map functions that give integers for dense integers."""


class Operation(Protocol):
    rpc: str
    operands: dict[str, Any]
    parameters: dict[str, Any]

    @property
    def signature(self) -> Signature: ...


def function_of(call: Operation) -> str | None:
    """A map's."""
    return FUNCTIONS.names.get(call.parameters.get("function", 0))


def is_predicate(call: Operation) -> bool:
    """Whether it is a map function that gives bool."""
    return function_of(call) in call.signature.predicates


def stops_gradient(call: Operation) -> bool:
    """Whether its first result has no gradient, whatever its operands are."""
    return bool(call.signature.results[0].dtype) or is_predicate(call) or call.rpc == "StopGradient"


def leading_operands(call: Operation) -> list[str]:
    """Those that decide the dtype of arithmetic."""
    leads = (Role.LEADS, Role.LEADS_IF_ADDED) if call.parameters.get("beta") else (Role.LEADS,)
    return [name for name in call.operands if call.signature.roles.get(name) in leads]


def dtype(call: Operation, result: Result) -> str:
    signature, operands = call.signature, call.operands
    if is_predicate(call):
        return "bool"
    asked = DTYPES.names.get(call.parameters.get(signature.dtype_parameter) or 0)
    if fixed := result.dtype or asked:
        return fixed
    if signature.repeated:
        return dtypes.leading_float(operands.values()) or dtypes.integer_dtype(operands.values())
    if signature.carried:
        own = dtype_of(operands[signature.carried])
        return "int64" if call.rpc == "Sum" and own not in arrays.FLOATS else own
    leading = [operands[name] for name in leading_operands(call)]
    if lead := dtypes.leading_float(leading):
        return lead
    if call.rpc != "Elementwise":
        return "float64"
    # The bounds of an integer count like any operand.
    leading += [operands[name] for name in ("min", "max") if name in operands]
    if lead := dtypes.leading_float(leading):
        return lead
    if "sparse" in map(form_of, leading):
        return "float64"
    return dtypes.integer_dtype(leading) if function_of(call) in KEEP_INTEGERS else "float32"


def form(call: Operation, result: Result) -> Form:
    forms = {name: form_of(x) for name, x in call.operands.items()}
    if layout := LAYOUTS.names.get(call.parameters.get("layout") or 0):
        is_sparse = layout in sparse.LAYOUTS
    elif result.sparse_with:
        is_sparse = all(forms[name] == "sparse" for name in result.sparse_with)
    elif call.rpc == "Elementwise":
        densifies = function_of(call) in ("add", "subtract") and "dense" in forms.values()
        is_sparse = "sparse" in forms.values() and not densifies
    else:
        is_sparse = result.sparse or any(forms.get(name) == "sparse" for name in result.like)
    return "sparse" if is_sparse else "dense" if rank(call, result) else "scalar"


def rank(call: Operation, result: Result) -> int:
    """It tells which reductions give scalars. Where it is not known, it is the least possible."""
    if call.rpc == "Arange":
        return 1
    ranks = {name: rank_of(x) for name, x in call.operands.items()}
    first, parameters = next(iter(ranks.values())), call.parameters
    if "shape" in parameters:
        return len(parameters["shape"])
    if "keepdims" in parameters and not parameters["keepdims"]:
        if (axis := parameters["axis"]) is None:
            return 0
        return max(first - (len(axis["dims"]) if isinstance(axis, dict) else 1), 0)
    if call.rpc == "Take":
        return max(first - 1 + ranks["indices"], 0)
    if call.rpc in ("Gemm", "SparseMatmul"):
        lower, higher = sorted((ranks["a"], ranks["b"]))
        return higher - (lower == 1)
    if call.rpc in ("Elementwise", "MaskedMatmul"):
        return max(ranks.values())
    if call.rpc in ("Values", "StridedBatchMatmul"):
        return 1
    if call.rpc.endswith("Tensor"):
        return len(parameters["size"]["dims"]) if parameters["size"] else 2
    return ranks[next(iter(result.like), result.only_with) or next(iter(ranks))]
