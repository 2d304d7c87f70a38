"""The Python package's methods, its table of signatures, and its copy of the descriptors."""

import textwrap
from typing import Any

from .schema import Argument, Kind, Method, Operator, Result
from .text import help_with_choices, snake_case

DESCRIPTORS = "client/python/matlane/_schema.binpb"

_METHODS = '''\
"""Every operator's signature, shared by the clients and by programs.

docs/operators.md says what each computes. An operand is a list, an array or a sparse tensor of
NumPy, SciPy, PyTorch or Paddle, or one of this package's tensors or handles.
"""

import abc
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Generic, SupportsFloat, TypeVar, Unpack

from .._arrays.dense import dtype_number, layout_number
from .._schema import FUNCTIONS, enum
from .._spelling import missing_attribute
from .._torch_modes.compiler import never_compiled
from .arguments import (
    Integers, Length, Lengths, Operand,
    activation_number, as_list, as_size, checked, new_call, not_none
)
from .call import Call, CallOptions

One = TypeVar("One")
Many = TypeVar("Many")


class Operators(abc.ABC, Generic[One, Many]):
    """The operators. Most give `One` result. Gradients and top_k give `Many`, as a tuple."""

    @abc.abstractmethod
    def _one(self, call: Call, requires_grad: bool = False) -> One: ...

    @abc.abstractmethod
    def _many(self, call: Call) -> Many: ...

    # A type checker would take it to mean that every name exists.
    if not TYPE_CHECKING:

        def __getattr__(self, name):
            raise missing_attribute(self, name)

{methods}
'''

_TABLE = '''\
"""Each operator's signature, by the name of its RPC."""

from .signature import Autocast, Result, Role, Signature

SIGNATURES = {{{rows}}}
'''

_TYPES = {
    Kind.OPERAND: "Operand",
    Kind.OPERANDS: "Sequence[Operand]",
    Kind.CHOICE: "str",
    Kind.BOOL: "bool",
    Kind.INT32: "int",
    Kind.INT64: "int",
    Kind.DOUBLE: "SupportsFloat",
    Kind.LIST: "Integers",
    Kind.SIZE: "int | Integers",
    Kind.DTYPE: "Any",
    Kind.LAYOUT: "Any",
    Kind.ACTIVATION: "str",
}
# The parameters for which a program's symbolic sizes make sense.
_SYMBOLIC_TYPES = {
    (Kind.LIST, "shape"): "Length | Lengths",
    **{(Kind.INT64, name): "Length" for name in ("start", "stop", "step", "k", "size")},
}
_CONVERTERS = {
    Kind.SIZE: "as_size",
    Kind.DTYPE: "dtype_number",
    Kind.LAYOUT: "layout_number",
    Kind.ACTIVATION: "activation_number",
}


def files(operators: list[Operator]) -> dict[str, str]:
    methods = [_method(op, method) for op in operators for method in op.methods]
    return {
        "client/python/matlane/_calls/operators.py": _METHODS.format(methods="\n\n".join(methods)),
        "client/python/matlane/_signatures/table.py": _TABLE.format(
            rows="".join(f"{op.rpc!r}: {_signature(op)}," for op in operators)
        ),
    }


def descriptors(files: Any) -> bytes:
    """Our own files, without comments. descriptor.proto comes with the user's protobuf."""
    ours = type(files)(file=[file for file in files.file if file.package == "matlane.v1"])
    for file in ours.file:
        file.ClearField("source_code_info")
    return bytes(ours.SerializeToString(deterministic=True))


def _name(method: Method, a: Argument) -> str:
    return "x" if method.function and method.required_operands == [a] else a.name


def _takes_one_integer(a: Argument) -> bool:
    return a.kind is Kind.LIST and (a.positional or bool(a.entries))


def _default(a: Argument) -> object:
    if a.default is None or (a.default == "none" and a.kind is Kind.ACTIVATION):
        return None
    if a.kind is Kind.BOOL:
        return False
    return {Kind.INT32: int, Kind.INT64: int, Kind.DOUBLE: float}.get(a.kind, str)(a.default)


def _parameter(method: Method, a: Argument) -> str:
    hint = f"int | {_TYPES[a.kind]}" if _takes_one_integer(a) else _TYPES[a.kind]
    hint = _SYMBOLIC_TYPES.get((a.kind, a.name), hint)
    if a.required:
        return f"{_name(method, a)}: {hint}"
    if _default(a) is None and hint not in ("Operand", "Any"):
        hint += " | None"
    return f"{a.name}: {hint} = {_default(a)!r}"


def _converted(a: Argument) -> str:
    if a.kind is Kind.INT64 and a.positional and not a.has_presence:
        return f"not_none({a.name!r}, {a.name})"
    if a.kind is Kind.CHOICE:
        return f"enum({a.type_name!r}).number({a.name!r}, {a.name})"
    if _takes_one_integer(a):
        return f"as_list({a.name}, {len(a.entries) or 1})"
    return f"{_CONVERTERS[a.kind]}({a.name!r}, {a.name})" if a.kind in _CONVERTERS else a.name


def _docstring(operator: Operator, method: Method, arguments: list[Argument]) -> str:
    helps = {_name(method, a): help_with_choices(a) for a in arguments}
    if operator.takes_requires_grad:
        helps["requires_grad"] = "Make `values` of the result a tensor that requires a gradient."
    # A paragraph with indented lines is a table or a formula, and keeps its lines.
    paragraphs = [
        text if "\n " in text else textwrap.fill(text, 86) for text in method.comment.split("\n\n")
    ]
    entries = [
        textwrap.fill(f"{name}: {text}", 92, initial_indent=" " * 4, subsequent_indent=" " * 8)
        for name, text in helps.items()
    ]
    return '"""' + "\n\n".join([*paragraphs, "\n".join(["Args:", *entries])]) + '\n"""'


def _method(operator: Operator, method: Method) -> str:
    positional = method.required_operands + [a for a in method.others if a.positional]
    named = [a for a in method.others if not a.positional]
    keywords = [_parameter(method, a) for a in named]
    if operator.takes_requires_grad:
        keywords.append("requires_grad: bool = False")
    parameters = [
        "self",
        *(_parameter(method, a) for a in positional),
        *(["*", *keywords] if keywords else []),
        "**options: Unpack[CallOptions]",
    ]
    operands = [f"{a.name!r}: {_name(method, a)}" for a in method.arguments if a.is_operand]
    fields = [f"{a.name}={_converted(a)}" for a in method.arguments if not a.is_operand]
    if method.function:
        fields.insert(0, f"function=FUNCTIONS.numbers[{snake_case(method.name)!r}]")
    options = f"checked(options, Operators.{snake_case(method.name)})"
    call = [repr(method.rpc), options, f"{{{', '.join(operands)}}}", *fields]
    returns = "Many" if len(operator.results) > 1 else "One"
    passed = "call, requires_grad" if operator.takes_requires_grad else "call"
    body = [
        _docstring(operator, method, positional + named),
        f"call = new_call({', '.join(call)})",
        f"return self._{returns.lower()}({passed})",
    ]
    head = f"@never_compiled\ndef {snake_case(method.name)}({', '.join(parameters)}) -> {returns}:"
    return textwrap.indent(f"{head}\n" + textwrap.indent("\n".join(body), " " * 4), " " * 4)


def _keywords(**values: object) -> str:
    """Those that are not empty. A string is code."""
    return ", ".join(f"{name}={value}" for name, value in values.items() if value)


def _result(r: Result) -> str:
    only_with = r.only_with and repr(r.only_with)
    keywords = _keywords(
        sparse=r.sparse,
        like=r.like,
        only_with=only_with,
        sparse_with=r.sparse_with,
        dtype=r.dtype and repr(r.dtype),
    )
    return f"Result({keywords})"


def _signature(operator: Operator) -> str:
    operands = [a for a in operator.arguments if a.is_operand]
    autocast = operator.autocast != "UNCHANGED"
    cast = [a for a in operands if a.role in ("LEADS", "YIELDS", "CARRIED") and not a.no_autocast]
    dtypes = [a.name for a in operator.arguments if a.kind is Kind.DTYPE]
    keywords = _keywords(
        roles="{" + ", ".join(f"{a.name!r}: Role.{a.role}" for a in operands) + "}",
        results=f"[{', '.join(map(_result, operator.results))}]",
        differentiable=operator.differentiable,
        optional=tuple(a.name for a in operands if not a.required),
        repeated=next((repr(a.name) for a in operands if a.kind is Kind.OPERANDS), ""),
        floats=tuple(a.name for a in operator.arguments if a.kind is Kind.DOUBLE),
        learnable=tuple(a.name for a in operator.arguments if a.learnable),
        dtype_parameter=dtypes and repr(dtypes[0]),
        transposed_by={a.name: a.transposed_by for a in operands if a.transposed_by},
        autocast=autocast and f"Autocast.{operator.autocast}",
        autocast_operands=autocast and tuple(a.name for a in cast),
        predicates=tuple(snake_case(m.name) for m in operator.methods if m.gives_bool),
    )
    return f"Signature({keywords})"
