#ifndef MATLANE_KERNELS_OPS_LOWERING_H_
#define MATLANE_KERNELS_OPS_LOWERING_H_

#include <cstdint>
#include <utility>

#include "absl/status/statusor.h"
#include "kernels/work.h"
#include "matlane/dense_tensor.h"
#include "tensor/sparse_convert.h"

namespace matlane::kernels {

// Builds one call's Work, and keeps the account of its buffers.
class Lowering {
 public:
  Lowering(Work& work, Reserve reserve) : work_(work), reserve_(std::move(reserve)) {}

  // To be asked before allocating host memory.
  const Reserve& reserve() const { return reserve_; }

  // A tensor for steps to fill. The host must not read it: its elements do not exist yet.
  absl::StatusOr<DenseTensor> NewTensor(DType dtype, Shape shape);

  // The address for a step to use. Lists the buffer as an input unless steps fill it.
  void* Address(const Buffer& buffer);
  void* Address(const DenseTensor& tensor) { return Address(tensor.buffer()); }

  void Add(Step step) { work_.steps.push_back(std::move(step)); }

  // Has the tensor brought back to the host, if steps fill it.
  void KeepAsOutput(const DenseTensor& tensor);

 private:
  Work& work_;
  Reserve reserve_;
};

}  // namespace matlane::kernels

#endif  // MATLANE_KERNELS_OPS_LOWERING_H_
