#include "graph/lowering.h"

#include "tensor/arrays.h"

namespace matlane::graph {
namespace {

using Role = ValueId::Role;

// Past any memory. Below it, no size that an operator works out from a value's can overflow.
constexpr int64_t kLargestValueBytes = int64_t{1} << 48;

// Enough for most single calls.
constexpr size_t kUsualValues = 7;

}  // namespace

absl::StatusOr<DenseTensor> Lowering::NewTensor(DType dtype, Shape shape) {
  const int64_t bytes = SatMul(SatProduct(shape), SizeOf(dtype));
  if (bytes > kLargestValueBytes) {
    RETURN_IF_ERROR(reserve_(bytes));
    return Exhausted("a tensor of ", FormatBytes(bytes), " is too large for any device");
  }
  return DenseTensor::CreateUnfilled(dtype, std::move(shape),
                                     bytes > 0 ? Storage::New(bytes, {}) : Buffer());
}

OutputRef Lowering::RefTo(const Buffer& buffer) {
  if (buffer.size() == 0) return nullptr;
  if (values_.empty()) values_.reserve(kUsualValues);
  const auto [entry, is_new] = values_.try_emplace(IdentityOf(buffer));
  if (is_new) {
    entry->second.id =
        graph_.work.Add(IsPending(buffer) ? Role::kScratch : Role::kInput, buffer).value;
  }
  entry->second.named_at = closed_origins_;
  return OutputRef(entry->second.id);
}

bool Lowering::NamedSinceLastOrigin(const Buffer& buffer) const {
  const auto found = values_.find(IdentityOf(buffer));
  return found != values_.end() && found->second.named_at == closed_origins_;
}

absl::StatusOr<DenseTensor> Lowering::OnHost(const DenseTensor& tensor) {
  const Buffer& buffer = tensor.buffer();
  if (IsPending(buffer)) {
    blocked_ = true;
    return absl::InternalError("the host needs elements that are not computed yet");
  }
  inspected_.push_back(IdentityOf(buffer));
  if (IsOnHost(buffer) && !IsExposed(buffer)) return tensor;
  RETURN_IF_ERROR(reserve_(buffer.size()));
  ASSIGN_OR_RETURN(Buffer fetched, PrivateCopy(buffer));
  return DenseTensor::CreateUnfilled(tensor.dtype(), tensor.shape(), std::move(fetched));
}

absl::StatusOr<Tensor> Lowering::OnHost(const Tensor& tensor) {
  return WithArrays(tensor, [this](const DenseTensor& array) { return OnHost(array); });
}

OutputRef Lowering::NewIndexCheck(std::string operand, int64_t rows) {
  Work& work = graph_.work;
  const OutputRef fault = work.Add(Role::kOutput, Storage::New(2 * sizeof(int64_t), {}));
  work.checks.push_back({fault.value.index, rows, std::move(operand)});
  return fault;
}

int64_t Lowering::CloseOrigin(int32_t origin, const std::string& label) {
  Work& work = graph_.work;
  for (; closed_checks_ < work.checks.size(); ++closed_checks_) {
    work.checks[closed_checks_].operand.insert(0, label + ": ");
  }
  const int64_t added = std::ssize(work.steps) - std::ssize(work.origins);
  work.origins.resize(work.steps.size(), origin);
  ++closed_origins_;
  return added;
}

Graph Lowering::Finish(std::vector<Tensor> results) {
  Work& work = graph_.work;
  if (blocked_) {
    work.steps.resize(work.origins.size());
    // The only outputs so far are the checks' own.
    work.checks.resize(closed_checks_);
    work.outputs.resize(closed_checks_);
  }
  absl::InlinedVector<int, 8> output_of(work.scratch.size(), Graph::kNotComputed);
  for (const Tensor& result : results) {
    const Buffer& values = result.stored_values().buffer();
    int& found = graph_.result_outputs.emplace_back(Graph::kNotComputed);
    if (!IsPending(values)) continue;
    const int scratch = values_.at(IdentityOf(values)).id.index;
    if (output_of[scratch] == Graph::kNotComputed) {
      output_of[scratch] =
          work.Add(Role::kOutput, std::exchange(work.scratch[scratch], {})).value.index;
    }
    found = output_of[scratch];
  }
  for (Step& step : work.steps) {
    ForEachRef(step, [&](auto& ref) {
      if (ref.value.role == Role::kScratch && output_of[ref.value.index] != Graph::kNotComputed) {
        ref.value = {Role::kOutput, output_of[ref.value.index]};
      }
    });
  }
  graph_.results = std::move(results);
  return std::move(graph_);
}

}  // namespace matlane::graph
