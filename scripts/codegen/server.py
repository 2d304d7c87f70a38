"""The server's part: the declarations of the plans, and the decoding of requests into them."""

from collections.abc import Iterator
from functools import partial

from . import cpp
from .schema import ENUMS, Argument, Kind, Method, Operator
from .text import listed

_PLANS = """\
// Every operator, as a function from its operands to a plan. docs/operators.md gives their meaning.
// An error is INVALID_ARGUMENT and names the operand.

#ifndef MATLANE_GRAPH_OPS_OPERATORS_H_
#define MATLANE_GRAPH_OPS_OPERATORS_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "graph/ops/map.h"
#include "graph/plan.h"
#include "matlane/options.h"

namespace matlane::graph {{

{declarations}

}}  // namespace matlane::graph

#endif  // MATLANE_GRAPH_OPS_OPERATORS_H_
"""

_RULES = """\
// Every operator's gradient. A rule gets the arguments of a call that has been checked, and gives
// `backward` the gradients of the operands that affect the result.

#ifndef MATLANE_GRAPH_GRADIENTS_RULES_H_
#define MATLANE_GRAPH_GRADIENTS_RULES_H_

#include <cstdint>
#include <vector>

#include "graph/gradients/backward.h"
#include "graph/ops/map.h"
#include "matlane/options.h"

namespace matlane::graph {{

void DifferentiateMap(Backward& backward, MapFunction function, const Tensor& a,
                      const MapOptions& options);

{declarations}

}}  // namespace matlane::graph

#endif  // MATLANE_GRAPH_GRADIENTS_RULES_H_
"""

_TABLE = """\
#include "server/call/operator_table.h"

#include <utility>

#include "base/status.h"
#include "graph/gradients/rules.h"
#include "graph/ops/operators.h"
#include "server/call/request_fields.h"

namespace matlane::server {{
namespace {{

using google::protobuf::Message;
using graph::Backward, graph::Plan;

{functions}

template <typename Request>
constexpr Operator OperatorFor(const char* name, int results) {{
  Operator op = {{name, results, []() -> const Message& {{ return Request::default_instance(); }},
          [](const Message& request) {{ return NeedsOf(static_cast<const Request&>(request)); }},
          [](Message& request, ResolveOperand resolve) {{
            RequestFields fields(resolve);
            return PlanFor(fields, static_cast<Request&>(request));
          }}}};
  if constexpr (requires(RequestFields f, Request r, Backward b) {{ Differentiate(f, r, b); }}) {{
    op.differentiate = [](Message& request, ResolveOperand resolve, Backward& backward) {{
      RequestFields fields(resolve);
      Differentiate(fields, static_cast<Request&>(request), backward);
    }};
  }}
  return op;
}}

constexpr Operator kOperators[] = {{
{rows}
}};

}}  // namespace

std::span<const Operator> Operators() {{ return kOperators; }}

}}  // namespace matlane::server
"""


def files(operators: list[Operator]) -> dict[str, str]:
    functions = [
        *map(_plan_for, operators),
        *(_differentiate(op) for op in operators if op.differentiable),
        "HostNeeds NeedsOf(const Message& /*request*/) { return {}; }",
        *filter(None, map(_needs_of, operators)),
    ]
    rows = [f'OperatorFor<v1::{op.rpc}Request>("{op.rpc}", {len(op.results)}),' for op in operators]
    rules = [_rule(op.methods[0]) for op in operators if op.differentiable and not op.is_map]
    declarations = [_declaration(op.methods[0]) for op in operators if not op.is_map]
    return {
        "graph/ops/operators.h": _PLANS.format(declarations="\n\n".join(declarations)),
        "graph/gradients/rules.h": _RULES.format(declarations="\n".join(rules)),
        "server/call/operator_table.cc": _TABLE.format(
            functions="\n\n".join(functions), rows="\n".join(rows)
        ),
    }


def _lists(arguments: list[Argument]) -> list[Argument]:
    """Those that may be long. A plan takes them by value, and keeps them."""
    return [a for a in arguments if a.kind is Kind.LIST and not a.entries]


def _declaration(method: Method) -> str:
    parameters = [cpp.parameter(a) for a in method.required_operands]
    struct, by_value = cpp.options_struct(method), _lists(method.others)
    if struct:
        parameters.append(f"{struct} options" if by_value else f"const {struct}& options")
    else:
        for a in method.others:
            parameters.append(f"{cpp.type_of(a)} {a.name}" if by_value else cpp.parameter(a))
    return (
        f"{cpp.comment(method.summary)}\n"
        f"absl::StatusOr<Plan> Plan{method.name}({', '.join(parameters)});"
    )


def _rule(method: Method) -> str:
    struct = cpp.options_struct(method)
    alone = method.required_operands + ([] if struct else method.others)
    parameters = ["Backward& backward", *map(cpp.parameter, alone)]
    parameters += [f"const {struct}& options"] if struct else []
    return f"void Differentiate{method.name}({', '.join(parameters)});"


def _read(a: Argument) -> str:
    name, value, given = f'"{a.name}"', f"request.{a.name}()", f"request.has_{a.name}()"
    if a.kind is Kind.OPERANDS:
        return f"fields.Operands({name}, *request.mutable_{a.name}())"
    if a.kind is Kind.CHOICE:
        read = f"fields.Choice<{a.type_name}>({name}, {value}, v1::{a.type_name}_MAX)"
        return cpp.or_default(a, read)
    if a.is_operand:
        if a.required:
            return f"fields.Operand({name}, *request.mutable_{a.name}())"
        return f"{given} ? fields.Optional({name}, *request.mutable_{a.name}()) : std::nullopt"
    if a.kind in ENUMS:
        return cpp.or_default(a, f"fields.Enum({name}, {value})")
    if a.entries:
        return f'fields.Entries<{len(a.entries)}>({name}, {value}, "{listed(a.entries, "and")}")'
    if a.kind is Kind.LIST:
        return f"ListOf({value})"
    if a.kind is Kind.SIZE:
        return f"{given} ? std::optional(ListOf({value}.dims())) : std::nullopt"
    if a.nullable:
        return f"{given} ? std::optional({value}) : std::nullopt"
    return f"{given} ? {value} : {a.default}" if a.has_presence and a.default else value


def _is_given(a: Argument) -> str:
    if a.is_operand or a.has_presence:
        return f"request.has_{a.name}()"
    return f"request.{a.name}() != 0"


def _plan_for(operator: Operator) -> str:
    body = _plan_map(operator) if operator.is_map else _plan(operator.methods[0])
    parameters = f"RequestFields& fields, v1::{operator.rpc}Request& request"
    return "\n".join([f"absl::StatusOr<Plan> PlanFor({parameters}) {{", *body, "}"])


def _differentiate(operator: Operator) -> str:
    if operator.is_map:
        call = "graph::DifferentiateMap(backward, map, a, options);"
        body = list(_by_function(operator, call, "return;"))
    else:
        definitions = cpp.read_arguments(operator.methods[0], _read)
        body = [f"const {definition}" for definition in definitions.values()]
        arguments = ", ".join(["backward", *definitions])
        body.append(f"graph::Differentiate{operator.methods[0].name}({arguments});")
    parameters = f"RequestFields& fields, v1::{operator.rpc}Request& request, Backward& backward"
    return "\n".join([f"void Differentiate({parameters}) {{", *body, "}"])


def _plan(method: Method) -> Iterator[str]:
    for a in method.others:
        if a.required and a.kind is not Kind.LIST:
            missing = f"!{_is_given(a)}" if a.has_presence else f"request.{a.name}() == 0"
            yield f'if ({missing}) return Invalid("{a.name} is missing");'
    definitions = cpp.read_arguments(method, _read)
    moved = list(definitions)[-1] if _lists(method.others) else None
    for name, definition in definitions.items():
        yield definition if name == moved else f"const {definition}"
    yield "RETURN_IF_ERROR(fields.status());"
    passed = [f"std::move({name})" if name == moved else name for name in definitions]
    yield f"return graph::Plan{method.name}({', '.join(passed)});"


def _plan_map(operator: Operator) -> Iterator[str]:
    """Each function reads the fields that it takes, and refuses the others."""
    yield "using Request = v1::ElementwiseRequest;"
    yield "const Request::Function function = request.function();"
    for a in operator.arguments[1:]:
        takers = [method for method in operator.methods if a.name in _map_fields(method)]
        others = " && ".join(f"function != Request::{method.function}" for method in takers)
        who = listed((method.title for method in takers), "and")
        if "b" in _map_fields(takers[0]) and len(takers) > 1:
            who = "functions of two operands"
        verb = "takes" if len(takers) == 1 else "take"
        yield f"if ({_is_given(a)} && {others}) {{"
        yield f'return Invalid("{a.name} is given, but only {who} {verb} it");'
        yield "}"
    yield from _by_function(
        operator,
        "return fields.status().ok() ? graph::PlanMap(map, a, options) : fields.status();",
        'return Invalid("function is missing or unknown here");',
    )


def _by_function(operator: Operator, statement: str, if_unknown: str) -> Iterator[str]:
    """Runs `statement` with the request's `map`, `a` and `options`."""
    by_name = {a.name: a for a in operator.arguments}
    yield f"const Tensor a = {_read(by_name['a'])};"
    yield "const auto use = [&](kernels::MapFunction map, const graph::MapOptions& options) {"
    yield statement
    yield "};"
    yield "switch (request.function()) {"
    for method in operator.methods:
        names = sorted(_map_fields(method), key=partial(_place_in_options, by_name))
        options = ", ".join(
            f".{'parameter' if a.kind is Kind.DOUBLE else a.name} = {_read(a)}"
            for a in map(by_name.__getitem__, names)
        )
        yield f"case v1::ElementwiseRequest::{method.function}:"
        yield f"return use(kernels::MapFunction::k{method.name}, {{{options}}});"
    yield f"default: {if_unknown}"
    yield "}"


def _map_fields(method: Method) -> list[str]:
    """Those that a map function takes beside a."""
    names = [a.name for a in method.arguments if a.name != "a"]
    return [*names, "dst_dtype"] if "b" in names else names


def _place_in_options(fields: dict[str, Argument], name: str) -> int:
    """MapOptions has the request's order, with one `parameter` in the first double's place."""
    doubles = [other for other, a in fields.items() if a.kind is Kind.DOUBLE]
    return list(fields).index(doubles[0] if name in doubles else name)


def _needs_of(operator: Operator) -> str | None:
    needs = []
    if operator.builds_pattern and operator.results[0].sparse:
        needs.append(".builds_pattern = true")
    elif operator.builds_pattern:
        needs.append(".builds_pattern = IsSparse(request.layout())")
    if lists := _lists(operator.arguments):
        sizes = " + ".join(f"BytesOf(request.{a.name}())" for a in lists)
        needs.append(f".list_bytes = {sizes}")
    if not needs:
        return None
    request = "request" if "request" in "".join(needs) else "/*request*/"
    return (
        f"HostNeeds NeedsOf(const v1::{operator.rpc}Request& {request}) {{"
        f" return {{{', '.join(needs)}}}; }}"
    )
