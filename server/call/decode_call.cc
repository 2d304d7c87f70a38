#include "server/call/decode_call.h"

#include <algorithm>

#include "base/status.h"
#include "server/call/decode_operand.h"
#include "server/call/decode_program.h"
#include "server/call/methods.h"
#include "server/call/preloaded_program.h"

namespace matlane::server {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using Preparation = PlannedCall::Preparation;

constexpr int kMostResults = 4 * graph::Program::kMaxSteps;

absl::Status ApplyOptions(const v1::CallOptions& options, Call& call) {
  ASSIGN_OR_RETURN(call.work.name, EscapedName(options));
  if (options.priority() < -kMaxPriority || options.priority() > kMaxPriority) {
    return Invalid("options.priority is ", options.priority(), ", but must be from ", -kMaxPriority,
                   " to ", kMaxPriority);
  }
  call.priority = std::min<int>(options.priority(), call.caller.team->max_priority);
  call.work.reproducible = options.reproducible();
  const auto& some = options.keep_results();
  if (some.size() > kMostResults) {
    return Exhausted("options.keep_results has ", some.size(), " entries; the limit is ",
                     kMostResults);
  }
  if (options.keep() && !some.empty()) return Invalid("options has both keep and keep_results");
  call.delivery = {.keep = options.keep() || !some.empty(),
                   .keep_only = {some.begin(), some.end()},
                   .as_numbers = options.numbers(),
                   .expendable = options.expendable()};
  std::ranges::sort(call.delivery.keep_only);
  if (options.has_keep_above_bytes()) call.delivery.keep_above_bytes = options.keep_above_bytes();
  return absl::OkStatus();
}

absl::StatusOr<PlannedCall> DecodeOperator(const Operator& op, Message& request, const Store& store,
                                           const SharedReader& shared) {
  const HostNeeds needs = op.needs(request);
  PlannedCall planned = {
      .preparation = needs.builds_pattern ? Preparation::kHeavy : Preparation::kLight,
      .operand_bytes = needs.list_bytes};
  const bool omit_patterns = OptionsOf(request).omit_known_pattern();
  const auto resolve = [&](const char* name, v1::Operand& message) {
    absl::StatusOr<Tensor> tensor = Resolve(name, message, store, planned, shared);
    if (tensor.ok() && omit_patterns && tensor->sparse() != nullptr) {
      const bool known = message.has_sparse() || message.pattern_known();
      planned.patterns.push_back({name, *tensor->sparse(), known});
    }
    return tensor;
  };
  ASSIGN_OR_RETURN(planned.plan, op.plan(request, resolve));
  return planned;
}

}  // namespace

CallRequest NewRequest(int method) {
  if (method == NumberOf(Method::kRunProgram))
    return {method, std::make_unique<v1::RunProgramRequest>()};
  return {method, std::unique_ptr<Message>(Operators()[method].prototype().New())};
}

CallRequest TakeRequest(v1::OperatorCall& wrapper) {
  const int method = wrapper.request_case() - 1;
  if (method < 0) return {NumberOf(Method::kExecute)};
  const FieldDescriptor* field = v1::OperatorCall::descriptor()->field(method);
  return {method, std::unique_ptr<Message>(
                      v1::OperatorCall::GetReflection()->ReleaseMessage(&wrapper, field))};
}

CallRequest TakeRequest(v1::ExecuteCall& wrapper) {
  if (!wrapper.has_program()) return TakeRequest(*wrapper.mutable_call());
  return {NumberOf(Method::kRunProgram), std::unique_ptr<Message>(wrapper.release_program())};
}

int PriorityOf(const CallRequest& request) {
  if (request.message == nullptr) return 0;
  return std::clamp(OptionsOf(*request.message).priority(), -kMaxPriority, kMaxPriority);
}

absl::StatusOr<PlannedCall> DecodeCall(CallRequest request, const Store& store, Call& call) {
  if (request.message == nullptr) return Invalid("the call has no operator that is known here");
  RETURN_IF_ERROR(ApplyOptions(OptionsOf(*request.message), call));
  if (request.method == NumberOf(Method::kRunProgram)) {
    auto& run = static_cast<v1::RunProgramRequest&>(*request.message);
    return run.has_preloaded() ? DecodePreloadedRun(run, store, call)
                               : DecodeProgram(run, store, call);
  }
  return DecodeOperator(Operators()[request.method], *request.message, store,
                        TakeSharedOperands(call));
}

}  // namespace matlane::server
