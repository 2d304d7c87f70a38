#include "client/cpp/step_list.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/strings/escaping.h"
#include "base/status.h"
#include "client/cpp/messages.h"
#include "matlane/program.h"
#include "proto/codec.h"
#include "tensor/arrays.h"

namespace matlane::internal {
namespace {

// A larger constant would fill the server's cache, and as an input it can be uploaded ahead.
constexpr int64_t kLargestConstantInAStep = 64 << 10;

// Equal for copies of one handle, and for tensors that describe the same memory in the same way.
std::string IdentityOf(const Tensor& tensor) {
  const auto address = [](const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); };
  if (const Handle* handle = tensor.handle()) {
    return absl::StrCat("handle ", address(handle->lease.get()), " ", handle->token, " ",
                        handle->version, " ", handle->name);
  }
  std::string identity;
  for (const DenseTensor* array : ArraysOf(tensor))
    absl::StrAppend(&identity, address(array->buffer().data()), " ");
  WireWriter outline;
  Encode(tensor, outline, {.elements = Elements::kNone});
  return absl::StrCat(identity, "outline ", outline.ToString());
}

// For tensors with the same outline.
bool HaveSameBytes(const Tensor& a, const Tensor& b) {
  return std::ranges::equal(
      ArraysOf(a), ArraysOf(b), [](const DenseTensor* x, const DenseTensor* y) {
        return x->size() == 0 ||
               std::memcmp(x->buffer().data(), y->buffer().data(), x->buffer().size()) == 0;
      });
}

// As in `step 3 (Gemm "projection"): b`.
std::string LabelOf(int number, const Request& step, int field) {
  const std::string& name = step.call.name;
  return absl::StrCat("step ", number, " (", MethodOf(step),
                      name.empty() ? "" : " \"" + absl::Utf8SafeCHexEscape(name) + "\"",
                      "): ", step.type->FindFieldByNumber(field)->name());
}

}  // namespace

absl::StatusOr<Tensor> StepList::CopyOf(const Tensor& operand) {
  std::string identity = IdentityOf(operand);
  const auto earlier = copies_.find(identity);
  if (earlier != copies_.end() && HaveSameBytes(operand, earlier->second)) return earlier->second;
  ASSIGN_OR_RETURN(Tensor copy, DeepCopy(operand));
  copies_.insert_or_assign(std::move(identity), copy);
  return copy;
}

int StepList::Add(Request step) {
  step.call = {.name = std::move(step.call.name), .lend_operands = step.call.lend_operands};
  for (Request::Operand& operand : step.operands) {
    if (step.call.lend_operands || !operand.tensor.local()) continue;
    absl::StatusOr<Tensor> copy = CopyOf(operand.tensor);
    step.refusal.Update(copy.status());
    if (copy.ok()) operand.tensor = *std::move(copy);
  }
  steps_.push_back(std::move(step));
  return static_cast<int>(steps_.size()) - 1;
}

EncodedSteps StepList::Encode(int declared_inputs, int64_t most_constant_bytes) const {
  EncodedSteps encoded = {.declared_inputs = declared_inputs};
  std::unordered_map<std::string, int> extra_by_identity;
  int64_t room = most_constant_bytes;
  for (int number = 0; number < std::ssize(steps_); ++number) {
    Request step = steps_[number];
    encoded.refusal.Update(step.refusal);
    for (auto& [field, tensor] : step.operands) {
      if (!tensor.local() && tensor.handle() == nullptr) continue;
      if (tensor.local() && step.call.lend_operands) {
        encoded.has_lent_operands = true;
      } else if (tensor.local() && tensor.bytes() <= std::min(room, kLargestConstantInAStep)) {
        room -= tensor.bytes();
        continue;
      }
      const auto [extra, is_new] =
          extra_by_identity.try_emplace(IdentityOf(tensor), encoded.extra_inputs.size());
      if (is_new) encoded.extra_inputs.push_back({tensor, LabelOf(number, step, field)});
      tensor = ProgramValue{.index = declared_inputs + extra->second};
    }
    EncodeStep(step, encoded.fields);
  }
  return encoded;
}

}  // namespace matlane::internal
