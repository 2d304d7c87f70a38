"""The CLI's commands, each of which calls a method of the C++ client."""

import json

from . import cpp
from .schema import Argument, Kind, Method, Operator, methods_of
from .text import help_with_choices, listed, snake_case

_SOURCE = """\
#include "client/cli/commands.h"

namespace matlane::cli {{
namespace {{

{functions}

}}  // namespace

std::vector<Command> OperatorCommands() {{
  return {{
{commands}
  }};
}}

}}  // namespace matlane::cli
"""

# What --help shows for a flag's value, and the method of Arguments that reads it.
_VALUES = {
    Kind.OPERAND: ("FILE", "OptionalFile"),
    Kind.INT32: ("INTEGER", "Int32"),
    Kind.INT64: ("INTEGER", "Integer"),
    Kind.DOUBLE: ("NUMBER", "Number"),
    Kind.LIST: ("LIST", "Integers"),
    Kind.SIZE: ("LIST", "Integers"),
    Kind.DTYPE: ("DTYPE", "Type"),
    Kind.LAYOUT: ("LAYOUT", "LayoutOf"),
    Kind.ACTIVATION: ("NAME", "Choice"),
    Kind.CHOICE: ("NAME", "Choice"),
}


def files(operators: list[Operator]) -> dict[str, str]:
    methods = methods_of(operators)
    source = _SOURCE.format(
        functions="\n\n".join(map(_bind, methods)), commands="\n".join(map(_command, methods))
    )
    return {"client/cli/operator_commands.cc": source}


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _is_flag(a: Argument) -> bool:
    return not (a.is_operand and (a.required or (a.positional and not a.flag)))


def _name(a: Argument) -> str:
    return _quoted(f"--{a.name.replace('_', '-')}" if _is_flag(a) else a.name)


def _value(a: Argument) -> str:
    if a.kind is Kind.BOOL:
        return "nullptr"
    return _quoted(",".join(a.entries).upper() or _VALUES[a.kind][0])


def _help(a: Argument) -> str:
    text = help_with_choices(a)
    if a.default is not None and a.kind is not Kind.BOOL:
        text += f" Default: {a.default}."
    return _quoted(text.removesuffix("."))


def _read(a: Argument) -> str:
    if a.kind is Kind.OPERANDS:
        return f"in.Files({_name(a)})"
    if a.kind in (Kind.ACTIVATION, Kind.CHOICE):
        names = ", ".join(map(_quoted, a.choices))
        return cpp.or_default(a, f"in.Choice<{a.type_name}>({_name(a)}, {{{names}}})")
    if a.is_operand:
        return f"in.{'File' if a.required else 'OptionalFile'}({_name(a)})"
    if a.kind is Kind.BOOL:
        return f"in.Has({_name(a)})"
    if a.entries:
        return f"in.Entries<{len(a.entries)}>({_name(a)}, {_value(a)})"
    arguments = ", ".join([_name(a), *map(str, a.range)])
    return cpp.or_default(a, f"in.{_VALUES[a.kind][1]}({arguments})")


def _bind(method: Method) -> str:
    definitions = cpp.read_arguments(method, _read)
    expected = {_name(a): listed(a.choices or ["given"], "or") for a in method.others if a.required}
    return "\n".join(
        [
            f"Invocation Bind{method.name}(Arguments& in) {{",
            *(f'in.Require({name}, "{what}");' for name, what in expected.items()),
            *(f"const {definition}" for definition in definitions.values()),
            "return [=](const Client& client, const CallOptions& call) {",
            f"return client.{method.name}({', '.join(definitions)}, call); }};",
            "}",
        ]
    )


def _count(a: Argument) -> str:
    if a.kind is Kind.OPERANDS:
        return ", /*required=*/true, /*repeated=*/true"
    return "" if a.required else ", /*required=*/false"


def _command(method: Method) -> str:
    operands = [
        f"{{{_name(a)}, {_help(a)}{_count(a)}}}"
        for a in method.required_operands + method.others
        if not _is_flag(a)
    ]
    flags = [f"{{{_name(a)}, {_value(a)}, {_help(a)}}}" for a in method.others if _is_flag(a)]
    fields = [
        _quoted(snake_case(method.name).replace("_", "-")),
        _quoted(method.summary.removesuffix(".")),
        f"{{{', '.join(operands)}}}",
        f"{{{', '.join(flags)}}}",
        f"Bind{method.name}",
    ]
    return f"{{{', '.join(fields)}}},"
