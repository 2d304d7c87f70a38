"""Writes values into a Program."""

from collections.abc import Callable, Collection, Iterable
from typing import Any

import torch
from torch.utils._pytree import tree_map

from .._calls.program import Program
from . import sizes
from .lowering import Constant, Step, Value


def steps_behind(
    outputs: Iterable[Value], is_given: Callable[[Value], bool]
) -> tuple[list[Step], list[Value]]:
    """The steps that compute `outputs`, in order, and the other values that those read.

    Constants are in neither list.
    """
    steps: dict[Step, None] = {}
    given: dict[Value, None] = {}
    pending = [(value, False) for value in reversed(list(outputs))]
    while pending:
        value, has_operands = pending.pop()
        if isinstance(step := value.source, Constant) or step in steps:
            continue
        if not isinstance(step, Step) or is_given(value):
            given[value] = None
        elif has_operands:
            steps[step] = None
        else:
            pending += [(value, True), *((x, False) for x in reversed(step.operands))]
    return list(steps), list(given)


def write_program(
    program: Program[Any],
    steps: Collection[Step],
    outputs: Iterable[Value],
    given: dict[Value, Any],
    size_of: Callable[[Any], Any],
) -> list[Any]:
    """Gives a node for each of `outputs`.

    `given` has an operand for each value that no step computes. `size_of` gives a symbol's size.
    """
    results: dict[Step, tuple[Any, ...]] = {}

    def translated(x: Any) -> Any:
        if isinstance(x, torch.SymInt):
            return sizes.convert(x.node.expr, size_of)
        if not isinstance(x, Value):
            return x
        if x in given:
            return given[x]
        if isinstance(x.source, Step):
            return results[x.source][x.result]
        assert isinstance(x.source, Constant)
        return x.source.content

    for step in steps:
        arguments, keywords = tree_map(translated, (step.arguments, step.keywords))
        result = getattr(program, step.operator)(*arguments, **keywords)
        results[step] = result if isinstance(result, tuple) else (result,)

    def output(x: Value) -> Any:
        # Only a step's result can be one.
        if x.source in results:
            return translated(x)
        return program.reshape(translated(x), tree_map(translated, list(x.shape)))

    return [output(x) for x in outputs]
