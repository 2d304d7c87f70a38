"""What the server, the C++ client and the CLI share: types, values and option structs."""

import textwrap
from collections.abc import Callable

from .schema import ENUMS, Argument, Kind, Method
from .text import camel_case

_TYPES = {
    Kind.OPERAND: "Tensor",
    Kind.OPERANDS: "std::vector<Tensor>",
    Kind.BOOL: "bool",
    Kind.INT32: "int32_t",
    Kind.INT64: "int64_t",
    Kind.DOUBLE: "double",
    Kind.LIST: "std::vector<int64_t>",
    Kind.SIZE: "Shape",
}


def type_of(argument: Argument) -> str:
    name = _TYPES.get(argument.kind, argument.type_name)
    if argument.entries:
        name = f"std::array<int64_t, {len(argument.entries)}>"
    return f"std::optional<{name}>" if argument.nullable else name


def parameter(argument: Argument) -> str:
    """Its declaration in a function that only reads it."""
    large = argument.kind in (Kind.OPERAND, Kind.OPERANDS, Kind.LIST, Kind.SIZE)
    return f"{f'const {type_of(argument)}&' if large else type_of(argument)} {argument.name}"


def default_of(argument: Argument) -> str:
    """For a required argument this is a placeholder."""
    if argument.default is None:
        return f"{type_of(argument)}()"
    if argument.kind in ENUMS:
        return f"{argument.type_name}::k{camel_case(argument.default)}".replace("Bf", "BF")
    return argument.default


def or_default(argument: Argument, optional: str) -> str:
    """The argument's value, from an expression of type std::optional."""
    return optional if argument.nullable else f"{optional}.value_or({default_of(argument)})"


def options_struct(method: Method) -> str | None:
    """The name of the struct that holds all but the required operands, if it has one."""
    others = method.others
    if not others or (len(others) == 1 and others[0].positional):
        return None
    return f"{method.options_of}Options"


def read_arguments(method: Method, read: Callable[[Argument], str]) -> dict[str, str]:
    """Definitions of local variables, by name, for the arguments of the method or its plan."""
    struct = options_struct(method)
    alone = method.required_operands + ([] if struct else method.others)
    definitions = {a.name: f"{type_of(a)} {a.name} = {read(a)};" for a in alone}
    if struct:
        fields = ", ".join(f".{a.name} = {read(a)}" for a in method.others)
        definitions["options"] = f"{struct} options = {{{fields}}};"
    return definitions


def comment(text: str, indent: int = 0) -> str:
    lines = textwrap.wrap(text, 97 - indent, break_on_hyphens=False)
    return "\n".join(f"{' ' * indent}// {line}" for line in lines)
