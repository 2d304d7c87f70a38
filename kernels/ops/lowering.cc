#include "kernels/ops/lowering.h"

#include <algorithm>

#include "tensor/status.h"

namespace matlane::kernels {
namespace {

auto Find(std::vector<Buffer>& buffers, const Buffer& wanted) {
  return std::find_if(buffers.begin(), buffers.end(),
                      [&](const Buffer& buffer) { return buffer.data() == wanted.data(); });
}

}  // namespace

absl::StatusOr<DenseTensor> Lowering::NewTensor(DType dtype, Shape shape) {
  RETURN_IF_ERROR(reserve_(SatMul(SatProduct(shape), SizeOf(dtype))));
  ASSIGN_OR_RETURN(DenseTensor tensor, DenseTensor::Allocate(dtype, std::move(shape)));
  if (tensor.size() > 0) work_.scratch.push_back(tensor.buffer());
  return tensor;
}

void* Lowering::Address(const Buffer& buffer) {
  if (buffer.size() == 0) return nullptr;
  if (Find(work_.scratch, buffer) == work_.scratch.end() &&
      Find(work_.inputs, buffer) == work_.inputs.end()) {
    work_.inputs.push_back(buffer);
  }
  return buffer.data();
}

void Lowering::KeepAsOutput(const DenseTensor& tensor) {
  const auto found = Find(work_.scratch, tensor.buffer());
  if (found == work_.scratch.end()) return;
  work_.outputs.push_back(*found);
  work_.scratch.erase(found);
}

}  // namespace matlane::kernels
