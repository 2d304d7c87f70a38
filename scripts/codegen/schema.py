"""The operators' signatures, read from the descriptors and checked.

The end of operators.proto explains the options that most of these fields come from.
"""

import dataclasses
import enum
from collections.abc import Iterator, Sequence
from typing import Any

from google.protobuf.descriptor_pb2 import FieldDescriptorProto

from .descriptors import comments, enum_name, option


class SchemaError(Exception):
    pass


class Kind(enum.Enum):
    """A field's type, as the proto file spells it."""

    OPERAND = "Operand"
    OPERANDS = "repeated Operand"
    BOOL = "bool"
    INT32 = "int32"
    INT64 = "int64"
    DOUBLE = "double"
    LIST = "repeated int64"
    SIZE = "Size"
    DTYPE = "DType"
    LAYOUT = "Layout"
    ACTIVATION = "Activation"
    CHOICE = "an enum of operators.proto"


NUMBERS = (Kind.INT32, Kind.INT64, Kind.DOUBLE)
ENUMS = (Kind.DTYPE, Kind.LAYOUT, Kind.ACTIVATION, Kind.CHOICE)


@dataclasses.dataclass(frozen=True)
class Argument:
    """An operand or a parameter."""

    name: str
    kind: Kind
    # As the proto file spells it.
    type_name: str
    help: str
    required: bool
    # None if it is required, or if the operator sees that it was left out.
    default: str | None
    # The field is declared `optional`.
    has_presence: bool
    positional: bool
    flag: bool
    role: str
    no_autocast: bool
    transposed_by: str
    choices: tuple[str, ...]
    range: tuple[int, ...]
    entries: tuple[str, ...]
    learnable: bool

    @property
    def is_operand(self) -> bool:
        return self.kind in (Kind.OPERAND, Kind.OPERANDS)

    @property
    def nullable(self) -> bool:
        return not self.required and self.default is None


@dataclasses.dataclass(frozen=True)
class Method:
    """What the clients have a method or a command for: an operator, or a map function."""

    # In CamelCase.
    name: str
    rpc: str
    comment: str
    # In the order of their fields.
    arguments: list[Argument]
    # The name of the method whose options it takes: its own, or the forward call's.
    options_of: str
    # A map function's: its value of the enum, and its name in error messages.
    function: str = ""
    title: str = ""
    gives_bool: bool = False

    @property
    def summary(self) -> str:
        return " ".join(self.comment.partition("\n\n")[0].split())

    @property
    def required_operands(self) -> list[Argument]:
        return [a for a in self.arguments if a.is_operand and a.required]

    @property
    def others(self) -> list[Argument]:
        """All but the required operands. Required ones come first."""
        others = [a for a in self.arguments if a not in self.required_operands]
        return sorted(others, key=lambda a: not a.required)


@dataclasses.dataclass(frozen=True)
class Result:
    sparse: bool = False
    like: tuple[str, ...] = ()
    only_with: str = ""
    sparse_with: tuple[str, ...] = ()
    dtype: str = ""


@dataclasses.dataclass(frozen=True)
class Operator:
    """An RPC."""

    rpc: str
    arguments: list[Argument]
    # Elementwise has one for each map function, and any other operator has one.
    methods: list[Method]
    results: list[Result]
    autocast: str
    builds_pattern: bool
    takes_requires_grad: bool
    # It is no gradient itself, and may give floats.
    differentiable: bool

    @property
    def is_map(self) -> bool:
        return self.rpc == "Elementwise"


def methods_of(operators: list[Operator]) -> list[Method]:
    return [method for operator in operators for method in operator.methods]


def read_choices(files: Any) -> dict[str, tuple[str, ...]]:
    """The enums that the generator defines in C++, each with its values in lower case."""
    (file,) = (file for file in files.file if file.name == "matlane/v1/operators.proto")
    return {
        enum.name: tuple(value.name.partition("_")[2].lower() for value in enum.value[1:])
        for enum in file.enum_type
        if enum.name != Kind.ACTIVATION.value
    }


def read_operators(files: Any) -> list[Operator]:
    """In the order of OperatorCall's fields."""
    by_name = {file.name: file for file in files.file}
    reader = _Reader(by_name["matlane/v1/operators.proto"], read_choices(files))
    requests = [_type_name(field) for field in reader.messages["OperatorCall"].field]
    rpcs = {
        f"{rpc.name}Request"
        for rpc in by_name["matlane/v1/service.proto"].service[0].method
        if rpc.output_type == ".matlane.v1.OperatorReply" and rpc.name != "RunProgram"
    }
    for request in sorted(rpcs ^ set(requests)):
        lacking = "field in OperatorCall" if request in rpcs else "RPC in service.proto"
        raise SchemaError(f"{request} has no {lacking}")
    return [reader.operator(request.removesuffix("Request")) for request in requests]


def _type_name(field: Any) -> str:
    scalar = FieldDescriptorProto.Type.Name(field.type).removeprefix("TYPE_").lower()
    repeated = "repeated " if field.label == FieldDescriptorProto.LABEL_REPEATED else ""
    return repeated + (field.type_name.rpartition(".")[2] or scalar)


def _require(condition: object, where: str, rule: str) -> None:
    if not condition:
        raise SchemaError(f"{where} {rule}")


def _require_among(names: Sequence[str], arguments: list[Argument], kind: Kind, where: str) -> None:
    for name in filter(None, names):
        known = any(a.name == name and a.kind is kind for a in arguments)
        _require(known, where, f"names {name}, which is not a field of type {kind.value}")


class _Reader:
    def __init__(self, file: Any, choices: dict[str, tuple[str, ...]]) -> None:
        self._choices = choices
        self.messages = {message.name: message for message in file.message_type}
        self._comments = comments(file)

    def _comment(self, name: str) -> str:
        _require(name in self._comments, name, "needs a comment, which is its help")
        return self._comments[name]

    def operator(self, rpc: str) -> Operator:
        request = self.messages[f"{rpc}Request"]
        signature = option(request, "signature")
        first = [(field.name, field.number, _type_name(field)) for field in request.field[:1]]
        options = "CallOptions options = 1"
        _require(
            first == [("options", 1, "CallOptions")], request.name, f"must begin with {options}"
        )
        forward = None
        if signature.gradient_of:
            known = f"{signature.gradient_of}Request" in self.messages
            _require(known, request.name, f"names {signature.gradient_of}, which is not an RPC")
            forward = self.operator(signature.gradient_of)
        arguments = list(self._arguments(request, forward))
        _require_among([a.transposed_by for a in arguments], arguments, Kind.BOOL, request.name)
        results = [
            Result(r.sparse, tuple(r.like), r.only_with, tuple(r.sparse_with), r.dtype)
            for r in signature.results
        ]
        for result in results:
            named = [*result.like, result.only_with, *result.sparse_with]
            _require_among(named, arguments, Kind.OPERAND, request.name)
        if rpc == "Elementwise":
            methods = list(self._map_functions(request, arguments))
            taken = {"dst_dtype", *(a.name for method in methods for a in method.arguments)}
            for a in arguments:
                _require(a.name in taken, f"{request.name}.{a.name}", "is no function's parameter")
        else:
            name = signature.method or rpc
            options_of = forward.methods[0].name if forward else name
            methods = [Method(name, rpc, self._comment(request.name), arguments, options_of)]
        if forward:
            names = [[a.name for a in m.others] for m in (methods[0], forward.methods[0])]
            _require(names[0] == names[1], request.name, f"must have {forward.rpc}'s options")
        return Operator(
            rpc,
            arguments,
            methods,
            results or [Result()],
            enum_name(signature, "autocast"),
            signature.builds_pattern,
            signature.takes_requires_grad,
            forward is None and not (results and results[0].dtype),
        )

    def _arguments(self, request: Any, forward: Operator | None) -> Iterator[Argument]:
        inherited = {a.name: a for a in forward.arguments} if forward else {}
        for field in request.field[1:]:
            where = f"{request.name}.{field.name}"
            if same := inherited.get(field.name):
                declared = (_type_name(field), field.proto3_optional)
                alike = declared == (same.type_name, same.has_presence)
                _require(alike, where, "must be declared as in the forward call")
                # A gradient has its operand's own shape, and has no gradient itself.
                yield dataclasses.replace(same, transposed_by="", learnable=False)
            elif where != "ElementwiseRequest.function":
                yield self._argument(where, field)

    def _argument(self, where: str, field: Any) -> Argument:
        kinds: dict[str, Kind] = {kind.value: kind for kind in Kind if kind is not Kind.CHOICE}
        kinds |= dict.fromkeys(self._choices, Kind.CHOICE)
        _require(_type_name(field) in kinds, where, f"must be one of {', '.join(kinds)}")
        kind, given = kinds[_type_name(field)], option(field, "argument")
        can_be_absent = kind in ENUMS or (kind in NUMBERS and field.proto3_optional)
        _require(
            can_be_absent or not (given.default or given.required),
            where,
            "must be an enum or an `optional` number, to be required or to have a default",
        )
        required = {
            Kind.OPERAND: not given.optional,
            Kind.OPERANDS: True,
            Kind.LIST: not given.entries,
        }
        zeros = {Kind.BOOL: "false", Kind.ACTIVATION: "none"}
        if not field.proto3_optional:
            zeros |= dict.fromkeys(NUMBERS, "0")
        return Argument(
            name=field.name,
            kind=kind,
            type_name=_type_name(field),
            help=" ".join(self._comment(where).split()),
            required=required.get(kind, given.required),
            default=None if given.required else given.default or zeros.get(kind),
            has_presence=field.proto3_optional,
            positional=given.positional,
            flag=given.flag,
            role=enum_name(given, "role"),
            no_autocast=given.no_autocast,
            transposed_by=given.transposed_by,
            choices=tuple(given.choices) or self._choices.get(_type_name(field), ()),
            range=tuple(given.range),
            entries=tuple(given.entries),
            learnable=given.learnable,
        )

    def _map_functions(self, request: Any, arguments: list[Argument]) -> Iterator[Method]:
        for value in request.enum_type[0].value[1:]:
            where, signature = (
                f"{request.name}.Function.{value.name}",
                option(value, "map_function"),
            )
            _require(signature.operands in (1, 2), where, "needs (map_function).operands, 1 or 2")
            numeric = [a for a in arguments if a.kind is not Kind.CHOICE]
            if signature.parameter not in [a.name for a in arguments if a not in numeric]:
                _require_among([signature.parameter], numeric, Kind.DOUBLE, where)
            _require_among(signature.also, arguments, Kind.OPERAND, where)
            also = [a for a in arguments if a.name in signature.also]
            taken = [a for a in also if a.required]
            taken += [a for a in arguments if a.is_operand][: signature.operands]
            taken += [a for a in also if not a.required]
            for argument in arguments:
                if argument.name == signature.parameter:
                    taken.append(dataclasses.replace(argument, positional=True))
            words = value.name.removeprefix("FUNCTION_").lower()
            name = "".join(word.capitalize() for word in words.split("_"))
            title = signature.title or words
            comment = self._comment(where)
            yield Method(
                name, "Elementwise", comment, taken, name, value.name, title, signature.gives_bool
            )
