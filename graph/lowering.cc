#include "graph/lowering.h"

#include <algorithm>
#include <unordered_set>

#include "base/status.h"
#include "kernels/residency.h"
#include "tensor/arrays.h"

namespace matlane::graph {
namespace {

// A small tensor must not tie up a buffer that the next large one could use.
constexpr int64_t kMostReusedSlack = 4;

auto Find(std::vector<Buffer>& buffers, const Buffer& wanted) {
  return std::find_if(buffers.begin(), buffers.end(),
                      [&](const Buffer& buffer) { return buffer.data() == wanted.data(); });
}

}  // namespace

absl::StatusOr<Buffer> Lowering::NewScratch(int64_t bytes) {
  RETURN_IF_ERROR(reserve_(bytes));
  ASSIGN_OR_RETURN(Buffer buffer, Buffer::Allocate(bytes));
  if (bytes > 0) work_.scratch.push_back(buffer);
  return buffer;
}

absl::StatusOr<DenseTensor> Lowering::NewTensor(DType dtype, Shape shape) {
  const int64_t bytes = SatMul(SatProduct(shape), SizeOf(dtype));
  const auto fit = std::partition_point(reusable_.begin(), reusable_.end(),
                                        [&](const Buffer& free) { return free.size() < bytes; });
  Buffer buffer;
  if (fit != reusable_.end() && fit->size() <= SatMul(bytes, kMostReusedSlack)) {
    buffer = Buffer(fit->owner(), fit->data(), bytes);
    reusable_.erase(fit);
  } else {
    ASSIGN_OR_RETURN(buffer, NewScratch(bytes));
  }
  return DenseTensor::CreateUnfilled(dtype, std::move(shape), std::move(buffer));
}

void* Lowering::Address(const Buffer& buffer) {
  if (buffer.size() == 0) return nullptr;
  if (Find(work_.scratch, buffer) == work_.scratch.end() &&
      Find(work_.inputs, buffer) == work_.inputs.end()) {
    work_.inputs.push_back(buffer);
  }
  return buffer.data();
}

absl::Status Lowering::Read(const DenseTensor& tensor) {
  const Buffer& buffer = tensor.buffer();
  if (Residency* residency = Residency::Of(buffer)) return residency->Fetch();
  if (Find(work_.scratch, buffer) != work_.scratch.end()) {
    std::fill_n(buffer.data(), buffer.size(), std::byte{0});
    ++stand_ins_;
  }
  return absl::OkStatus();
}

void Lowering::Recycle(std::span<const Tensor* const> live) {
  std::unordered_set<const std::byte*> in_use;
  for (const Tensor* tensor : live) in_use.insert(tensor->stored_values().buffer().data());
  reusable_.clear();
  for (const Buffer& buffer : work_.scratch) {
    if (!in_use.contains(buffer.data())) reusable_.push_back(buffer);
  }
  std::stable_sort(reusable_.begin(), reusable_.end(),
                   [](const Buffer& a, const Buffer& b) { return a.size() < b.size(); });
}

absl::StatusOr<Tensor> Lowering::AsOutput(const Tensor& tensor) {
  const Buffer& values = tensor.stored_values().buffer();
  const auto found = Find(work_.scratch, values);
  if (found == work_.scratch.end()) return tensor;
  if (found->size() == values.size()) {
    work_.outputs.push_back(*found);
    work_.scratch.erase(found);
    return tensor;
  }
  // It lies in a larger, reused buffer, which an output would keep alive uncharged.
  ASSIGN_OR_RETURN(const Buffer exact, NewScratch(values.size()));
  Add(Map{.shape = {values.size()},
          .a = {values.data(), DType::kUInt8, {1}},
          .y = {exact.data(), DType::kUInt8, {1}}});
  ASSIGN_OR_RETURN(const Tensor moved, WithBuffers(tensor, [&](const DenseTensor& array) {
                     return array.buffer().data() == values.data() ? exact : array.buffer();
                   }));
  return AsOutput(moved);
}

}  // namespace matlane::graph
