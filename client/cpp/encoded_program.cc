#include "client/cpp/encoded_program.h"

#include "absl/strings/cord.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"

namespace matlane::internal {

absl::Status WithOperandLabel(const EncodedSteps& steps, const absl::Status& error) {
  constexpr absl::string_view kOpening = "inputs[";
  const absl::string_view message = error.message();
  // The call's own name may come first.
  const size_t start = message.rfind(kOpening);
  if (start == absl::string_view::npos) return error;
  const absl::string_view before = message.substr(0, start);
  const absl::string_view rest = message.substr(start + kOpening.size());
  const size_t close = rest.find(']');
  size_t index = 0;
  if ((!before.empty() && !absl::EndsWith(before, ": ")) || close == absl::string_view::npos ||
      !absl::SimpleAtoi(rest.substr(0, close), &index) || index < steps.declared_inputs ||
      index - steps.declared_inputs >= steps.extra_inputs.size()) {
    return error;
  }
  const std::string& label = steps.extra_inputs[index - steps.declared_inputs].label;
  absl::Status labelled(error.code(), absl::StrCat(before, label, rest.substr(close + 1)));
  error.ForEachPayload(
      [&](absl::string_view type, const absl::Cord& value) { labelled.SetPayload(type, value); });
  return labelled;
}

}  // namespace matlane::internal
