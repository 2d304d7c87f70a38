"""PyTorch's symbolic sizes, as a program's."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._pytree import tree_leaves

from .lowering import Unsupported


def _extreme(method: str, of_integers: Callable[[int, int], int]) -> Callable[[Any, Any], Any]:
    def extreme(a: Any, b: Any) -> Any:
        a, b = (b, a) if isinstance(a, int) else (a, b)
        return of_integers(a, b) if isinstance(a, int) else getattr(a, method)(b)

    return extreme


# By the name of SymPy's, or PyTorch's, class of expression.
_FUNCTIONS: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "Min": _extreme("minimum", min),
    "Max": _extreme("maximum", max),
}


def convert(expression: Any, size_of: Callable[[Any], Any]) -> Any:
    """An int or a Size. `size_of` gives that of a symbol."""
    if expression.is_Integer:
        return int(expression)
    if expression.is_Symbol:
        return size_of(expression)
    function, terms = _parts(expression)
    return functools.reduce(function, [convert(x, size_of) for x in terms])


def _parts(expression: Any) -> tuple[Callable[[Any, Any], Any], Any]:
    name, arguments = type(expression).__name__, expression.args
    if name in ("Pow", "PowByNatural") and arguments[1].is_Integer and arguments[1] > 0:
        name, arguments = "Mul", [arguments[0]] * int(arguments[1])
    if name not in _FUNCTIONS:
        raise Unsupported(f"a program cannot compute the size {expression}")
    return _FUNCTIONS[name], arguments


def check(tree: Any) -> None:
    """Raises Unsupported if `convert` would for any size in it."""
    for x in tree_leaves(tree):
        if isinstance(x, torch.SymInt):
            _check(x.node.expr)


def _check(expression: Any) -> None:
    if not (expression.is_Integer or expression.is_Symbol):
        for term in _parts(expression)[1]:
            _check(term)


def same(a: Any, b: Any) -> bool:
    """Whether two sizes are equal in every run. Asking adds no guard."""
    return bool(statically_known_true(a == b))


def same_shape(a: Any, b: Any) -> bool:
    return a is not None and len(a) == len(b) and all(map(same, a, b))
