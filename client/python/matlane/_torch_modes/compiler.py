"""Keeps torch.compile from tracing into this package."""

import contextvars
import functools
import sys
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

saving_a_program = contextvars.ContextVar("saving_a_program", default=False)
"""Whether the torch.export under way is for `matlane.export`, and so may use our operators."""


def never_compiled(function: Callable[P, T]) -> Callable[P, T]:
    """Has torch.compile end its graph at the function, and run it as ordinary Python."""
    disabled = None

    @functools.wraps(function)
    def wrapper(*arguments: P.args, **keywords: P.kwargs) -> T:
        nonlocal disabled
        # PyTorch imports its compiler on first use, which takes seconds.
        if "torch._dynamo" not in sys.modules:
            return function(*arguments, **keywords)
        if disabled is None:
            disabled = sys.modules["torch"].compiler.disable(function)
        result: T = disabled(*arguments, **keywords)
        return result

    return wrapper
