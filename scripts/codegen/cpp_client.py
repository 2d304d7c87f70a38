"""The C++ client's methods, and the structs of their options."""

from . import cpp
from .schema import ENUMS, Argument, Kind, Method, Operator, methods_of
from .text import camel_case, help_with_choices

_OPTIONS = """\
// The operators' optional operands and parameters. docs/operators.md gives their meaning.

#ifndef MATLANE_OPTIONS_H_
#define MATLANE_OPTIONS_H_

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "matlane/activation.h"
#include "matlane/choices.h"
#include "matlane/tensor.h"

namespace matlane {{

{structs}

}}  // namespace matlane

#endif  // MATLANE_OPTIONS_H_
"""

_CHOICES = """\
// The operators' parameters that name one of a few choices. docs/operators.md gives their meaning.

#ifndef MATLANE_CHOICES_H_
#define MATLANE_CHOICES_H_

namespace matlane {{

{enums}

}}  // namespace matlane

#endif  // MATLANE_CHOICES_H_
"""

_HEADER = """\
#ifndef MATLANE_OPERATORS_H_
#define MATLANE_OPERATORS_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "matlane/call_options.h"
#include "matlane/options.h"
#include "matlane/tensor.h"

namespace matlane {{

namespace internal {{
struct Request;
}}

// The operators, which docs/operators.md defines. `Outcome` is absl::StatusOr<Reply> for Client,
// PendingReply for AsyncClient and StepResults for Program. Any operand may be a Handle. Operands
// and results may have any size, and an operand may be changed once the method has returned.
template <typename Outcome>
class Operators {{
 public:
{declarations}

 protected:
  ~Operators() = default;

 private:
  virtual Outcome Send(internal::Request request) const = 0;
}};

}}  // namespace matlane

#endif  // MATLANE_OPERATORS_H_
"""

_SOURCE = """\
// From each operator's arguments to its request message.

#include "matlane/operators.h"

#include "client/cpp/request_builder.h"
#include "matlane/program.h"
#include "matlane/reply.h"
#include "proto/codec.h"

namespace matlane {{

{definitions}

template class Operators<absl::StatusOr<Reply>>;
template class Operators<PendingReply>;
template class Operators<StepResults>;

}}  // namespace matlane
"""


def files(operators: list[Operator]) -> dict[str, str]:
    methods = methods_of(operators)
    structs = [_struct(m) for m in methods if cpp.options_struct(m) and m.options_of == m.name]
    return {
        "tensor/include/matlane/options.h": _OPTIONS.format(structs="\n\n".join(structs)),
        "client/cpp/include/matlane/operators.h": _HEADER.format(
            declarations="\n\n".join(map(_declaration, methods))
        ),
        "client/cpp/operators.cc": _SOURCE.format(
            definitions="\n\n".join(map(_definition, methods))
        ),
    }


def choices_header(choices: dict[str, tuple[str, ...]]) -> dict[str, str]:
    """Each value is one less than on the wire, where 0 means that it was left out."""
    enums = (
        f"enum class {name} {{ {', '.join(f'k{camel_case(value)}' for value in values)} }};"
        for name, values in choices.items()
    )
    return {"tensor/include/matlane/choices.h": _CHOICES.format(enums="\n".join(enums))}


def _struct(method: Method) -> str:
    lines = [cpp.comment(method.summary), f"struct {cpp.options_struct(method)} {{"]
    for a in method.others:
        constructs_itself = a.nullable or a.kind is Kind.LIST
        initializer = "" if constructs_itself else f" = {cpp.default_of(a)}"
        lines.append(cpp.comment(help_with_choices(a) + (" Required." if a.required else ""), 2))
        lines.append(f"{cpp.type_of(a)} {a.name}{initializer};")
    return "\n".join([*lines, "};"])


def _parameters(method: Method) -> list[tuple[str, str | None]]:
    """Each one's declaration and default."""
    struct = cpp.options_struct(method)
    alone = method.required_operands + ([] if struct else method.others)
    parameters = [(cpp.parameter(a), None if a.required else cpp.default_of(a)) for a in alone]
    if struct:
        parameters.append((f"const {struct}& options", None if method.others[0].required else "{}"))
    return [*parameters, ("const CallOptions& call", "{}")]


def _declaration(method: Method) -> str:
    parameters = [f"{p} = {default}" if default else p for p, default in _parameters(method)]
    lines = [
        cpp.comment(method.summary, 2),
        f"Outcome {method.name}({', '.join(parameters)}) const;",
    ]
    if method.function and [a.kind for a in method.others] == [Kind.CHOICE]:
        # Call options may follow the operands at once.
        operands = method.required_operands
        lines += [
            f"Outcome {method.name}({', '.join(map(cpp.parameter, operands))},",
            f"const CallOptions& call) const {{ return {method.name}(",
            f"{', '.join(a.name for a in operands)}, {cpp.default_of(method.others[0])}, call); }}",
        ]
    return "\n".join(lines)


def _set(a: Argument, source: str) -> str:
    """The statement that puts an argument into the request."""
    value = f"*{source}" if a.nullable else source
    if a.is_operand:
        statement = f"request.Add(Message::k{camel_case(a.name)}FieldNumber, {value});"
    elif a.kind is Kind.CHOICE:
        statement = f"request->set_{a.name}(internal::ToWire<v1::{a.type_name}>({value}));"
    elif a.kind is Kind.LIST:
        statement = f"internal::Assign({value}, *request->mutable_{a.name}());"
    elif a.kind is Kind.SIZE:
        statement = f"internal::Assign({value}, *request->mutable_{a.name}()->mutable_dims());"
    else:
        statement = f"request->set_{a.name}({f'ToProto({value})' if a.kind in ENUMS else value});"
    return f"if ({source}) {statement}" if a.nullable else statement


def _definition(method: Method) -> str:
    parameters = ", ".join(declaration for declaration, _ in _parameters(method))
    holder = "options." if cpp.options_struct(method) else ""
    return "\n".join(
        [
            "template <typename Outcome>",
            f"Outcome Operators<Outcome>::{method.name}({parameters}) const {{",
            f"using Message = v1::{method.rpc}Request;",
            "internal::RequestBuilder<Message> request;",
            *([f"request->set_function(Message::{method.function});"] if method.function else []),
            *(_set(a, a.name) for a in method.required_operands),
            *(_set(a, holder + a.name) for a in method.others),
            "return Send(request.Finish(call));",
            "}",
        ]
    )
