"""How ATen's operators become steps: the values that lowerings work on, and their table."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable, Hashable
from typing import Any, TypeAlias, TypeVar

import torch
from torch.utils._pytree import tree_leaves

Function = TypeVar("Function", bound=Callable[..., Any])

SYMBOLIC = torch.SymInt, torch.SymFloat, torch.SymBool
_RESULT_COUNTS = {"top_k": 2}


class Unsupported(Exception):
    """Leaves a node to PyTorch. Its message completes "because ..."."""


@dataclasses.dataclass(eq=False, repr=False)
class Step:
    """A call of one of Program's operators."""

    operator: str
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    operands: list[Value]


@dataclasses.dataclass(eq=False, repr=False)
class HostCall:
    """A function that the client calls before each run, whose results are inputs."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    operands: list[Value]


@dataclasses.dataclass(eq=False, repr=False)
class Constant:
    """A tensor, or a plain number."""

    content: Any


@dataclasses.dataclass(eq=False, repr=False)
class Input:
    """A tensor that PyTorch holds, as it is after so many writes to its memory."""

    tensor: Any
    writes: int
    # Whether it is a parameter or a buffer that the graph leaves as it is.
    is_weight: bool


Source: TypeAlias = Step | HostCall | Constant | Input


@dataclasses.dataclass(eq=False, repr=False)
class Value:
    """A tensor that never changes. One that stands for a tensor of PyTorch has shape and dtype."""

    source: Source
    result: int = 0
    requires_grad: bool = False
    shape: Any = None
    dtype: Any = None

    def made_by(self, operator: str) -> Step | None:
        source = self.source
        return source if isinstance(source, Step) and source.operator == operator else None

    @property
    def is_weight(self) -> bool:
        return isinstance(self.source, Input) and self.source.is_weight

    @property
    def is_from_host(self) -> bool:
        return isinstance(self.source, HostCall)

    @property
    def number(self) -> Any:
        """None unless it is a constant scalar."""
        content = self.source.content if isinstance(self.source, Constant) else None
        if isinstance(content, torch.Tensor):
            return None if content.ndim else content.item()
        return content


class Builder:
    """Has all of Program's operators. Equal calls give the same values."""

    def __init__(self, runs_beside_pytorch: bool) -> None:
        self.runs_beside_pytorch = runs_beside_pytorch
        self._made: dict[Hashable, tuple[Value, ...]] = {}
        self._seeds = itertools.count()
        self.result: Any = None
        """The shape and dtype that PyTorch gives the result of the operator being lowered."""

    def __getattr__(self, operator: str) -> Callable[..., Any]:
        return functools.partial(self._step, operator)

    def _step(self, operator: str, /, *arguments: Any, **keywords: Any) -> Any:
        key = _key((operator, arguments, *sorted(keywords.items())))
        if key not in self._made:
            operands = _values_in((arguments, keywords))
            step = Step(operator, arguments, keywords, operands)
            flows = operator != "stop_gradient" and any(x.requires_grad for x in operands)
            count = _RESULT_COUNTS.get(operator, 1)
            self._made[key] = tuple(Value(step, i, flows) for i in range(count))
        return self._made[key] if operator in _RESULT_COUNTS else self._made[key][0]

    def constant(self, number: bool | int | float, dtype: Any = None) -> Value:
        """Without a dtype it is a plain number, which takes that of the operand beside it."""
        if (key := (repr(number), dtype)) not in self._made:
            exact = torch.float64 if isinstance(number, float) else torch.int64
            content = torch.tensor(number, dtype=exact, device="cpu").to(dtype) if dtype else number
            self._made[key] = (Value(Constant(content), shape=(), dtype=dtype),)
        return self._made[key][0]

    def has_host(self, *values: Value | None) -> bool:
        """Whether `on_host` takes these. A saved program has no host, but for its weights."""
        return self.runs_beside_pytorch or all(x.is_weight for x in values if x is not None)

    def on_host(self, function: Callable[..., Any], *arguments: Any, results: int) -> Any:
        """The `results` of `function(client, *arguments)`, which gets real tensors and numbers.

        For a saved program it is called once, with None for the client.
        """
        operands = _values_in(arguments)
        if not self.has_host(*operands):
            raise Unsupported("it needs Python to look at an input")
        if (key := _key((function, arguments))) not in self._made:
            call = HostCall(function, arguments, operands)
            self._made[key] = tuple(Value(call, i) for i in range(results))
        return self._made[key]

    def seed(self) -> Value:
        """One for dropout, which differs between runs and between callers of this."""
        if not self.runs_beside_pytorch:
            raise Unsupported("it draws random numbers: call the model's eval() first")
        (seed,) = self.on_host(_draw_seed, results=1)
        value: Value = self.add(seed, self.constant(next(self._seeds), torch.int64))
        return value


def _draw_seed(client: object) -> tuple[Any]:
    return (torch.randint(1 << 62, (), device="cpu"),)


def _values_in(tree: Any) -> list[Value]:
    return [x for x in tree_leaves(tree) if isinstance(x, Value)]


def _key(x: Any) -> Hashable:
    if isinstance(x, list | tuple):
        return tuple(map(_key, x))
    if isinstance(x, SYMBOLIC):
        return "symbol", x.node.expr
    # By their spelling, since 1, 1.0 and True are equal, and so are 0.0 and -0.0.
    if isinstance(x, bool | float):
        return repr(x)
    return x if isinstance(x, Hashable) else ("object", id(x))


SAME_VALUES = "same values"
"""Stands for an operator whose result has its operand's elements, in memory of its own."""

LOWERINGS: dict[Any, Callable[..., Any]] = {}
DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {}


def lowers(*operators: Any) -> Callable[[Function], Function]:
    """For `function(builder, *arguments)`, which gets Values for tensors and returns Values."""
    return functools.partial(_register, LOWERINGS, operators)


def decomposes(*operators: Any) -> Callable[[Function], Function]:
    """For a function that does the same in other operators of PyTorch, gradient included.

    It is tried before any lowering, and may return NotImplemented.
    """
    return functools.partial(_register, DECOMPOSITIONS, operators)


def _register(table: dict[Any, Any], operators: Any, function: Function) -> Function:
    table.update(dict.fromkeys(operators, function))
    return function
